#include "passes/schedule/direct/direct.h"
#include "ir/analysis/logic.h"
#include "ir/domain.h"
#include "ir/plan/tensor_core.h"
#include "passes/cost.h"
#include "passes/schedule/direct/search.h"

enum {
  THREADS = 128,
  MOST_ACCUMULATORS = 96, // in registers
  LONGEST_SIDE = 16,
  MOST_PER_ROUND = 800, // multiply-adds; more only make the kernel slow to compile
  MOST_MMAS = 150,      // likewise
  MOST_BLOCKS = 4,
  MOST_REGISTERS = 255,
  BUSY_THREADS = 384 // with which a multiprocessor has something to issue nearly always
};
// Of a load that misses the L1 cache, in instructions of a warp. Only a round by warps is short enough to
// show it.
enum { LATENCY = 2000 };

// The smallest tile is one window, which must neither cut through a guard's test nor be halved among lanes.
static bool has_tiles(const tx_stage *sum, const tx_pool *pool) {
  tx_warp_product product;
  unsigned apart = tx_guard_of(sum) ? tx_guard_of(sum)->indices & tx_output_indices(sum) : 0;
  if (sum->by_warps && tx_find_warp_product(sum, &product))
    apart |= product.columns;
  return tx_window_points(pool, apart) == 1;
}

// The term is emitted from the stage, so all that it reads must be in memory.
double tx_estimate_direct(const tx_access_analysis *analysis) {
  const tx_kernel *kernel = analysis->kernel;
  if (!analysis->reduces || kernel->stores_in_passes)
    return INFINITY;
  const tx_stage *sum = tx_direct_sum(kernel);
  tx_pool pool;
  if (!sum->is_direct || sum->body->contents & TX_HAS_CHECK ||
      !tx_find_pool(analysis->graph, kernel, &pool) || !has_tiles(sum, &pool))
    return INFINITY;
  tx_stages inputs = tx_stage_inputs(analysis->graph, sum);
  TX_EACH (input, inputs)
    if (tx_find_stage(kernel->stages, *input) >= 0)
      return INFINITY;
  return tx_launch_time(analysis->graph) +
         TX_MAX(tx_memory_time(analysis->read_bytes + analysis->written_bytes),
                tx_compute_time(tx_stage_points(sum) * tx_live_share(sum)));
}

bool tx_find_warp_product(const tx_stage *sum, tx_warp_product *product) {
  tx_expr term = tx_guarded_term(sum);
  if (term->op != TX_OP_MULTIPLY || term->type != TX_F32)
    return false;
  unsigned phases = tx_guard_of(sum) ? tx_guard_of(sum)->indices : 0, free = tx_output_indices(sum) & ~phases,
           a = term->operands[0]->indices, b = term->operands[1]->indices;
  *product = (tx_warp_product){
      sum->operand_type, {term->operands[0], term->operands[1]}, free & a & ~b, free & b & ~a};
  bool has_columns = false;
  for (int k = 0; k < sum->rank; k++)
    has_columns |=
        product->columns >> k & 1 && tx_is_constant(sum->shape[k]) && sum->shape[k]->range.high > 1;
  return product->rows && has_columns && tx_reduced_indices(sum) & ~phases;
}

