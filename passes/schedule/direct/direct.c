#include "passes/schedule/direct/direct.h"
#include "ir/analysis/logic.h"
#include "ir/domain.h"
#include "passes/cost.h"
#include "passes/schedule/direct/footprint.h"

enum {
  THREADS = 128,
  MOST_ACCUMULATORS = 96, // in registers
  LONGEST_SIDE = 16,
  MOST_PER_ROUND = 800, // multiply-adds; more only make the kernel slow to compile
  MOST_BLOCKS = 4,
  MOST_REGISTERS = 255,
  BUSY_THREADS = 384 // with which a multiprocessor has something to issue nearly always
};
// In instructions: for a load with its address and its test, to go round the loop, and to start a thread. An
// SM issues four in the cycle that a line of its cache takes.
enum { LOAD_COST = 3, LOOP_COST = 16, START_COST = 80, LINE_COST = 4 };
enum { STORED_LINE_COST = 8, PARTED_LINE_COST = 64 };

// The share of the lesser of the two that nothing hides; an estimate.
static const double EXPOSED = 0.3;
// The share of a round's operands that are in registers at once; from the reports of ptxas.
static const double LOADED_AT_ONCE = 0.5;

// The term is emitted from the stage, so all that it reads must be in memory.
double tx_estimate_direct(const tx_access_analysis *analysis) {
  const tx_kernel *kernel = analysis->kernel;
  if (!analysis->reduces || kernel->reductions.count > 1 || kernel->stores_in_passes)
    return INFINITY;
  const tx_stage *sum = tx_direct_sum(kernel);
  if (!sum->is_direct || sum->body->contents & TX_HAS_CHECK)
    return INFINITY;
  tx_stages inputs = tx_stage_inputs(analysis->graph, sum);
  TX_EACH (input, inputs)
    if (tx_find_stage(kernel->stages, *input) >= 0)
      return INFINITY;
  return tx_launch_time(analysis->graph) +
         TX_MAX(tx_memory_time(analysis->read_bytes + analysis->written_bytes),
                tx_compute_time(tx_stage_points(sum) * tx_live_share(sum)));
}

void tx_lower_direct(const tx_access_analysis *analysis, tx_kernel *kernel) {
  const tx_stage *sum = tx_direct_sum(kernel);
  tx_kernel_substitute(analysis->graph, kernel, &kernel->row,
                       (tx_expr[]){tx_position(analysis->graph, sum->domain, sum->rank)}, 1);
}

// The threads of a warp should have the same phases, and so the same taps. The first index, which is mostly a
// batch, stays the slowest, so that all phases find an image in the L2 cache.
void tx_order_direct_tiles(const tx_stage *sum, int *order) {
  unsigned phases = tx_guard_of(sum) ? tx_guard_of(sum)->indices : 0;
  for (unsigned is_phase = 0; is_phase < 2; is_phase++)
    for (int k = sum->rank - 1; k > 0; k--)
      if ((phases >> k & 1) == is_phase)
        *order++ = k;
  *order = 0;
}

typedef struct {
  const tx_access_analysis *analysis;
  const tx_stage *sum;
  TX_VECTOR(tx_strided_access) reads;
  tx_strided_access store;
  tx_exprs tests;                // the guard's conjuncts
  int order[TX_MAX_RANK], words; // the latter of an accumulator

  tx_direct_params params; // that are being tried
  int64_t tiles[TX_MAX_DOMAIN];
  tx_direct_params best; // with the tile at hand
  double least, least_of_all;
} tile_search;

// A test that is partly unrolled would skip nothing.
static bool suits_guard(const tile_search *search) {
  TX_EACH (test, search->tests) {
    bool is_rolled = true, is_unrolled = true;
    for (int k = 0; k < search->sum->depth; k++)
      if ((*test)->indices >> k & 1) {
        is_rolled &= search->params.sizes[k] == 1;
        is_unrolled &= search->tiles[k] == 1;
      }
    if (!is_rolled && !is_unrolled)
      return false;
  }
  return true;
}

static tx_box_traffic traffic_of(const tile_search *search, const tx_strided_access *access) {
  return tx_count_box_traffic(search->sum, access, search->params.sizes, search->tiles, search->order);
}

typedef struct {
  double instructions; // or as many as its loads take the time of
  double registers;
} round_cost;

// A narrow element takes an instruction to widen it.
static round_cost cost_of_round(const tile_search *search) {
  const tx_direct_params *params = &search->params;
  double issued = tx_direct_points(params, 0, search->sum->depth) * search->words + LOOP_COST, lines = 0,
         registers =
             tx_direct_points(params, 0, search->sum->rank) * search->words + 2 * TX_OVERHEAD_REGISTERS;
  TX_EACH (read, search->reads) {
    tx_box_traffic traffic = traffic_of(search, read);
    issued += LOAD_COST * traffic.instructions + (read->bytes < 4 ? traffic.elements : 0);
    lines += traffic.lines;
    registers += LOADED_AT_ONCE * TX_MAX(traffic.elements * read->bytes / 4, traffic.instructions);
  }
  return (round_cost){TX_MAX(issued, LINE_COST * lines) + EXPOSED * TX_MIN(issued, LINE_COST * lines),
                      registers};
}

// 0 if it needs too many registers.
static int count_blocks_per_sm(const tile_search *search, double registers) {
  int blocks = MOST_BLOCKS;
  while (blocks > 0 && registers > TX_MIN(TX_REGISTERS_PER_SM / THREADS / blocks, MOST_REGISTERS))
    blocks--;
  return blocks == 0 && tx_direct_points(&search->params, 0, search->sum->depth) == 1 ? 1 : blocks;
}

