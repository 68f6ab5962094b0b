#include "ir/loop/copy.h"
#include "ir/domain.h"
#include <stdlib.h>

static bool has_all_rounds(const tx_body_copy *copy) { return copy->index; }
static bool varies(const tx_body_copy *copy, const tx_stage *stage) {
  return tx_is_within(tx_varies_in(stage), copy->loop);
}

// The list, behind the round if the copy has a dimension for that.
static tx_exprs behind_round(const tx_body_copy *copy, const tx_expr *list, int count) {
  tx_exprs all = {0};
  if (has_all_rounds(copy))
    TX_PUSH(copy->graph->context, all, copy->index);
  for (int k = 0; k < count; k++)
    TX_PUSH(copy->graph->context, all, list[k]);
  return all;
}

static tx_stage *stand_in(tx_body_copy *copy, tx_stage *outside) {
  tx_graph *graph = copy->graph;
  if (!copy->is_derivative || !tx_is_float(outside->type))
    return outside;
  if (!tx_map_get(&copy->proxies, outside)) {
    const tx_expr *indices = tx_indices_of_shape(graph, outside);
    tx_map_put(graph->context, &copy->proxies, outside,
               tx_stage_map(graph, outside->type, indices, outside->rank, tx_read(graph, outside, indices)));
  }
  return tx_map_get(&copy->proxies, outside);
}

// All that it needs has been copied.
static tx_expr read_copied(tx_body_copy *copy, tx_stage *stage, const tx_expr *subscripts) {
  if (stage == copy->loop->counter)
    return copy->round;
  tx_stage *copied = varies(copy, stage) ? tx_map_get(&copy->copies, stage) : stand_in(copy, stage);
  bool has_round = copied->rank > stage->rank;
  return tx_read(copy->graph, copied,
                 has_round ? behind_round(copy, subscripts, stage->rank).items : subscripts);
}

// A map of an expression over the indices of a stage's shape and the round.
static tx_stage *map_like(const tx_body_copy *copy, const tx_stage *model, tx_expr body) {
  tx_exprs indices = behind_round(copy, tx_indices_of_shape(copy->graph, model), model->rank);
  return tx_stage_map(copy->graph, model->type, indices.items, indices.count, body);
}

static tx_expr read_whole(tx_body_copy *copy, tx_stage *stage) {
  return read_copied(copy, stage, tx_indices_of_shape(copy->graph, stage));
}

// With a dimension for the round even if it is the same in all.
static tx_stage *copy_of_base(tx_body_copy *copy, tx_stage *base) {
  tx_expr read = read_whole(copy, base);
  bool is_whole = read->op == TX_OP_READ && base->kind != TX_STAGE_COUNTER &&
                  read->count == base->rank + has_all_rounds(copy);
  return is_whole ? read->stage : map_like(copy, base, read);
}

typedef struct {
  tx_body_copy *copy;
  tx_expr taken; // where the floats that it reads count
} stage_copy;

static tx_expr copy_node(void *state, tx_expr original, tx_expr node) {
  const stage_copy *own = state;
  tx_graph *graph = own->copy->graph;
  if (node->op == TX_OP_CHECK && own->copy->is_derivative)
    return node->operands[0];
  if (original->op == TX_OP_CHECK && own->copy->exists)
    return tx_restrict_check(graph, node, own->copy->exists);
  if (original->op != TX_OP_READ || node->op != TX_OP_READ)
    return node;
  tx_expr read = read_copied(own->copy, node->stage, node->operands);
  return tx_is_float(read->type) ? tx_select(graph, own->taken, read, tx_zero(graph, read->type)) : read;
}

// `taken` is one scalar, so with all rounds at once a select must keep a derivative from an untaken branch.
static tx_stage *copy_computed(tx_body_copy *copy, const tx_stage *original) {
  tx_graph *graph = copy->graph;
  bool selects = original->taken && has_all_rounds(copy) && copy->is_derivative;
  stage_copy own = {copy, selects ? read_whole(copy, original->taken) : tx_boolean(graph, true)};
  tx_stage stage = *original;
  stage.base = original->base ? copy_of_base(copy, original->base) : NULL;
  stage.operand = original->operand ? copy_of_base(copy, original->operand) : NULL;
  stage.taken = original->taken && !has_all_rounds(copy) ? copy_of_base(copy, original->taken) : NULL;
  if (original->stays_in == copy->loop)
    stage.stays_in = NULL;
  tx_stage_rewrite(graph, &stage, copy_node, &own);
  tx_rewrite(graph, &stage.smooth_body, 1, copy_node, &own);
  if (has_all_rounds(copy))
    tx_add_first_index(graph, &stage, copy->index);
  tx_stage *made = tx_duplicate(graph->context, &stage, 1, sizeof stage);
  tx_put_stage(graph, made);
  return made;
}