void tx_lower_direct(const tx_access_analysis *analysis, tx_kernel *kernel) {
  const tx_stage *sum = tx_direct_sum(kernel);
  tx_direct *direct = TX_NEW(analysis->graph->context, tx_direct);
  kernel->lowered = direct;
  tx_find_pool(analysis->graph, kernel, &direct->pool);
  tx_kernel_substitute(analysis->graph, kernel, &kernel->row,
                       (tx_expr[]){tx_position(analysis->graph, direct->pool.indices, sum->rank)}, 1);
  tx_warp_product product;
  if (!sum->by_warps || !tx_find_warp_product(sum, &product))
    return;
  direct->product = tx_duplicate(analysis->graph->context, &product, 1, sizeof product);
  kernel->tensor_flops = tx_stage_points(sum) * tx_live_share(sum) * tx_tensor_weight(product.type);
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

// A test that is partly unrolled would skip nothing.
static bool suits_guard(const tx_tile_search *search) {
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

// 0 if it needs too many registers, unless no tile could be smaller.
static int count_blocks_per_sm(const tx_tile_search *search, double registers) {
  int blocks = MOST_BLOCKS,
      least = (search->product ? 2 : 1) * tx_window_points(search->pool, tx_output_indices(search->sum));
  while (blocks > 0 && registers > TX_MIN(TX_REGISTERS_PER_SM / THREADS / blocks, MOST_REGISTERS))
    blocks--;
  return blocks == 0 && tx_direct_points(&search->params, tx_all_indices(search->sum)) == least ? 1 : blocks;
}

static double time_under(const tx_tile_search *search, tx_tile_cost cost) {
  int multiprocessors = search->analysis->variant->target.multiprocessors;
  double busiest = ceil(cost.threads / THREADS / multiprocessors) * THREADS,
         resident = TX_MIN(busiest, THREADS * search->params.blocks_per_sm);
  double each = cost.rounds * cost.round + TX_START_COST + cost.stores;
  if (search->product)
    each += (cost.rounds + 1) * LATENCY * 32 / resident;
  else
    each *= 1 + pow(BUSY_THREADS / resident, 2) / 8;
  return tx_compute_time(each * busiest * multiprocessors);
}

// The last tile may overlap the one before it, but a round must not.
static bool try_size(tx_tile_search *search, int index, int size) {
  tx_expr extent = tx_direct_extent(search->analysis->graph, search->analysis->kernel, index);
  int window = index < search->sum->rank ? search->pool->window[index] : 1;
  int64_t most = TX_MAX(extent->range.high / window, 1);
  search->params.sizes[index] = size;
  if (size % window != 0)
    return false;
  size /= window;
  bool is_round = (size & (size - 1)) == 0, divides = most % size == 0;
  search->tiles[index] = tx_divide_up(most, size);
  return size == 1 || (tx_is_constant(extent) && size <= most &&
                       (divides ? is_round || size == most || size == 12 || size % 2
                                : is_round && index < search->sum->rank));
}

static void consider(tx_tile_search *search, tx_tile_cost cost) {
  search->params.blocks_per_sm = cost.threads > 0 ? count_blocks_per_sm(search, cost.registers) : 0;
  double time = search->params.blocks_per_sm ? time_under(search, cost) : INFINITY;
  search->best = time < search->least ? search->params : search->best;
  search->least = TX_MIN(time, search->least);
}

// The lanes of a warp must pass a guard together.
static void consider_round(tx_tile_search *search) {
  const tx_stage *sum = search->sum;
  if (!suits_guard(search))
    return;
  if (!search->product)
    consider(search, tx_cost_by_threads(search));
  for (int k = sum->rank; search->product && k < sum->depth; k++) {
    search->params.depth = k;
    if (!tx_guard_of(sum) || !(tx_guard_of(sum)->indices >> k & 1))
      consider(search, tx_cost_by_warps(search));
  }
}

static void choose_rounds(tx_tile_search *search, int index, int room) {
  if (index == search->sum->depth) {
    consider_round(search);
    return;
  }
  for (int size = 1; size <= TX_MIN(room, LONGEST_SIDE); size++)
    if (try_size(search, index, size))
      choose_rounds(search, index + 1, room / size);
}

// A side is of use where its outputs share some read, or make vectors.
static bool is_worth_tiling(const tx_tile_search *search, int index) {
  bool is_shared =
      search->store.strides[index] == 1 || (search->product && search->product->columns >> index & 1);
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
static void choose_tiles(tx_tile_search *search, tx_candidates *candidates, int index, int room) {
  if (index >= 0) {
    int longest = is_worth_tiling(search, index) ? LONGEST_SIDE : search->pool->window[index];
    for (int size = TX_MIN(room, longest); size >= 1; size--)
      if (try_size(search, index, size))
        choose_tiles(search, candidates, index - 1, room / size);
    return;
  }
  if (search->product && tx_halved_index(search->product, &search->params) < 0)
    return;
  int outputs = tx_direct_points(&search->params, tx_output_indices(search->sum)),
      most = search->product ? MOST_MMAS * 4 * tx_lane_depth(search->product) : MOST_PER_ROUND;
  search->least = INFINITY;
  choose_rounds(search, search->sum->rank, most / outputs);
  search->least_of_all = TX_MIN(search->least, search->least_of_all);
  if (search->least < 2 * search->least_of_all)
    TX_ADD_CANDIDATE(candidates, search->best, search->least);
}

static void add_reads(tx_tile_search *search, tx_expr value) {
  tx_graph *graph = search->analysis->graph;
  tx_exprs reads = tx_find_nodes(graph, value, TX_OP_READ);
  TX_EACH (read, reads)
    TX_PUSH(graph->context, search->reads,
            tx_find_strides(graph, search->sum, (*read)->stage,
                            tx_stored_offset(graph, (*read)->stage, (*read)->operands)));
}

// The rows of a crop are shorter than the sum's, and so mostly odd.
static tx_strided_access find_stored_strides(tx_graph *graph, const tx_kernel *kernel) {
  const tx_stage *sum = tx_direct_sum(kernel),
                 *stored = kernel->stores.count ? kernel->stores.items->stage : sum;
  bool is_cropped = stored->is_part && !kernel->is_multi_output;
  return tx_find_strides(graph, sum, stored,
                         is_cropped ? kernel->stores.items->offset
                                    : tx_position(graph, sum->domain, sum->rank));
}

void tx_list_direct(const tx_access_analysis *analysis, tx_candidates *candidates) {
  tx_graph *graph = analysis->graph;
  const tx_stage *sum = tx_direct_sum(analysis->kernel);
  const tx_direct *direct = analysis->kernel->lowered;
  tx_tile_search search = {analysis,
                           sum,
                           direct->product,
                           &direct->pool,
                           .words = tx_type_bytes(sum->body->type) / 4,
                           .params.threads = THREADS,
                           .least_of_all = INFINITY};
  add_reads(&search, search.product ? search.product->operands[0] : sum->body);
  search.row_reads = search.reads.count;
  if (search.product)
    add_reads(&search, search.product->operands[1]);
  search.store = find_stored_strides(graph, analysis->kernel);
  search.tests = tx_guard_of(sum) ? tx_conjuncts(graph, tx_guard_of(sum)) : (tx_exprs){0};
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
  if (kernel->is_multi_output)
    tx_write(text, ", pooled");
  if (((const tx_direct *)kernel->lowered)->product)
    tx_write(text, ", mma along %d", direct->depth - sum->rank);
  return tx_describe_launch(
      text, kernel, (tx_schedule){.threads = direct->threads, .blocks_per_sm = direct->blocks_per_sm});
}
