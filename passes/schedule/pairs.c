#include "passes/schedule/pairs.h"
#include "ir/affine.h"
#include "passes/cost.h"
#include "passes/edit.h"

enum { SHORTEST = 16, LEAST_REUSE = 8, MOST_REGISTERS = 200, MOST_SPLIT = 64 };
// In instructions: to bring an operand to shared memory, to read 16 bytes there, to go round a loop, and to
// merge a word of a result.
enum { FETCH_COST = 8, READ_COST = 2, LOOP_COST = 4, MERGE_COST = 16 };
// The threads with which a multiprocessor has something to issue nearly always.
enum { BUSY_THREADS = 384 };
// The bytes a microsecond at which the last block of a split gathers the parts.
enum { BLOCK_BANDWIDTH = 40000 };

typedef struct {
  const tx_access_analysis *analysis;
  const tx_pairing *pairing;
  tx_candidates *candidates;
  double instructions; // for one pair
  double joining;      // those of them that join its terms to the results
  int result_words;    // for one row, at most
} problem;

static int words_of(tx_expr value) { return TX_MAX(tx_type_bytes(value->type) / 4, 1); }

// What a thread spends on operands.
typedef struct {
  double reads, fetches; // of shared memory for each of its columns, and of global memory for each tile
  int registers;
} overhead;

static overhead overhead_of(const problem *problem, const tx_pairs_params *params) {
  int lanes = tx_pairs_lanes(params);
  overhead overhead = {.registers = 24 + lanes * problem->result_words};
  TX_EACH (operand, problem->pairing->operands) {
    const int own[] = {params->thread_rows, params->thread_columns, 1, lanes};
    int words = own[operand->kind] * words_of(operand->value);
    int fetches =
        (int)tx_divide_up((int64_t)tx_slice_elements(operand, params) * params->depth, params->threads);
    overhead.reads += operand->kind == TX_OPERAND_HELD ? 0 : words / 4.0;
    overhead.fetches += fetches;
    // What is common to all lanes is read only as it is needed.
    overhead.registers += operand->kind == TX_OPERAND_COMMON ? 0 : words;
    overhead.registers += params->is_direct ? 0 : fetches * words_of(operand->value);
  }
  return overhead;
}

static int64_t count_groups(const tx_pairing *pairing, const tx_pairs_params *params) {
  return tx_most_values(pairing->batch) * tx_divide_up(tx_most_values(pairing->down), params->tile_rows) *
         tx_divide_up(tx_most_values(pairing->across), params->tile_columns);
}

// A thread's, for each column that it takes.
static double instructions_under(const problem *problem, const tx_pairs_params *params, overhead overhead) {
  return tx_pairs_lanes(params) * problem->instructions + READ_COST * overhead.reads +
         (double)LOOP_COST / params->unroll +
         (overhead.fetches + 2) * FETCH_COST * params->threads_per_row / params->depth;
}

// That of the multiprocessor with the most blocks.
static double time_under(const problem *problem, const tx_pairs_params *params, overhead overhead) {
  int multiprocessors = problem->analysis->variant->target.multiprocessors;
  int64_t columns =
      tx_divide_up(problem->analysis->columns, (int64_t)params->split * params->threads_per_row);
  double merges = 1 + log2(params->threads_per_row) + (params->split > 1 ? 4 : 0);
  double each_thread = (double)columns * instructions_under(problem, params, overhead) +
                       overhead.fetches * FETCH_COST +
                       merges * tx_pairs_lanes(params) * problem->result_words * MERGE_COST;
  double threads =
      (double)tx_divide_up(count_groups(problem->pairing, params) * params->split, multiprocessors) *
      params->threads;
  double resident = TX_MIN(threads, (double)TX_REGISTERS_PER_SM / overhead.registers);
  double stalls = 1 + pow(BUSY_THREADS / resident, 2) / 8;
  double parts = 4.0 * params->split * params->tile_rows * params->tile_columns * problem->result_words;
  double last_merge =
      params->split > 1 ? 2 + 0.5 * params->split / params->threads_per_row + parts / BLOCK_BANDWIDTH : 0;
  return tx_compute_time(each_thread * threads * multiprocessors) * stalls + last_merge;
}

