#include "ir/loop/slices.h"
#include "ir/domain.h"

typedef struct {
  tx_graph *graph;
  tx_stage *update;
  tx_sliced sliced;
} slice_finder;

// Sets where the rounds write. False unless each writes the whole slice after the last.
static bool find_slice(slice_finder *s) {
  tx_graph *graph = s->graph;
  const tx_stage *update = s->update;
  if (update->kind != TX_STAGE_UPDATE || update->base != s->sliced.tensor || update->length ||
      update->depth != update->rank - 1)
    return false;
  int axis = 0;
  while (axis < update->depth && update->target[axis] == update->domain[axis])
    axis++;
  for (int k = 0; k < update->depth; k++)
    if (update->target[k + (k >= axis)] != update->domain[k] ||
        update->shape[k + (k >= axis)] != tx_extent(update->domain[k]))
      return false;
  for (int step = -1; step <= 1; step += 2) {
    tx_expr first = tx_subtract(graph, update->target[axis],
                                tx_times(graph, tx_round_of(graph, update->base->loop), step));
    if (tx_is_constant(first)) {
      s->sliced = (tx_sliced){update->base, .axis = axis, .first = first->value.integer, .step = step};
      return tx_equals(tx_within(graph, update->target[axis], update->shape[axis]), 1);
    }
  }
  return false;
}

static bool is_of_tensor(const slice_finder *s, tx_expr node) {
  return node->op == TX_OP_READ && (node->stage == s->update || node->stage == s->sliced.tensor);
}

// How many rounds ago the slice of a read was written, which is negative if that is yet to come; or NULL.
static tx_expr age_of(const slice_finder *s, tx_expr read) {
  int axis = s->sliced.axis;
  tx_expr age = tx_times(s->graph, tx_subtract(s->graph, s->update->target[axis], read->operands[axis]),
                         s->sliced.step);
  return tx_is_constant(age) ? age : NULL;
}

static bool reads_only_neighbours(const slice_finder *s) {
  for (int id = s->sliced.tensor->id + 1; id < s->graph->stages.count; id++) {
    const tx_stage *stage = s->graph->stages.items[id];
    if (stage != s->update && (stage->base == s->update || stage->base == s->sliced.tensor))
      return false;
    tx_exprs reads = tx_stage_reads(s->graph, stage);
    TX_EACH (read, reads)
      if (is_of_tensor(s, *read) && (!age_of(s, *read) || age_of(s, *read)->value.integer > 1))
        return false;
  }
  return true;
}

static tx_expr read_slices(void *state, tx_expr original, tx_expr node) {
  const slice_finder *s = state;
  if (original->op != TX_OP_READ || !is_of_tensor(s, node))
    return node;
  int64_t age = age_of(s, node)->value.integer;
  if (age < 0 || (age == 0 && node->stage != s->update))
    return tx_read(s->graph, s->sliced.tensor->base, node->operands);
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k < node->count - 1; k++)
    subscripts[k] = node->operands[k + (k >= s->sliced.axis)];
  return tx_read(s->graph, age ? s->sliced.before : s->sliced.slice, subscripts);
}

// Moves the stages from `first` on to just after another.
static void move_up(tx_graph *graph, int first, const tx_stage *after) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if (stage - stages.items < first)
      tx_put_stage(graph, *stage);
    for (int k = first; *stage == after && k < stages.count; k++)
      tx_put_stage(graph, stages.items[k]);
  }
}

static void carry_slice(slice_finder *s) {
  tx_graph *graph = s->graph;
  const tx_stage *update = s->update;
  tx_stage *tensor = s->sliced.tensor;
  int first = graph->stages.count;
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k < update->rank; k++)
    subscripts[k] =
        k == s->sliced.axis ? tx_integer(graph, s->sliced.first - s->sliced.step) : update->target[k];
  tx_stage *start = tx_stage_map(graph, update->type, update->domain, update->depth,
                                 tx_read(graph, tensor->base, subscripts));
  s->sliced.before = tx_carry(graph, tensor->loop, start);
  start->name = s->sliced.before->name = tensor->name;
  start->span = s->sliced.before->span = tensor->span;
  move_up(graph, first, tensor);
}

static void define_slice(slice_finder *s) {
  tx_graph *graph = s->graph;
  const tx_stage *update = s->update;
  tx_expr value = update->body;
  if (tx_merges_writes(update))
    value =
        tx_binary(graph, tx_combine_op(update->combine), tx_read(graph, update->base, update->target), value);
  tx_stage *slice = s->sliced.slice = tx_stage_map(graph, update->type, update->domain, update->depth, value);
  slice->name = update->name;
  slice->span = update->span;
  slice->is_named = true;
  move_up(graph, slice->id, update);
}

tx_sliced tx_carry_slices(tx_graph *graph, tx_stage *carried, tx_stage *next) {
  slice_finder s = {graph, next, {.tensor = carried}};
  if (!find_slice(&s) || !reads_only_neighbours(&s))
    return (tx_sliced){0};
  carry_slice(&s);
  define_slice(&s);
  for (int id = carried->id + 1; id < graph->stages.count; id++) {
    tx_stage_rewrite(graph, graph->stages.items[id], read_slices, &s);
    tx_rewrite(graph, &graph->stages.items[id]->smooth_body, 1, read_slices, &s);
  }
  return s.sliced;
}

tx_stage *tx_join_slices(tx_graph *graph, const tx_sliced *sliced) {
  const tx_stage *tensor = sliced->tensor;
  tx_loop *loop = tensor->loop;
  tx_carry_on(graph, sliced->before, sliced->slice);
  tx_stage *stack = tx_stack(graph, loop, sliced->slice, sliced->axis, sliced->step < 0);
  stack->name = tensor->name;
  const tx_expr *indices = tx_indices_of_shape(graph, tensor);
  tx_expr round = tx_times(graph, tx_plus(graph, indices[sliced->axis], -sliced->first), sliced->step),
          others[TX_MAX_RANK];
  for (int k = 0; k < sliced->slice->rank; k++)
    others[k] = indices[k + (k >= sliced->axis)];
  tx_expr rounds = tx_is_counted(loop) ? loop->bound : tx_read(graph, loop->rounds, NULL);
  tx_stage *whole = tx_stage_map(graph, tensor->type, indices, tensor->rank,
                                 tx_select(graph, tx_within(graph, round, rounds),
                                           tx_read_stack(graph, stack, round, others),
                                           tx_read(graph, tensor->base, indices)));
  whole->name = tensor->name;
  whole->is_named = true;
  return tx_copied_stage(whole) == stack ? stack : whole;
}
