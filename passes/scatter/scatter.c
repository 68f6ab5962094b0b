// A float `+=` to rows that data chooses becomes a gather, which adds in a fixed order and needs no atomics:
//
//   y[ids[t], d] += x[t, d]  =>  y[v, d] + sum[k < start[v + 1] - start[v]](x[origin[start[v] + k], d])
//
// Sorting the writes by their keys gives each row a segment of them. So that no thread sums a long one alone,
// the sorted writes are cut into chunks, and each chunk sums its leading run of one key. Those sums are a
// shorter sorted list, which is cut in turn. A row then takes from each level only the head of its segment,
// up to the first boundary of a chunk, since the next level has the rest.
#include "ir/affine.h"
#include "ir/analysis/logic.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include "passes/scatter/keys.h"
#include "passes/scatter/rows.h"

enum {
  // Sorting many narrow rows would take far longer than their atomics. The manual states both numbers.
  NARROWEST_ROW = 16,
  FEW_WRITES = 1 << 16,
  CHUNK = 32,
  TEST_CHUNK = 4, // where small programs are planned as large ones are
  MOST_LEVELS = 16,
  SORT_LAUNCHES = 10,
  SHORTEST_VECTOR = 4,
};

typedef struct {
  tx_graph *graph;
  tx_stage *update; // a copy of the original, without its checks
  tx_map *sorts;    // tx_keys, by the body of their first stage: scatters by the same keys share them
  tx_row_writes writes;
  tx_exprs choosing, along; // the update's indices
  tx_exprs checks;          // that were taken out of it
  tx_keys keys;

  tx_stage *starts, *ends; // of the segments: by key, or else by place
  int64_t chunk;
  int levels;
  tx_stage *sums[MOST_LEVELS]; // of the chunks, by level; level 0 is the writes themselves
} scatter;

static tx_exprs list_indices(const scatter *s, unsigned indices) {
  tx_expr *picked = TX_NEW_ARRAY(s->graph->context, tx_expr, s->update->depth);
  int count = tx_pick_indices(s->update, indices, picked);
  return (tx_exprs){picked, count, count};
}

// Those of a tensor of rows: `first`, and then the indices along a row.
static tx_exprs row_indices(const scatter *s, tx_expr first, const tx_expr *point) {
  tx_exprs indices = {0};
  TX_PUSH(s->graph->context, indices, first);
  TX_EACH (index, s->along)
    TX_PUSH(s->graph->context, indices, point[(*index)->number]);
  return indices;
}

// An expression of the update, for one write and at a point of its row.
static tx_expr at_write(const scatter *s, tx_expr expr, tx_expr write, const tx_expr *along) {
  tx_expr point[TX_MAX_DOMAIN];
  for (int k = 0; k < s->update->depth; k++)
    point[k] = along[k];
  tx_spread(s->graph, s->choosing.items, s->choosing.count, write, point);
  return tx_substitute(s->graph, expr, s->update->domain, point, s->update->depth);
}

static tx_expr count_writes(const scatter *s) {
  return tx_count_points(s->graph, s->choosing.items, s->choosing.count);
}

// ---- Keys

static tx_expr take_check(void *state, tx_expr original, tx_expr node) {
  scatter *s = state;
  if (original->op != TX_OP_CHECK || node->op != TX_OP_CHECK)
    return node;
  TX_PUSH(s->graph->context, s->checks, node);
  return node->operands[0];
}

// Zero, after all the checks of one write. They are made with its key, since the sums skip a dropped write.
static tx_expr check_write(const scatter *s, tx_expr write) {
  tx_graph *graph = s->graph;
  tx_expr zero = tx_integer(graph, 0), of_key = zero, of_row = zero;
  tx_expr has_elements = tx_below(graph, zero, tx_count_points(graph, s->along.items, s->along.count));
  TX_EACH (check, s->checks) {
    const tx_expr *of = (*check)->operands;
    tx_expr *made = (of[1]->indices | of[2]->indices) & s->writes.along ? &of_row : &of_key;
    *made = tx_rebuild(graph, *check, (tx_expr[]){*made, tx_and(graph, has_elements, of[1]), of[2], of[3]});
  }
  of_key = at_write(s, of_key, write, s->update->domain);
  if (of_row == zero)
    return of_key;
  tx_exprs indices = row_indices(s, write, s->update->domain);
  tx_stage *checked = tx_stage_reduce(graph, TX_I64, TX_COMBINE_SUM, indices.items, 1, indices.count,
                                      at_write(s, of_row, write, s->update->domain));
  return tx_add(graph, of_key, tx_read(graph, checked, &write));
}

