// Kernels that cannot be fused, since each needs other threads' results, may still keep to small problems
// that need nothing of each other, as the steps of a batch of factorisations do. They then become the phases
// of one kernel, in which a block takes some problems through all of them.
#include "passes/plan/phases.h"
#include "passes/cost.h"
#include "passes/graph/arguments.h"
#include "passes/schedule/block.h"

// Fewer kernels are fast enough in templates of their own. The upper limits keep one quick to compile.
enum { FEWEST_PHASES = 6, MOST_PHASES = 64, FEWEST_PROBLEMS = 256, MOST_TERMS = 32, MOST_NODES = 8192 };

// The model knows less of this template than of those that it would replace.
static const double WORTHWHILE_SHARE = 0.5;

// All that the phases so far do with a buffer.
typedef struct {
  tx_held_tensor held;
  int phases, last_phase; // how many use it, and the latest of those
  bool is_local;          // each problem keeps to its own part
} buffer_use;

typedef struct {
  tx_plan *plan;
  tx_graph *graph;
  const tx_liveness *liveness;
  tx_stage *const *owners;
  int first; // among the plan's kernels
  tx_expr problem;
  tx_phases phases;
  TX_VECTOR(buffer_use) uses;
  int nodes;
} phase_joiner;

// ---- One kernel as a phase

static bool can_unroll(const tx_kernel *kernel) {
  TX_EACH (reduction, kernel->reductions) {
    const tx_stage *stage = reduction->stage;
    if (stage->kind != TX_STAGE_REDUCE || stage->precision_parts || tx_finds_position(stage->combine))
      return false;
  }
  tx_expr terms = tx_extent(kernel->column);
  return !kernel->stores_in_passes && tx_is_constant(terms) && terms->value.integer > 0 &&
         terms->value.integer <= MOST_TERMS;
}

// The extent of its first result's first dimension, or NULL if it cannot be a phase.
static tx_expr problems_of(const tx_kernel *kernel) {
  if (kernel->stores.count == 0 || kernel->stores.items->stage->rank == 0 || tx_is_one_time(kernel) ||
      tx_is_collective(kernel) || tx_loop_around(kernel) || kernel->conditions.count > 0 ||
      kernel->composite || kernel->members.count > 0 || kernel->is_multi_output || kernel->partner_distance ||
      kernel->is_segmented || kernel->split_rows || kernel->position ||
      (kernel->reductions.count > 0 ? !can_unroll(kernel) : !tx_equals(tx_extent(kernel->row), 1)))
    return NULL;
  TX_EACH (store, kernel->stores)
    if (tx_merges_writes(store->stage))
      return NULL;
  return kernel->stores.items->stage->shape[0];
}

static void unroll_reductions(tx_graph *graph, tx_kernel *map) {
  for (int k = 0; k < map->reductions.count; k++) {
    tx_reduction reduction = map->reductions.items[k];
    tx_expr total = NULL;
    for (int64_t at = 0; at < tx_extent(map->column)->value.integer; at++) {
      tx_expr term =
          tx_substitute(graph, reduction.term, &map->column, (tx_expr[]){tx_integer(graph, at)}, 1);
      total = total ? tx_binary(graph, tx_combine_op(reduction.stage->combine), total, term) : term;
    }
    tx_kernel_substitute(graph, map, &reduction.result, &total, 1);
  }
  map->reductions.count = 0;
}

