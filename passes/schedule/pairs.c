// Every load is shared by many rows, so arithmetic is the limit. A thread takes enough rows to make its reads
// of shared memory rare, and the column is dealt out until every multiprocessor has the same amount to do.
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/schedule/pairing.h"
#include "passes/schedule/schedule.h"

enum { SHORTEST = 16, LEAST_REUSE = 8, MOST_SHARED_BYTES = 48 << 10, MOST_REGISTERS = 200, MOST_SPLIT = 64 };
// In instructions: to bring an operand to shared memory, to read 16 bytes there, to go round a loop, and to
// merge a word of a result.
enum { FETCH_COST = 8, READ_COST = 2, LOOP_COST = 4, MERGE_COST = 16 };
// The threads with which a multiprocessor has something to issue nearly always.
enum { BUSY_THREADS = 384 };
// The bytes a microsecond at which the last block of a split gathers the parts.
enum { BLOCK_BANDWIDTH = 40000 };

typedef struct {
  const tx_survey *survey;
  const tx_pairing *pairing;
  tx_offers *offers;
  double instructions; // for one pair
  double joining;      // those of them that join its terms to the results
  int result_words;    // for one row, at most
} problem;

static int words_of(tx_expr value) { return TX_MAX(tx_type_bytes(value->type) / 4, 1); }
static int64_t length_of(tx_expr index) { return TX_MAX(tx_extent(index)->range.high, 1); }

static problem describe(const tx_survey *survey, const tx_pairing *pairing, tx_offers *offers) {
  problem problem = {.survey = survey, .pairing = pairing, .offers = offers};
  tx_kernel terms = {.reductions = pairing->kernel.reductions};
  TX_EACH (reduction, terms.reductions) {
    bool ranks = reduction->stage->combine >= TX_COMBINE_ARGMAX;
    bool fuses = reduction->stage->combine == TX_COMBINE_SUM && reduction->term->op == TX_OP_MULTIPLY;
    problem.joining += ranks ? 4 : !fuses;
    problem.instructions -= tx_nodes_cost(tx_nodes(survey->graph, &reduction->center, 1)); // once for many
    problem.result_words += words_of(reduction->term) * (ranks || reduction->stage->chain ? 2 : 1);
  }
  problem.instructions += tx_nodes_cost(tx_kernel_nodes(survey->graph, &terms)) + problem.joining;
  return problem;
}

// What a thread spends on operands.
typedef struct {
  double reads, fetches; // of shared memory for each of its columns, and of global memory for each tile
  int registers;
} overhead;

static overhead overhead_of(const problem *problem, const tx_schedule *schedule) {
  int lanes = schedule->tall * schedule->vector;
  overhead overhead = {.registers = 24 + lanes * problem->result_words};
  TX_EACH (operand, problem->pairing->operands) {
    const int own[] = {schedule->tall, schedule->vector, 1, lanes};
    int words = own[operand->kind] * words_of(operand->value);
    int fetches =
        (int)tx_divide_up((int64_t)tx_slice_elements(operand, schedule) * schedule->depth, schedule->threads);
    overhead.reads += operand->kind == TX_OPERAND_HELD ? 0 : words / 4.0;
    overhead.fetches += fetches;
    // What is common to all lanes is read only as it is needed.
    overhead.registers +=
        (operand->kind == TX_OPERAND_COMMON ? 0 : words) + fetches * words_of(operand->value);
  }
  return overhead;
}

static int64_t count_groups(const tx_pairing *pairing, const tx_schedule *schedule) {
  return length_of(pairing->batch) * tx_divide_up(length_of(pairing->down), schedule->tile_rows) *
         tx_divide_up(length_of(pairing->across), schedule->tile_columns);
}

// A thread's, for each column that it takes.
static double instructions_under(const problem *problem, const tx_schedule *schedule, overhead overhead) {
  return schedule->tall * schedule->vector * problem->instructions + READ_COST * overhead.reads +
         (double)LOOP_COST / schedule->unroll +
         (overhead.fetches + 2) * FETCH_COST * schedule->team / schedule->depth;
}

// That of the multiprocessor with the most blocks.
static double time_under(const problem *problem, const tx_schedule *schedule, overhead overhead) {
  int multiprocessors = problem->survey->variant->target.multiprocessors;
  int64_t columns = tx_divide_up(problem->survey->columns, (int64_t)schedule->split * schedule->team);
  double merges = 1 + log2(schedule->team) + (schedule->split > 1 ? 4 : 0);
  double each_thread = (double)columns * instructions_under(problem, schedule, overhead) +
                       overhead.fetches * FETCH_COST +
                       merges * schedule->tall * schedule->vector * problem->result_words * MERGE_COST;
  double threads =
      (double)tx_divide_up(count_groups(problem->pairing, schedule) * schedule->split, multiprocessors) *
      schedule->threads;
  double resident = TX_MIN(threads, 65536.0 / overhead.registers);
  double stalls = 1 + pow(BUSY_THREADS / resident, 2) / 8;
  double parts = 4.0 * schedule->split * schedule->tile_rows * schedule->tile_columns * problem->result_words;
  double last_merge =
      schedule->split > 1 ? 2 + 0.5 * schedule->split / schedule->team + parts / BLOCK_BANDWIDTH : 0;
  return tx_compute_time(each_thread * threads * multiprocessors) * stalls + last_merge;
}