static tx_keys store_keys(const scatter *s) {
  tx_graph *graph = s->graph;
  tx_expr write = tx_fresh_index(graph, count_writes(s));
  tx_expr key = at_write(s, tx_key_of_write(graph, &s->writes), write, s->update->domain);
  return tx_store_keys(graph, write, tx_add(graph, key, check_write(s, write)),
                       tx_count_rows(graph, &s->writes));
}

static tx_keys sort_keys(const scatter *s) {
  tx_keys keys = store_keys(s);
  const tx_keys *known = tx_map_get(s->sorts, keys.entries->body);
  if (known && known->buckets == keys.buckets && known->entries->shape[0] == keys.entries->shape[0])
    return *known;
  tx_keys sorted = tx_sort_keys(s->graph, keys);
  tx_map_put(s->graph->context, s->sorts, keys.entries->body,
             tx_duplicate(s->graph->context, &sorted, 1, sizeof sorted));
  return sorted;
}

// ---- Segments

static tx_stage *store_places(tx_graph *graph, const char *name, tx_expr index, tx_expr place) {
  tx_stage *places = tx_stage_map(graph, TX_I32, &index, 1, tx_convert(graph, place, TX_I32));
  places->name = name;
  return places;
}

// The remainder changes no place, but shows that arithmetic on it fits 32 bits.
static tx_expr read_place(const scatter *s, tx_stage *places, tx_expr at) {
  return tx_remainder(s->graph, tx_convert(s->graph, tx_read(s->graph, places, &at), TX_I64),
                      2 * s->keys.span);
}

// Where the segment that has a place ends. For dropped writes that is 0, so they have no terms.
static tx_expr segment_end(const scatter *s, tx_expr place) {
  return s->ends ? read_place(s, s->ends, place)
                 : read_place(s, s->starts, tx_plus(s->graph, tx_key_at(s->graph, s->keys, place), 1));
}

// The sum of so many items of a level, from `first` on, at a point of the row.
static tx_stage *sum_items(const scatter *s, int level, tx_exprs indices, const tx_expr *point, tx_expr first,
                           tx_expr length) {
  tx_graph *graph = s->graph;
  tx_expr step = tx_fresh_index(graph, tx_integer(graph, s->chunk)), item = tx_add(graph, first, step);
  tx_expr term = level > 0 ? tx_read(graph, s->sums[level], row_indices(s, item, point).items)
                           : at_write(s, s->update->body, tx_origin_at(graph, s->keys, item), point);
  TX_UNSHARE(graph->context, indices);
  TX_PUSH(graph->context, indices, step);
  return tx_stage_segmented(graph, TX_COMBINE_SUM, indices.items, indices.count - 1, length, term);
}

static void sum_chunks(scatter *s) {
  tx_graph *graph = s->graph;
  s->chunk = tx_is_at_least(graph, TEST_CHUNK, CHUNK) ? TEST_CHUNK : CHUNK;
  s->levels = 1;
  for (int64_t size = s->chunk; size < s->keys.span; size *= s->chunk, s->levels++) {
    tx_expr chunk = tx_fresh_index(graph, tx_quotient_up(graph, count_writes(s), size));
    tx_expr first = tx_times(graph, chunk, s->chunk),
            end = tx_quotient_up(graph, segment_end(s, tx_times(graph, chunk, size)), size / s->chunk);
    s->sums[s->levels] = sum_items(s, s->levels - 1, row_indices(s, chunk, s->update->domain),
                                   s->update->domain, first, tx_subtract(graph, end, first));
    s->sums[s->levels]->name = "chunks";
  }
}

// The sum of the sorted writes from `first` to before `end`, which are one whole segment or none.
static tx_expr sum_segment(const scatter *s, tx_exprs indices, const tx_expr *point, tx_expr first,
                           tx_expr end) {
  tx_graph *graph = s->graph;
  tx_expr total = NULL;
  for (int level = 0; level < s->levels; level++) {
    tx_expr next = tx_quotient_up(graph, first, s->chunk);
    tx_expr head_end = level + 1 < s->levels ? tx_min(graph, end, tx_times(graph, next, s->chunk)) : end;
    tx_expr head =
        tx_read(graph, sum_items(s, level, indices, point, first, tx_subtract(graph, head_end, first)),
                indices.items);
    total = total ? tx_add(graph, total, head) : head;
    first = next;
    end = tx_quotient_up(graph, end, s->chunk);
  }
  return total;
}

// ---- The three forms

// Of a guard, what holds for all writes or none.
static tx_expr is_taken(const scatter *s) {
  return tx_other_conjuncts(s->graph, s->writes.guard,
                            tx_varying_conjuncts(s->graph, s->writes.guard, s->choosing));
}