// ---- Inner loops. With all rounds at once, one that data ends runs to its bound, and keeps what has ended.

static bool is_masked(const tx_body_copy *copy, const tx_loop *inner) {
  return has_all_rounds(copy) && !tx_is_counted(inner);
}

static tx_expr goes_on(tx_body_copy *copy, const tx_loop *inner) {
  tx_graph *graph = copy->graph;
  tx_expr holds = inner->condition ? read_whole(copy, inner->condition) : tx_boolean(graph, true);
  if (!inner->counter->base)
    return holds;
  return tx_and(graph, holds,
                tx_below(graph, read_whole(copy, inner->counter), read_whole(copy, inner->counter->base)));
}

static tx_stage *copy_exit(tx_body_copy *copy, tx_loop *loop, const tx_stage *exit) {
  tx_graph *graph = copy->graph;
  tx_stage *value = copy_of_base(copy, exit->base);
  if (is_masked(copy, exit->loop)) {
    tx_expr next = read_whole(copy, exit->base),
            kept = exit->twin ? read_whole(copy, exit->twin) : tx_zero(graph, next->type);
    value = map_like(copy, exit->base, tx_select(graph, goes_on(copy, exit->loop), next, kept));
  }
  return exit->twin ? tx_carry_on(graph, tx_map_get(&copy->copies, exit->twin), value)
                    : tx_stack(graph, loop, value, exit->axis + has_all_rounds(copy), exit->is_reversed);
}

static tx_stage *copy_mark(tx_body_copy *copy, const tx_stage *mark) {
  const tx_loop *inner = mark->loop;
  if (mark->kind == TX_STAGE_COUNTER) {
    tx_stage *count = mark->base && !is_masked(copy, inner) ? copy_of_base(copy, mark->base) : NULL;
    tx_loop *loop = tx_begin_loop(copy->graph, inner->bound, count);
    loop->runs_backwards = inner->runs_backwards;
    loop->counter->span = mark->span;
    return loop->counter;
  }
  tx_loop *loop = ((tx_stage *)tx_map_get(&copy->copies, inner->counter))->loop;
  tx_stage *made = tx_is_exit(mark) ? copy_exit(copy, loop, mark)
                                    : tx_carry(copy->graph, loop, copy_of_base(copy, mark->base));
  made->name = mark->name;
  made->unrounded = mark->unrounded;
  if (!is_masked(copy, inner)) {
    loop->condition = mark == inner->condition ? made : loop->condition;
    loop->rounds = mark == inner->rounds ? made : loop->rounds;
  }
  return made;
}

// ---- Finding what is needed

static tx_stages needs_of(tx_graph *graph, const tx_stage *stage) {
  tx_stages needs = tx_stage_dependencies(graph, stage);
  tx_exprs reads = tx_find_nodes(graph, stage->smooth_body, TX_OP_READ);
  TX_EACH (read, reads)
    TX_PUSH(graph->context, needs, (*read)->stage);
  if (stage->loop)
    TX_EACH (exit, stage->loop->exits)
      TX_PUSH(graph->context, needs, *exit);
  return needs;
}

static int by_id(const void *a, const void *b) {
  return (*(tx_stage *const *)a)->id - (*(tx_stage *const *)b)->id;
}

tx_stage *tx_copy_from_body(tx_body_copy *copy, tx_stage *stage) {
  tx_graph *graph = copy->graph;
  tx_stages missing = {0}, pending = {0};
  tx_map seen = {0};
  TX_PUSH(graph->context, pending, stage);
  while (pending.count > 0) {
    tx_stage *next = pending.items[--pending.count];
    if (!varies(copy, next) || next == copy->loop->counter || tx_map_get(&copy->copies, next) ||
        tx_map_get(&seen, next))
      continue;
    tx_map_put(graph->context, &seen, next, next);
    TX_PUSH(graph->context, missing, next);
    tx_stages needs = needs_of(graph, next);
    TX_EACH (need, needs)
      TX_PUSH(graph->context, pending, *need);
  }
  if (missing.count > 1)
    qsort(missing.items, (size_t)missing.count, sizeof *missing.items, by_id);
  TX_EACH (each, missing)
    tx_map_put(graph->context, &copy->copies, *each,
               (*each)->loop ? copy_mark(copy, *each) : copy_computed(copy, *each));
  return copy_of_base(copy, stage);
}

tx_expr tx_read_copy(tx_body_copy *copy, tx_stage *stage, const tx_expr *subscripts) {
  if (varies(copy, stage))
    tx_copy_from_body(copy, stage);
  return read_copied(copy, stage, subscripts);
}