// A block is `down` by `across` rectangles. The cost is the time, and only the best split of each shape is
// listed.
static void list_shape(const problem *problem, tx_pairs_params params, int down, int across) {
  params.threads = down * across * params.threads_per_row;
  params.tile_rows = down * params.thread_rows;
  params.tile_columns = across * params.thread_columns;
  // Enough columns at once to hide the loop, and few enough to compile quickly.
  params.unroll = 8;
  while (params.unroll > 2 && params.unroll * tx_pairs_lanes(&params) * problem->instructions > 600)
    params.unroll /= 2;
  int room = TX_PLAIN_SHARED_BYTES - tx_pairs_merge_bytes(&params, 4 * problem->result_words);
  while (params.depth > 1 && (params.depth * tx_slice_bytes(problem->pairing, &params) > room ||
                              params.depth >= 2 * problem->analysis->columns))
    params.depth /= 2;
  params.is_direct = tx_most_values(problem->pairing->across) == 1 &&
                     overhead_of(problem, &params).registers > MOST_REGISTERS;
  overhead overhead = overhead_of(problem, &params);
  if (params.depth < params.threads_per_row * params.unroll || overhead.registers > MOST_REGISTERS)
    return;
  if (overhead.registers <= 128 && overhead.registers > 96)
    params.blocks_per_sm = 512 / params.threads;
  else if (params.is_direct) // or the CUDA compiler would find the registers, at the cost of blocks
    params.blocks_per_sm = TX_REGISTERS_PER_SM / params.threads / overhead.registers;
  if (params.threads * overhead.registers > TX_REGISTERS_PER_SM && params.is_direct)
    return;
  tx_pairs_params best = params;
  double least = INFINITY;
  for (params.split = 1; params.split <= MOST_SPLIT; params.split++) {
    double time = time_under(problem, &params, overhead);
    if (time < 0.99 * least) {
      best = params;
      least = time;
    }
  }
  TX_ADD_CANDIDATE(problem->candidates, best, least);
}

static void list_lines(const problem *problem) {
  for (int rows = 1; rows <= 8; rows *= 2)
    for (int threads = 128; threads <= 512; threads *= 2)
      for (int per_row = 1; per_row <= threads / 32; per_row *= 4) {
        tx_pairs_params params = {
            .thread_rows = rows, .thread_columns = 1, .threads_per_row = per_row, .depth = threads};
        list_shape(problem, params, threads / per_row, 1);
      }
}

static void list_grids(const problem *problem) {
  static const struct {
    int rows, columns, down, across;
  } shapes[] = {{8, 8, 16, 16}, {8, 8, 8, 16}, {8, 4, 16, 16}, {8, 4, 8, 16}, {4, 4, 16, 16},
                {4, 4, 8, 16},  {4, 4, 32, 4}, {4, 4, 4, 32},  {2, 2, 16, 16}};
  for (int k = 0; k < TX_COUNT(shapes); k++) {
    tx_pairs_params params = {
        .thread_rows = shapes[k].rows, .thread_columns = shapes[k].columns, .threads_per_row = 1};
    for (params.depth = 8; params.depth <= 32; params.depth *= 2)
      list_shape(problem, params, shapes[k].down, shapes[k].across);
  }
}

// Returns the problem that they are costed for.
static problem list_shapes(const tx_access_analysis *analysis, const tx_pairing *pairing,
                           tx_candidates *candidates) {
  problem problem = {.analysis = analysis, .pairing = pairing, .candidates = candidates};
  tx_kernel terms = {.reductions = pairing->kernel.reductions};
  TX_EACH (reduction, terms.reductions) {
    bool ranks = reduction->stage->combine >= TX_COMBINE_ARGMAX;
    bool fuses = reduction->stage->combine == TX_COMBINE_SUM && reduction->term->op == TX_OP_MULTIPLY;
    problem.joining += ranks ? 4 : !fuses;
    problem.instructions -= tx_nodes_cost(tx_nodes(analysis->graph, &reduction->center, 1)); // once for many
    problem.result_words += words_of(reduction->term) * (ranks || reduction->stage->online ? 2 : 1);
  }
  problem.instructions += tx_nodes_cost(tx_kernel_nodes(analysis->graph, &terms)) + problem.joining;
  (tx_most_values(pairing->across) == 1 ? list_lines : list_grids)(&problem);
  return problem;
}

static bool has_reuse(const tx_access_analysis *analysis) {
  double points = (double)analysis->rows * (double)analysis->columns;
  TX_EACH (access, analysis->accesses)
    if (access->uses_column && access->bytes * LEAST_REUSE > points * tx_type_bytes(access->stage->type))
      return false;
  return true;
}

// A grid shares more, but each of its lanes holds operands of its own, for which there may be no room.
static tx_pairing *find_pairing(const tx_access_analysis *analysis) {
  tx_pairing *pairing = tx_find_pairing(analysis->graph, analysis->kernel, false);
  if (!pairing || tx_most_values(pairing->across) == 1)
    return pairing;
  tx_candidates candidates = {.context = analysis->graph->context};
  list_shapes(analysis, pairing, &candidates);
  return candidates.count > 0 ? pairing : tx_find_pairing(analysis->graph, analysis->kernel, true);
}