// The penalty is the time. Only the best split of each shape is offered.
static void offer_shape(const problem *problem, tx_schedule schedule) {
  int result_bytes = schedule.tall * schedule.vector * problem->result_words * 4;
  int room = MOST_SHARED_BYTES - (schedule.team > 1 ? schedule.threads * result_bytes : 0);
  while (schedule.depth > 1 && (schedule.depth * tx_slice_bytes(problem->pairing, &schedule) > room ||
                                schedule.depth >= 2 * problem->survey->columns))
    schedule.depth /= 2;
  overhead overhead = overhead_of(problem, &schedule);
  if (schedule.depth < schedule.team * schedule.unroll || overhead.registers > MOST_REGISTERS)
    return;
  if (overhead.registers <= 128 && overhead.registers > 96)
    schedule.resident = 512 / schedule.threads;
  tx_offer best = {.penalty = INFINITY};
  for (schedule.split = 1; schedule.split <= MOST_SPLIT; schedule.split++) {
    double time = time_under(problem, &schedule, overhead);
    if (time < 0.99 * best.penalty)
      best = (tx_offer){schedule, time};
  }
  tx_make_offer(problem->survey, problem->offers, best.schedule, best.penalty);
}

// Enough columns at once to hide the loop, and few enough to compile quickly.
static int unroll_for(const problem *problem, int lanes) {
  int unroll = 8;
  while (unroll > 2 && unroll * lanes * problem->instructions > 600)
    unroll /= 2;
  return unroll;
}

static void offer_lines(const problem *problem) {
  for (int tall = 1; tall <= 8; tall *= 2)
    for (int threads = 128; threads <= 512; threads *= 2)
      for (int team = 1; team <= threads / 32; team *= 4)
        offer_shape(problem, (tx_schedule){.threads = threads,
                                           .vector = 1,
                                           .unroll = unroll_for(problem, tall),
                                           .team = team,
                                           .chained = true,
                                           .tall = tall,
                                           .tile_rows = threads / team * tall,
                                           .tile_columns = 1,
                                           .depth = threads});
}

static void offer_grids(const problem *problem) {
  static const struct {
    int tall, vector, down, across;
  } shapes[] = {{8, 8, 16, 16}, {8, 8, 8, 16}, {8, 4, 16, 16}, {8, 4, 8, 16}, {4, 4, 16, 16},
                {4, 4, 8, 16},  {4, 4, 32, 4}, {4, 4, 4, 32},  {2, 2, 16, 16}};
  for (int k = 0; k < TX_COUNT(shapes); k++)
    for (int depth = 8; depth <= 32; depth *= 2)
      offer_shape(problem, (tx_schedule){.threads = shapes[k].down * shapes[k].across,
                                         .vector = shapes[k].vector,
                                         .unroll = unroll_for(problem, shapes[k].tall * shapes[k].vector),
                                         .team = 1,
                                         .chained = true,
                                         .tall = shapes[k].tall,
                                         .tile_rows = shapes[k].down * shapes[k].tall,
                                         .tile_columns = shapes[k].across * shapes[k].vector,
                                         .depth = depth});
}

static void offer_shapes(const problem *problem) {
  if (length_of(problem->pairing->across) == 1)
    offer_lines(problem);
  else
    offer_grids(problem);
}

static bool has_reuse(const tx_survey *survey) {
  double points = (double)survey->rows * (double)survey->columns;
  TX_EACH (access, survey->accesses)
    if (access->uses_column && access->bytes * LEAST_REUSE > points * tx_type_bytes(access->stage->type))
      return false;
  return true;
}

// Like the other skeletons' estimates, this leaves out latencies and the joining of terms.
static double estimate(const tx_survey *survey) {
  if (!survey->reduces || survey->columns < SHORTEST || !has_reuse(survey))
    return INFINITY;
  const tx_pairing *pairing = tx_find_pairing(survey->graph, survey->kernel);
  tx_offers offers = {0};
  if (!pairing)
    return INFINITY;
  problem problem = describe(survey, pairing, &offers);
  offer_shapes(&problem);
  problem.instructions -= problem.joining;
  double least = INFINITY; // instructions for one column of all rows
  TX_EACH (offer, offers) {
    const tx_schedule *schedule = &offer->schedule;
    double threads = (double)count_groups(pairing, schedule) * schedule->threads / schedule->team;
    least = fmin(least, threads * instructions_under(&problem, schedule, overhead_of(&problem, schedule)));
  }
  tx_survey tiled = *survey;
  tiled.instructions = least / (double)survey->rows;
  return tx_estimate(&tiled, NULL, (double)survey->rows * (double)survey->columns / 4, 1);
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

static void offer(const tx_survey *survey, tx_offers *offers) {
  tx_pairing *pairing = tx_find_pairing(survey->graph, survey->kernel);
  problem problem = describe(survey, pairing, offers);
  offer_shapes(&problem);
  tx_kernel_rewrite(survey->graph, &pairing->kernel, shorten_root, &(bounder){.graph = survey->graph});
  survey->kernel->pairing = pairing;
}

const tx_skeleton_rules tx_pairs_rules = {"many rows share each of its loads", estimate, offer};
