// A loop over the slices of a tensor leaves out a few at its edges, which must not cost copies of the whole.
#include "ir/affine.h"
#include "ir/loop/loop.h"
#include "passes/edit.h"
#include "passes/passes.h"

// ---- Before the loop. An input may not be overwritten, so its update would copy it:
//
//   c[0, s] := e[s]  =>  c[i, s] = where(i == 0, e[s], c[i, s])

// The condition that an element is written, if the update writes whole slices at fixed places; or NULL.
static tx_expr find_written(tx_graph *graph, const tx_stage *update, const tx_expr *element, tx_expr *point) {
  tx_expr written = tx_boolean(graph, true);
  int depth = 0;
  for (int k = 0; k < update->rank; k++) {
    if (tx_is_constant(update->target[k]))
      written = tx_and(graph, written, tx_binary(graph, TX_OP_EQUAL, element[k], update->target[k]));
    else if (depth < update->depth && update->target[k] == update->domain[depth] &&
             tx_extent(update->domain[depth]) == update->shape[k])
      point[depth++] = element[k];
    else
      return NULL;
  }
  return depth == update->depth && !update->length ? written : NULL;
}

// Returns whether the stage is now an input, or a map over one.
static bool overlay(tx_graph *graph, tx_stage *update, int room) {
  if (update->kind == TX_STAGE_PARAMETER)
    return graph->parameters.items[update->parameter].kind != TX_PARAMETER_STATE;
  const tx_expr *element = tx_indices_of_shape(graph, update);
  tx_expr point[TX_MAX_RANK];
  bool may = update->kind == TX_STAGE_UPDATE && update->combine == TX_COMBINE_REPLACE && !update->runs_in;
  tx_expr written = may && room > 0 ? find_written(graph, update, element, point) : NULL;
  if (!written || !overlay(graph, update->base, room - 1))
    return false;
  tx_stage *slice = tx_stage_map(graph, update->type, update->domain, update->depth, update->body);
  tx_placed_like(slice, update)->unrounded = update->unrounded;
  tx_become_map(
      graph, update,
      tx_select(graph, written, tx_read(graph, slice, point), tx_read(graph, update->base, element)));
  return true;
}

void tx_overlay_edges(tx_graph *graph) {
  enum { MOST_UPDATES = 4 };
  const tx_usage *usage = graph->loops.count ? tx_find_uses(graph) : NULL;
  for (int id = graph->stages.count - 1; usage && id >= 0; id--) {
    bool is_read_in_loop = false;
    TX_EACH (use, usage[id].uses)
      is_read_in_loop |= use->read && use->reader->runs_in && use->reader->kind == TX_STAGE_MAP;
    if (is_read_in_loop)
      overlay(graph, graph->stages.items[id], MOST_UPDATES);
  }
}

// ---- After it. The rounds store their slices in the whole, and updates add the rest:
//
//   y[i, s] = where(0 < i, stack[i - 1, s], x[i, s])  =>  y = the stack, with room;  y[0, s] := x[0, s]

typedef struct {
  tx_graph *graph;
  tx_stage *stack, *whole;
  int axis;
  int64_t first, end, extent; // of the stack in the whole, and of that
} joiner;

// Some slices of the whole.
typedef struct {
  tx_expr indices[TX_MAX_RANK], subscripts[TX_MAX_RANK], body;
} slab;

static slab slab_of(const joiner *j, int64_t first, int64_t end) {
  const tx_stage *whole = j->whole;
  slab part;
  for (int k = 0; k < whole->rank; k++) {
    part.indices[k] =
        tx_index(j->graph, k, k == j->axis ? tx_integer(j->graph, end - first) : whole->shape[k]);
    part.subscripts[k] = tx_plus(j->graph, part.indices[k], k == j->axis ? first : 0);
  }
  part.body = tx_substitute(j->graph, whole->body, whole->domain, part.subscripts, whole->rank);
  return part;
}

