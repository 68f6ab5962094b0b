// A transposed convolution computes whole periods of its phases, and a map leaves out the outputs that are
// too many. That map becomes an update over all of them, which the convolution's own kernel can then make:
//
//   y[i < 2 * n - 1] = f(sum[i // 2, i % 2])  =>  y[2 * q + p] := f(sum[q < n, p < 2])
#include "passes/edit.h"
#include "passes/passes.h"

typedef struct {
  tx_stage *sum;
  tx_expr target[TX_MAX_RANK], body;
} crop;

static const tx_use *only_use(const tx_usage *usage) {
  return usage->uses.count == 1 && !usage->is_result && usage->uses.items->read ? usage->uses.items : NULL;
}

static bool is_plain_map(const tx_stage *stage, const tx_usage *usage) {
  return stage->kind == TX_STAGE_MAP && !stage->owner && !stage->prepacked && !stage->pitch &&
         !usage[stage->id].replaces && !(stage->body->contents & TX_HAS_CHECK);
}

// Each of the map's indices must run through some of the sum's, in their order.
static bool invert(tx_graph *graph, const tx_stage *map, tx_expr read, crop *found) {
  const tx_stage *sum = read->stage;
  int first = 0;
  for (int k = 0; k < map->rank; k++) {
    tx_expr shift = NULL;
    int count = 0;
    while (!(shift && tx_is_constant(shift))) {
      if (first + ++count > sum->rank)
        return false;
      shift = tx_subtract(graph, tx_flatten(graph, read->operands + first, sum->shape + first, count),
                          map->domain[k]);
    }
    found->target[k] = tx_subtract(graph, tx_position(graph, sum->domain + first, count), shift);
    first += count;
  }
  return first == sum->rank && tx_equals(tx_stage_has(graph, sum, read->operands), 1);
}

// The use through which the sum's values go on. It is beyond a map that only renames them, if it can be.
static tx_use last_use(tx_graph *graph, const tx_usage *usage, tx_use use) {
  const tx_stage *map = use.reader;
  const tx_use *next = only_use(&usage[map->id]);
  if (map->body != use.read || map->type != use.read->stage->type || !next ||
      !is_plain_map(next->reader, usage) || next->reader->rank != map->rank ||
      next->read != tx_read(graph, use.reader, next->reader->domain) ||
      !tx_are_same(next->reader->shape, map->shape, map->rank))
    return use;
  return *next;
}

static void find_crop(tx_graph *graph, const tx_usage *usage, tx_stage *sum, tx_map *crops) {
  const tx_use *first = only_use(&usage[sum->id]);
  crop found = {.sum = sum};
  if (!first || !is_plain_map(first->reader, usage) || !invert(graph, first->reader, first->read, &found) ||
      tx_stage_elements(sum) <= tx_stage_elements(first->reader))
    return;
  tx_use use = last_use(graph, usage, *first);
  tx_expr value = tx_variable(graph, use.read->type), own = tx_read(graph, sum, sum->domain);
  found.body = tx_substitute(graph, use.reader->body, &use.read, &value, 1);
  found.body = tx_substitute(graph, found.body, use.reader->domain, found.target, use.reader->rank);
  found.body = tx_substitute(graph, found.body, &value, &own, 1);
  tx_map_put(graph->context, crops, use.reader, tx_duplicate(graph->context, &found, 1, sizeof found));
}

void tx_store_crops(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  tx_map crops = {0};
  TX_EACH (stage, graph->stages)
    if ((*stage)->is_direct)
      find_crop(graph, usage, *stage, &crops);
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    const crop *found = tx_map_get(&crops, *stage);
    if (found)
      tx_become_part(graph, *stage, tx_blank_like(graph, *stage), found->sum->domain, found->sum->rank,
                     found->target, found->body);
    tx_put_stage(graph, *stage);
  }
}