// Each element tests every write.
static tx_expr sum_by_testing(scatter *s, tx_exprs element, const tx_expr *point) {
  tx_graph *graph = s->graph;
  tx_keys keys = store_keys(s);
  tx_expr write = tx_fresh_index(graph, count_writes(s)), term = at_write(s, s->update->body, write, point);
  tx_expr hits = tx_binary(graph, TX_OP_EQUAL, tx_key_at(graph, keys, write),
                           tx_key_of(graph, &s->writes, element.items));
  TX_PUSH(graph->context, element, write);
  return tx_read(graph,
                 tx_stage_reduce(graph, term->type, TX_COMBINE_SUM, element.items, element.count - 1,
                                 element.count, tx_select(graph, hits, term, tx_zero(graph, term->type))),
                 element.items);
}

// Each element sums its row's segment, unless that is evidently not for it.
static tx_expr sum_by_sorting(scatter *s, tx_exprs element, const tx_expr *point, tx_expr is_reached) {
  tx_graph *graph = s->graph;
  s->keys = sort_keys(s);
  tx_expr key = tx_fresh_index(graph, tx_plus(graph, s->keys.buckets, 1));
  s->starts = store_places(graph, "starts", key, tx_count_below(graph, s->keys, key));
  sum_chunks(s);
  key = tx_key_of(graph, &s->writes, element.items);
  // Neighbouring elements make a vector only if they have the same terms.
  tx_exprs last = {element.items + element.count - 1, 1, 1};
  is_reached = tx_other_conjuncts(graph, is_reached, tx_varying_conjuncts(graph, is_reached, last));
  tx_expr end =
      tx_select(graph, is_reached, read_place(s, s->starts, tx_plus(graph, key, 1)), tx_integer(graph, 0));
  return sum_segment(s, element, point, read_place(s, s->starts, key), end);
}

// The update becomes a map, which fuses with what makes its base and with what reads it.
static void gather_everywhere(scatter *s, bool sorts) {
  tx_graph *graph = s->graph;
  tx_stage *update = s->update;
  tx_exprs element = {0};
  for (int k = 0; k < update->rank; k++)
    TX_PUSH(graph->context, element, tx_fresh_index(graph, update->shape[k]));
  tx_expr point[TX_MAX_DOMAIN], is_reached = tx_locate_in_row(graph, &s->writes, element.items, point);
  tx_expr total = sorts ? sum_by_sorting(s, element, point, is_reached) : sum_by_testing(s, element, point);
  total = tx_add_to_base(graph, update->base, element.items,
                         tx_select(graph, is_reached, total, tx_zero(graph, total->type)));
  tx_become_map(graph, update,
                tx_substitute(graph, total, element.items, tx_indices_of_shape(graph, update), update->rank));
}

// The first write of each segment makes them all, and the other rows of the base are not touched.
static void gather_in_place(scatter *s) {
  tx_graph *graph = s->graph;
  tx_stage *update = s->update;
  s->keys = sort_keys(s);
  tx_expr place = tx_fresh_index(graph, count_writes(s)), key = tx_key_at(graph, s->keys, place),
          zero = tx_integer(graph, 0);
  tx_expr is_made = tx_below(graph, key, s->keys.buckets);
  s->ends =
      store_places(graph, "ends", place,
                   tx_select(graph, is_made, tx_count_below(graph, s->keys, tx_plus(graph, key, 1)), zero));
  sum_chunks(s);
  tx_expr end = segment_end(s, place),
          leads = tx_below(graph, segment_end(s, tx_plus(graph, place, -1)), end);
  tx_exprs indices = row_indices(s, place, update->domain);
  tx_expr total = sum_segment(s, indices, update->domain, place, tx_select(graph, leads, end, zero)),
          target[TX_MAX_RANK];
  tx_row_subscripts(graph, &s->writes, key, tx_and(graph, is_taken(s), leads), target);
  const tx_stage *made =
      tx_stage_update(graph, update->base, TX_COMBINE_REPLACE, indices.items, indices.count, target,
                      tx_add_to_base(graph, update->base, target, total));
  update->combine = made->combine;
  update->depth = made->depth;
  update->domain = made->domain;
  update->target = made->target;
  update->body = made->body;
  update->never_collides = true;
}

// ---- Choosing among them

static bool has_key_from_data(const tx_row_writes *writes) {
  for (int k = 0; k < writes->update->rank; k++)
    if (writes->subscripts[k]->contents & TX_HAS_DATA)
      return true;
  return false;
}

