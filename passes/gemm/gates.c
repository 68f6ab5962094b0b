// A product whose equal slices meet element by element, as the halves of a gated unit with one matrix do, or
// the gates of a recurrent cell, becomes a product for each slice. They share their rows' operand, so they
// lie side by side in a tile, and what joins them is its epilogue. A map between the product and its readers,
// such as a bias, is sliced too.
#include "ir/affine.h"
#include "ir/plan/product.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include "passes/schedule/matmul/matmul.h"

typedef struct {
  tx_graph *graph;
  const tx_target *target;
  const tx_usage *usage;
  tx_map slices; // by stage, a tx_stages
} product_slicer;

// Of its last dimension; 0 if that does not make so many aligned slices.
static int64_t slice_length(const tx_stage *stage, int count) {
  tx_expr length = stage->rank >= 2 ? stage->shape[stage->rank - 1] : NULL;
  return length && tx_is_constant(length) && length->value.integer % ((int64_t)count * TX_VECTOR_BYTES) == 0
             ? length->value.integer / count
             : 0;
}

// The slice that a read stays in, or -1. The outer ones take what lies beyond the tensor.
static int slice_of(tx_expr read, int count) {
  tx_interval range = read->operands[read->count - 1]->range;
  int64_t length = read->stage->shape[read->count - 1]->value.integer / count,
          first = TX_MIN(TX_MAX(range.low, 0) / length, count - 1);
  return first == count - 1 || range.high < (first + 1) * length ? (int)first : -1;
}

// In one map, which runs as often as the product does.
static bool are_partners(tx_graph *graph, const tx_use *a, const tx_use *b, int count) {
  const tx_stage *stage = a->read->stage;
  return a->reader == b->reader && a->reader->kind == TX_STAGE_MAP && a->reader->runs_in == stage->runs_in &&
         tx_equals(tx_subtract(graph, tx_stored_offset(graph, stage, b->read->operands),
                               tx_stored_offset(graph, stage, a->read->operands)),
                   slice_length(stage, count));
}

static bool is_read_in_slices(tx_graph *graph, const tx_usage *usage, int count) {
  TX_EACH (use, usage->uses)
    if (tx_needs_memory(use) || use->reader->owner || slice_of(use->read, count) < 0)
      return false;
  TX_EACH (use, usage->uses)
    TX_EACH (other, usage->uses)
      if (are_partners(graph, use, other, count))
        return !usage->is_result;
  return false;
}

static tx_stage *make_slice(tx_graph *graph, const tx_stage *stage, int number, int64_t length) {
  int last = stage->rank - 1;
  tx_stage *slice = tx_duplicate(graph->context, stage, 1, sizeof *stage);
  tx_expr *shape = tx_duplicate(graph->context, stage->shape, (size_t)stage->rank, sizeof *shape),
          *domain = tx_duplicate(graph->context, stage->domain, (size_t)stage->depth, sizeof *domain);
  shape[last] = tx_integer(graph, length);
  domain[last] = tx_index(graph, last, shape[last]);
  tx_expr place = tx_plus(graph, domain[last], number * length);
  slice->body = tx_substitute(graph, stage->body, &stage->domain[last], &place, 1);
  slice->shape = shape;
  slice->domain = domain;
  return slice;
}

static tx_stages *make_slices(tx_graph *graph, const tx_stage *stage, int count) {
  tx_stages *slices = TX_NEW(graph->context, tx_stages);
  for (int k = 0; k < count; k++)
    TX_PUSH(graph->context, *slices, make_slice(graph, stage, k, slice_length(stage, count)));
  return slices;
}

// The map that is a product's only reader, and reads it element for element, though its rows may have other
// indices; or else the product.
static tx_stage *last_whole_stage(const product_slicer *slicer, tx_stage *product) {
  tx_graph *graph = slicer->graph;
  const tx_usage *usage = &slicer->usage[product->id];
  tx_stage *map = usage->uses.count == 1 && !usage->is_result ? usage->uses.items->reader : NULL;
  if (!map || map->kind != TX_STAGE_MAP || map->pitch || map->rank < 2 ||
      map->shape[map->rank - 1] != product->shape[product->rank - 1])
    return product;
  tx_expr read = usage->uses.items->read;
  return read->operands[read->count - 1] == map->domain[map->rank - 1] &&
                 tx_flatten(graph, read->operands, product->shape, product->rank) ==
                     tx_position(graph, map->domain, map->rank)
             ? map
             : product;
}

static bool try_slices(product_slicer *slicer, tx_stage *product, int count) {
  tx_graph *graph = slicer->graph;
  tx_stage *last = slice_length(product, count) ? last_whole_stage(slicer, product) : NULL;
  if (!last || !is_read_in_slices(graph, &slicer->usage[last->id], count))
    return false;
  tx_stages *slices = make_slices(graph, product, count);
  tx_product_form form;
  TX_EACH (slice, *slices)
    if (!tx_form_of_product(graph, *slice, &form) || count > tx_most_siblings(slicer->target, &form))
      return false;
  tx_map_put(graph->context, &slicer->slices, product, slices);
  if (last != product)
    tx_map_put(graph->context, &slicer->slices, last, make_slices(graph, last, count));
  return true;
}

static void consider(product_slicer *slicer, tx_stage *product) {
  if (product->precision_parts != 1 || product->owner || product->prepacked || product->pitch)
    return;
  for (int count = TX_MOST_SIBLINGS; count >= 2 && !try_slices(slicer, product, count);)
    count--;
}

static tx_expr read_slice(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const product_slicer *slicer = state;
  const tx_stages *slices = node->op == TX_OP_READ ? tx_map_get(&slicer->slices, node->stage) : NULL;
  if (!slices)
    return node;
  int number = slice_of(node, slices->count), last = node->count - 1;
  tx_expr *subscripts =
      tx_duplicate(slicer->graph->context, node->operands, (size_t)node->count, sizeof(tx_expr));
  subscripts[last] =
      tx_plus(slicer->graph, subscripts[last], -number * slice_length(node->stage, slices->count));
  return tx_read(slicer->graph, slices->items[number], subscripts);
}

static void put_reading_slices(product_slicer *slicer, tx_stage *stage) {
  if (!tx_is_composite(stage))
    tx_stage_rewrite(slicer->graph, stage, read_slice, slicer);
  tx_put_stage(slicer->graph, stage);
}

void tx_slice_products(tx_graph *graph, const tx_variant *variant) {
  product_slicer slicer = {graph, &variant->target, .usage = tx_find_uses(graph)};
  TX_EACH (stage, graph->stages)
    consider(&slicer, *stage);
  tx_stages stages = slicer.slices.count > 0 ? tx_take_stages(graph) : (tx_stages){0};
  TX_EACH (stage, stages) {
    const tx_stages *slices = tx_map_get(&slicer.slices, *stage);
    for (int k = 0; k < (slices ? slices->count : 1); k++)
      put_reading_slices(&slicer, slices ? slices->items[k] : *stage);
  }
}