// False unless the problems have equal shares of its elements.
static bool make_map(const phase_joiner *joiner, const tx_kernel *kernel, tx_kernel *map) {
  tx_graph *graph = joiner->graph;
  tx_expr flat = kernel->reductions.count > 0 ? kernel->row : kernel->column,
          problems = tx_extent(joiner->problem);
  int64_t elements = tx_extent(flat)->range.high / problems->range.high;
  if (elements == 0 || tx_times(graph, problems, elements) != tx_extent(flat))
    return false;
  *map = *kernel;
  unroll_reductions(graph, map);
  tx_expr element = tx_fresh_index(graph, tx_integer(graph, elements));
  tx_kernel_substitute(graph, map, &flat,
                       (tx_expr[]){tx_add(graph, tx_times(graph, joiner->problem, elements), element)}, 1);
  map->row = joiner->problem;
  map->column = element;
  TX_EACH (store, map->stores)
    *store = (tx_kernel_store){store->stage, store->offset, store->wanted, .value = store->value};
  return true;
}

// ---- The buffers that phases share

static bool is_local(const phase_joiner *joiner, const buffer_use *use, const tx_stage *stage,
                     tx_expr offset) {
  tx_graph *graph = joiner->graph;
  if (stage->rank == 0 || stage->shape[0] != tx_extent(joiner->problem) || stage->pitch ||
      tx_times(graph, stage->shape[0], use->held.elements) != tx_product(graph, stage->shape, stage->rank))
    return false;
  tx_expr own = tx_offset_in_problem(graph, &use->held, joiner->problem, offset);
  return own->range.low >= 0 && own->range.high < use->held.elements &&
         !tx_mentions(graph, own, joiner->problem);
}

static buffer_use *use_of(phase_joiner *joiner, tx_stage *stage, bool overwrites_all) {
  tx_buffer *const *buffers = joiner->plan->buffers;
  TX_EACH (use, joiner->uses)
    if (buffers[use->held.stage->id] == buffers[stage->id])
      return use;
  int64_t elements = tx_stage_elements(stage) / tx_extent(joiner->problem)->range.high;
  TX_PUSH(joiner->graph->context, joiner->uses,
          (buffer_use){{stage, elements, .is_loaded = !overwrites_all}, .last_phase = -1, .is_local = true});
  return &joiner->uses.items[joiner->uses.count - 1];
}

static void note_access(phase_joiner *joiner, tx_stage *stage, tx_expr offset, bool writes) {
  buffer_use *use = use_of(joiner, stage, writes && !stage->target);
  use->is_local = use->is_local && is_local(joiner, use, stage, offset);
  use->phases += use->last_phase != joiner->phases.maps.count;
  use->last_phase = joiner->phases.maps.count;
  use->held.is_written |= writes;
}

static bool is_held(const buffer_use *use) {
  return use->is_local && (use->held.is_written || use->phases > 1);
}

static bool is_feasible(const phase_joiner *joiner) {
  int64_t bytes = 0;
  TX_EACH (use, joiner->uses) {
    if (use->held.is_written && !use->is_local)
      return false;
    bytes += is_held(use) ? tx_held_bytes(&use->held, 1) : 0;
  }
  return bytes <= TX_LARGEST_PROBLEM && joiner->nodes <= MOST_NODES &&
         joiner->uses.count <= TX_MOST_KERNEL_ARGUMENTS / 2;
}

static bool add_phase(phase_joiner *joiner, const tx_kernel *kernel) {
  tx_context *context = joiner->graph->context;
  tx_kernel map;
  if (problems_of(kernel) != tx_extent(joiner->problem) || !make_map(joiner, kernel, &map))
    return false;
  phase_joiner longer = *joiner;
  TX_UNSHARE(context, longer.uses);
  tx_exprs nodes = tx_kernel_nodes(joiner->graph, &map);
  longer.nodes += nodes.count;
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_LOAD)
      note_access(&longer, (*node)->stage, (*node)->operands[0], false);
  TX_EACH (store, map.stores)
    note_access(&longer, store->stage, store->offset, true);
  if (!is_feasible(&longer))
    return false;
  *joiner = longer;
  TX_PUSH(context, joiner->phases.kernels, kernel);
  TX_PUSH(context, joiner->phases.maps, map);
  return true;
}

// ---- The kernel

static tx_liveness life_of(const phase_joiner *joiner, const tx_stage *stage) {
  return joiner->liveness[joiner->owners[stage->id]->id];
}