// Where an output's neighbours in memory are another warp's, each sector is written in parts.
static double cost_of_stores(const tile_search *search) {
  int last = search->sum->rank - 1;
  bool is_parted = search->order[0] != last && search->tiles[last] > 1;
  return (is_parted ? PARTED_LINE_COST : STORED_LINE_COST) * traffic_of(search, &search->store).lines;
}

static double time_under(const tile_search *search, round_cost round) {
  const tx_stage *sum = search->sum;
  double threads = 1, rounds = tx_live_share(sum);
  for (int k = 0; k < sum->depth; k++)
    *(k < sum->rank ? &threads : &rounds) *= (double)search->tiles[k];
  double each = rounds * round.instructions + START_COST + cost_of_stores(search);
  int multiprocessors = search->analysis->variant->target.multiprocessors;
  double busiest = ceil(threads / THREADS / multiprocessors) * THREADS,
         resident = TX_MIN(busiest, THREADS * search->params.blocks_per_sm);
  return tx_compute_time(each * busiest * multiprocessors) * (1 + pow(BUSY_THREADS / resident, 2) / 8);
}

// The last tile may overlap the one before it, but a round must not.
static bool try_size(tile_search *search, int index, int size) {
  tx_expr extent = tx_extent(search->sum->domain[index]);
  int64_t most = TX_MAX(extent->range.high, 1);
  bool is_round = (size & (size - 1)) == 0, divides = most % size == 0;
  search->params.sizes[index] = size;
  search->tiles[index] = tx_divide_up(most, size);
  return size == 1 || (tx_is_constant(extent) && size <= most &&
                       (divides ? is_round || size == most || size == 12 || size % 2
                                : is_round && index < search->sum->rank));
}

static void consider(tile_search *search) {
  if (!suits_guard(search))
    return;
  round_cost round = cost_of_round(search);
  search->params.blocks_per_sm = count_blocks_per_sm(search, round.registers);
  double time = search->params.blocks_per_sm ? time_under(search, round) : INFINITY;
  search->best = time < search->least ? search->params : search->best;
  search->least = TX_MIN(time, search->least);
}

static void choose_rounds(tile_search *search, int index, int room) {
  if (index == search->sum->depth) {
    consider(search);
    return;
  }
  for (int size = 1; size <= TX_MIN(room, LONGEST_SIDE); size++)
    if (try_size(search, index, size))
      choose_rounds(search, index + 1, room / size);
}

// A side is of use where its outputs share some read, or make vectors.
static bool is_worth_tiling(const tile_search *search, int index) {
  bool is_shared = search->store.strides[index] == 1;
  TX_EACH (read, search->reads) {
    is_shared |= read->strides[index] == 0 && index > 0;
    for (int tap = search->sum->rank; tap < search->sum->depth; tap++)
      is_shared |= read->strides[tap] && read->strides[index] &&
                   read->strides[index] <= 4 * read->strides[tap] &&
                   read->strides[tap] <= 4 * read->strides[index];
  }
  return is_shared || search->sum->rank <= 2;
}

// Each tile is listed with its best round, unless it is far behind.
static void choose_tiles(tile_search *search, tx_candidates *candidates, int index, int room) {
  if (index >= 0) {
    for (int size = is_worth_tiling(search, index) ? TX_MIN(room, LONGEST_SIDE) : 1; size >= 1; size--)
      if (try_size(search, index, size))
        choose_tiles(search, candidates, index - 1, room / size);
    return;
  }
  int outputs = tx_direct_points(&search->params, 0, search->sum->rank);
  search->least = INFINITY;
  choose_rounds(search, search->sum->rank, MOST_PER_ROUND / outputs);
  search->least_of_all = TX_MIN(search->least, search->least_of_all);
  if (search->least < 2 * search->least_of_all)
    TX_ADD_CANDIDATE(candidates, search->best, search->least);
}

void tx_list_direct(const tx_access_analysis *analysis, tx_candidates *candidates) {
  tx_graph *graph = analysis->graph;
  const tx_stage *sum = tx_direct_sum(analysis->kernel);
  tile_search search = {analysis, sum, .words = tx_type_bytes(sum->body->type) / 4, .params.threads = THREADS,
                        .least_of_all = INFINITY};
  tx_exprs reads = tx_stage_reads(graph, sum);
  TX_EACH (read, reads)
    TX_PUSH(graph->context, search.reads,
            tx_find_strides(graph, sum, (*read)->stage,
                            tx_stored_offset(graph, (*read)->stage, (*read)->operands)));
  const tx_stage *stored = analysis->kernel->stores.count ? analysis->kernel->stores.items[0].stage : sum;
  search.store = tx_find_strides(graph, sum, stored, tx_position(graph, sum->domain, sum->rank));
  search.tests = tx_guard_of(sum) ? tx_conjuncts(graph, tx_guard_of(sum)) : (tx_exprs){0};
  tx_order_direct_tiles(sum, search.order);
  choose_tiles(&search, candidates, sum->rank - 1, MOST_ACCUMULATORS / search.words);
}

static void write_sizes(tx_writer *text, const char *name, const int *sizes, int count) {
  tx_write(text, ", %s", name);
  for (int k = 0; k < count; k++)
    tx_write(text, k ? " x %d" : " %d", sizes[k]);
}

tx_schedule tx_describe_direct(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_direct_params *direct = params;
  const tx_stage *sum = tx_direct_sum(kernel);
  tx_write(text, "threads %d", direct->threads);
  write_sizes(text, "thread tile", direct->sizes, sum->rank);
  write_sizes(text, "unroll", direct->sizes + sum->rank, sum->depth - sum->rank);
  return tx_describe_launch(
      text, kernel, (tx_schedule){.threads = direct->threads, .blocks_per_sm = direct->blocks_per_sm});
}