// Like the other templates' estimates, this leaves out latencies and the joining of terms.
double tx_estimate_pairs(const tx_access_analysis *analysis) {
  if (!analysis->reduces || analysis->columns < SHORTEST || !has_reuse(analysis))
    return INFINITY;
  const tx_pairing *pairing = find_pairing(analysis);
  tx_candidates candidates = {.context = analysis->graph->context};
  if (!pairing)
    return INFINITY;
  problem problem = list_shapes(analysis, pairing, &candidates);
  problem.instructions -= problem.joining;
  double least = INFINITY; // instructions for one column of all rows
  TX_EACH (candidate, candidates) {
    const tx_pairs_params *params = candidate->params;
    double threads = (double)count_groups(pairing, params) * params->threads / params->threads_per_row;
    least = fmin(least, threads * instructions_under(&problem, params, overhead_of(&problem, params)));
  }
  tx_access_analysis tiled = *analysis;
  tiled.instructions = least / (double)analysis->rows;
  return tx_estimate(&tiled, NULL, (double)analysis->rows * (double)analysis->columns / 4, 1);
}

// ---- A softened distance is never subnormal, so its reciprocal root needs no care for that ----

// Either may also be NaN.
enum { NOT_NEGATIVE = 1, NOT_TINY = 2 };

typedef struct {
  tx_graph *graph;
  tx_map facts;
} bounder;

static unsigned facts_of(const tx_map *facts, tx_expr node) {
  const tx_expr *operands = node->operands;
  if (tx_is_constant(node))
    return node->value.real >= 0x1p-126 ? NOT_NEGATIVE | NOT_TINY : node->value.real >= 0;
  if (node->op == TX_OP_ADD) {
    unsigned a = tx_bits_at(facts, operands[0]), b = tx_bits_at(facts, operands[1]);
    return a && b ? a | b : 0;
  }
  if (node->op == TX_OP_FMA && operands[0] == operands[1])
    return tx_bits_at(facts, operands[2]);
  return node->op == TX_OP_ABS || (node->op == TX_OP_MULTIPLY && operands[0] == operands[1]);
}

static tx_expr shorten_root(void *state, tx_expr original, tx_expr node) {
  (void)original;
  bounder *bounder = state;
  if (node->type != TX_F32)
    return node;
  tx_set_bits(bounder->graph->context, &bounder->facts, node, facts_of(&bounder->facts, node));
  bool is_normal = node->op == TX_OP_RSQRT && tx_bits_at(&bounder->facts, node->operands[0]) & NOT_TINY;
  return is_normal ? tx_apply(bounder->graph, TX_OP_NORMAL_RSQRT, node->operands) : node;
}

// ---- Operands that are neighbours in memory, as a point's coordinates are, come from one vector ----

static tx_expr load_with_neighbours(void *graph, tx_expr original, tx_expr node) {
  if (original->op != TX_OP_LOAD || node->op != TX_OP_LOAD || !tx_equals(node->operands[1], 1))
    return node;
  tx_affine start = tx_affine_of(node->operands[0]);
  int64_t offset = start.constant;
  start.constant = 0;
  int width =
      tx_aligned_width(tx_affine_expr(graph, &start), TX_VECTOR_BYTES / tx_type_bytes(node->stage->type));
  if (start.count == 0 || offset < 0 || width * tx_type_bytes(node->stage->type) < TX_VECTOR_BYTES ||
      !tx_is_multiple(tx_stored_elements(graph, node->stage), width))
    return node;
  start.constant = offset / width * width;
  tx_expr vector =
      tx_load(graph, node->stage, tx_affine_expr(graph, &start), node->operands[1], width, node->operands[3]);
  return tx_element(graph, vector, tx_integer(graph, offset % width));
}

void tx_lower_pairs(const tx_access_analysis *analysis, tx_kernel *kernel) {
  tx_pairing *pairing = find_pairing(analysis);
  if (!analysis->variant->unaligned)
    TX_EACH (operand, pairing->operands)
      if (operand->kind >= TX_OPERAND_COMMON)
        tx_rewrite(analysis->graph, &operand->value, 1, load_with_neighbours, analysis->graph);
  *kernel = pairing->kernel;
  tx_kernel_rewrite(analysis->graph, kernel, shorten_root, &(bounder){.graph = analysis->graph});
  kernel->lowered = pairing;
}

void tx_list_pairs(const tx_access_analysis *analysis, tx_candidates *candidates) {
  list_shapes(analysis, analysis->kernel->lowered, candidates);
}

tx_schedule tx_describe_pairs(tx_writer *text, const tx_kernel *kernel, const void *params) {
  const tx_pairs_params *pairs = params;
  tx_write(text, "threads %d, unroll %d, threads per row %d, thread tile %d x %d, tile %d x %d x %d",
           pairs->threads, pairs->unroll, pairs->threads_per_row, pairs->thread_rows, pairs->thread_columns,
           pairs->tile_rows, pairs->tile_columns, pairs->depth);
  if (pairs->is_direct)
    tx_write(text, ", direct");
  return tx_describe_launch(text, kernel,
                            (tx_schedule){.threads = pairs->threads,
                                          .split = pairs->split,
                                          .blocks_per_sm = pairs->blocks_per_sm,
                                          .online = true});
}