static void list_held(phase_joiner *joiner) {
  int end = joiner->first + joiner->phases.kernels.count;
  TX_EACH (use, joiner->uses) {
    tx_held_tensor held = use->held;
    held.is_stored = held.is_written && (joiner->plan->buffers[held.stage->id]->home != TX_HOME_SCRATCH ||
                                         life_of(joiner, held.stage).last_read >= end);
    if (is_held(use))
      TX_PUSH(joiner->graph->context, joiner->phases.held, held);
  }
}

static tx_kernel *join(const phase_joiner *joiner) {
  tx_context *context = joiner->graph->context;
  tx_kernel *whole = TX_NEW(context, tx_kernel);
  *whole = (tx_kernel){.row = joiner->problem,
                       .column = joiner->phases.maps.items->column,
                       .phases = tx_duplicate(context, &joiner->phases, 1, sizeof joiner->phases)};
  TX_EACH (phase, joiner->phases.kernels) {
    TX_EACH (stage, (*phase)->stages)
      TX_PUSH(context, whole->stages, *stage);
    TX_EACH (reduction, (*phase)->reductions)
      TX_PUSH(context, whole->reductions, *reduction);
    TX_EACH (store, (*phase)->stores)
      TX_PUSH(context, whole->stores, *store);
    whole->flops += (*phase)->flops;
    whole->name = (*phase)->name;
    whole->span = (*phase)->span;
  }
  return whole;
}

// NULL if they are faster apart.
static tx_kernel *join_if_faster(phase_joiner *joiner) {
  double apart = 0;
  TX_EACH (phase, joiner->phases.kernels)
    apart += (*phase)->microseconds;
  list_held(joiner);
  tx_kernel *whole = join(joiner);
  if (tx_choose_template(joiner->plan, whole) > WORTHWHILE_SHARE * apart)
    return NULL;
  TX_EACH (held, joiner->phases.held)
    if (!held->is_loaded && !held->is_stored && life_of(joiner, held->stage).first_store >= joiner->first)
      joiner->plan->buffers[held->stage->id]->home = TX_HOME_SHARED;
  return whole;
}

// A quick test, since most plans have no such run of kernels.
static bool may_begin_at(const tx_plan *plan, int first) {
  tx_expr problems = problems_of(plan->kernels.items[first]);
  for (int k = first + 1; problems && k < first + FEWEST_PHASES; k++)
    if (k == plan->kernels.count || problems_of(plan->kernels.items[k]) != problems)
      return false;
  return problems && problems->range.high > 1 &&
         tx_is_at_least(plan->graph, (double)problems->range.high, FEWEST_PROBLEMS);
}

static void gather_phases(phase_joiner *joiner) {
  const tx_plan *plan = joiner->plan;
  joiner->problem = tx_fresh_index(joiner->graph, problems_of(plan->kernels.items[joiner->first]));
  for (int k = joiner->first; k < TX_MIN(plan->kernels.count, joiner->first + MOST_PHASES); k++)
    if (!add_phase(joiner, plan->kernels.items[k]))
      return;
}

void tx_join_phases(tx_plan *plan, const tx_liveness *liveness, tx_stage *const *owners) {
  int kept = 0;
  for (int first = 0, count; first < plan->kernels.count; first += count) {
    phase_joiner joiner = {plan, plan->graph, liveness, owners, .first = first};
    if (may_begin_at(plan, first))
      gather_phases(&joiner);
    count = joiner.phases.kernels.count >= FEWEST_PHASES ? joiner.phases.kernels.count : 1;
    tx_kernel *whole = count > 1 ? join_if_faster(&joiner) : NULL;
    for (int k = 0; k < (whole ? 1 : count); k++)
      plan->kernels.items[kept++] = whole ? whole : plan->kernels.items[first + k];
  }
  plan->kernels.count = kept;
}