// Where the stack would be, if it is more than half of the whole.
static bool find_place(joiner *j, tx_expr read) {
  const tx_stage *whole = j->whole, *stack = j->stack;
  if (whole->kind != TX_STAGE_MAP || whole->rank != stack->rank || whole->type != stack->type ||
      whole->runs_in != stack->loop->parent)
    return false;
  while (j->axis < whole->rank - 1 && whole->shape[j->axis] == stack->shape[j->axis])
    j->axis++;
  tx_expr first = tx_subtract(j->graph, whole->domain[j->axis], read->operands[j->axis]),
          length = stack->shape[j->axis], extent = whole->shape[j->axis];
  if (!tx_is_constant(first) || !tx_is_constant(length) || !tx_is_constant(extent) || length == extent ||
      length->value.integer <= extent->value.integer / 2 || first->value.integer < 0 ||
      first->value.integer > extent->value.integer - length->value.integer)
    return false;
  j->first = first->value.integer;
  j->end = j->first + length->value.integer;
  j->extent = extent->value.integer;
  return tx_are_same(whole->shape + j->axis + 1, stack->shape + j->axis + 1, whole->rank - j->axis - 1);
}

static bool reads_stack(const joiner *j, int64_t first, int64_t end) {
  tx_exprs reads =
      first < end ? tx_find_nodes(j->graph, slab_of(j, first, end).body, TX_OP_READ) : (tx_exprs){0};
  TX_EACH (read, reads)
    if ((*read)->stage == j->stack)
      return true;
  return false;
}

static bool only_adds_edges(const joiner *j) {
  slab inside = slab_of(j, j->first, j->end);
  return inside.body == tx_read(j->graph, j->stack, inside.indices) && !reads_stack(j, 0, j->first) &&
         !reads_stack(j, j->end, j->extent);
}

static void make_room(const joiner *j) {
  tx_graph *graph = j->graph;
  tx_stage *update = j->stack->base, *carried = j->stack->twin;
  tx_expr *target = tx_duplicate(graph->context, update->target, (size_t)update->rank, sizeof *target);
  target[j->axis] = tx_plus(graph, target[j->axis], j->first);
  update->target = target;
  carried->base =
      tx_stage_map(graph, carried->type, j->whole->domain, carried->rank, tx_zero(graph, carried->type));
  tx_stage *all[] = {carried->base, carried, update, j->stack};
  for (int k = 0; k < TX_COUNT(all); k++) {
    all[k]->shape = j->whole->shape;
    all[k]->unrounded = j->whole->unrounded;
  }
}

static tx_stage *add_edge(const joiner *j, tx_stage *base, int64_t first, int64_t end) {
  if (first == end)
    return base;
  const tx_stage *whole = j->whole;
  slab edge = slab_of(j, first, end);
  tx_stage *update = tx_stage_update(j->graph, base, TX_COMBINE_REPLACE, edge.indices, whole->rank,
                                     edge.subscripts, edge.body);
  update->name = whole->name;
  update->unrounded = whole->unrounded;
  return tx_placed_like(update, whole);
}

// The last update takes the place of the whole.
static void join_in_place(tx_graph *graph, tx_stage *stack, const tx_use *use) {
  joiner j = {graph, stack, .whole = use->reader};
  if (!use->read || !find_place(&j, use->read) || !only_adds_edges(&j))
    return;
  make_room(&j);
  tx_stage *last = add_edge(&j, add_edge(&j, stack, 0, j.first), j.end, j.extent);
  graph->stages.count--;
  last->id = j.whole->id;
  *j.whole = *last;
}

void tx_join_edges(tx_graph *graph) {
  const tx_usage *usage = graph->loops.count ? tx_find_uses(graph) : NULL;
  TX_EACH (loop, graph->loops)
    TX_EACH (exit, (*loop)->exits) {
      const tx_usage *own = &usage[(*exit)->id];
      if ((*exit)->twin->is_filled && !own->is_result && own->uses.count == 1)
        join_in_place(graph, *exit, own->uses.items);
    }
}