static bool can_order(const scatter *s) {
  double writes = tx_most_points(s->update, ~s->writes.along),
         width = tx_most_points(s->update, s->writes.along);
  return has_key_from_data(&s->writes) &&
         (width >= NARROWEST_ROW || writes <= FEW_WRITES || s->update->is_replica) && writes * width > 0 &&
         tx_stage_elements(s->update) > 0 && s->along.count < TX_MAX_RANK && writes <= 1 << 30 &&
         tx_count_rows(s->graph, &s->writes)->range.high <= INT32_MAX;
}

static bool pays_to_sort(const scatter *s) {
  double tests = (double)tx_stage_elements(s->update) * tx_most_points(s->update, ~s->writes.along);
  double wasted = tests - tx_stage_points(s->update),
         cost = tx_nodes_cost(tx_nodes(s->graph, &s->update->body, 1));
  return tx_memory_time(wasted * tx_type_bytes(s->update->body->type)) + tx_compute_time(wasted * cost) >
         SORT_LAUNCHES * tx_launch_time(s->graph);
}

// Whether it is in memory whatever its readers do: a map is if it ends the kernel of a product or the like.
static bool is_stored_anyway(tx_graph *graph, const tx_stage *stage) {
  if (stage->kind == TX_STAGE_PARAMETER)
    return graph->parameters.items[stage->parameter].kind == TX_PARAMETER_STATE;
  if (stage->kind != TX_STAGE_MAP)
    return stage->body != NULL;
  tx_stages inputs = tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs)
    if ((*input)->kind == TX_STAGE_REDUCE && tx_stage_elements(*input) == tx_stage_elements(stage))
      return true;
  return false;
}

static bool may_overwrite_base(tx_graph *graph, const tx_stage *update, const tx_usage *of_base) {
  return !of_base->is_result && of_base->uses.items[of_base->uses.count - 1].reader == update &&
         is_stored_anyway(graph, update->base);
}

// Finding a segment costs more than a copy of the base would, unless a whole vector of elements shares it.
static bool has_vectors(const scatter *s) {
  int last = s->update->rank - 1;
  int64_t unit = s->writes.units[last];
  return tx_most_points(s->update, s->writes.along) >= NARROWEST_ROW && unit % SHORTEST_VECTOR == 0 &&
         tx_is_multiple(s->update->shape[last], SHORTEST_VECTOR);
}

static void find_rows(scatter *s) {
  tx_stage_rewrite(s->graph, s->update, take_check, s);
  s->writes = tx_find_row_writes(s->graph, s->update);
  for (int k = s->update->rank - 1; k >= 0 && tx_most_points(s->update, s->writes.along) < NARROWEST_ROW; k--)
    if (tx_align_runs(s->graph, s->update, &s->writes, k, s->checks))
      s->writes = tx_find_row_writes(s->graph, s->update);
  s->choosing = list_indices(s, ~s->writes.along);
  s->along = list_indices(s, s->writes.along);
}

static void order_scatter(tx_graph *graph, tx_stage *stage, bool may_overwrite, tx_map *sorts) {
  tx_stage update = *stage;
  scatter s = {.graph = graph, .update = &update, .sorts = sorts};
  find_rows(&s);
  if (!can_order(&s))
    return;
  // The guard is in the keys, but only this shows that a branch that is not taken needs no terms.
  update.body = tx_select(graph, is_taken(&s), update.body, tx_zero(graph, update.body->type));
  bool needs_sort = pays_to_sort(&s), is_sparse = tx_stage_points(stage) < (double)tx_stage_elements(stage);
  if (needs_sort && is_sparse && (may_overwrite || !has_vectors(&s)))
    gather_in_place(&s);
  else
    gather_everywhere(&s, needs_sort);
  *stage = update;
}

static bool adds_floats(const tx_stage *stage) {
  return stage->kind == TX_STAGE_UPDATE && stage->combine == TX_COMBINE_SUM && tx_is_float(stage->type) &&
         !stage->length;
}

void tx_order_scatters(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  bool *may_overwrite = TX_NEW_ARRAY(graph->context, bool, graph->stages.count);
  TX_EACH (stage, graph->stages)
    may_overwrite[(*stage)->id] =
        adds_floats(*stage) && may_overwrite_base(graph, *stage, &usage[(*stage)->base->id]);
  tx_map sorts = {0};
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    graph->span = (*stage)->span;
    if (adds_floats(*stage))
      order_scatter(graph, *stage, may_overwrite[(*stage)->id], &sorts);
    tx_put_stage(graph, *stage);
  }
  graph->span = (tx_span){0};
}
