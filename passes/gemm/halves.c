// A product whose two halves meet element by element, as those of a gated unit with one matrix do, becomes
// two products. They share their rows' operand, so they lie side by side in a tile, and what joins them is
// its epilogue. A map between the product and its readers, such as a bias, is halved too.
#include "ir/affine.h"
#include "ir/plan/product.h"
#include "passes/edit.h"
#include "passes/passes.h"

typedef struct {
  tx_graph *graph;
  const tx_usage *usage;
  tx_map halves; // by stage, an array of two
} halver;

// Of its last dimension; 0 if that makes no two aligned halves.
static int64_t half_length(const tx_stage *stage) {
  tx_expr length = stage->rank >= 2 ? stage->shape[stage->rank - 1] : NULL;
  return length && tx_is_constant(length) && length->value.integer % (2 * TX_VECTOR_BYTES) == 0
             ? length->value.integer / 2
             : 0;
}

// The half that a read stays in, or -1.
static int side_of(tx_expr read) {
  tx_interval range = read->operands[read->count - 1]->range;
  int64_t half = half_length(read->stage);
  return range.high < half ? 0 : range.low >= half ? 1 : -1;
}

static bool are_partners(tx_graph *graph, const tx_use *a, const tx_use *b) {
  const tx_stage *stage = a->read->stage;
  return a->reader == b->reader && a->reader->kind == TX_STAGE_MAP &&
         tx_equals(tx_subtract(graph, tx_stored_offset(graph, stage, b->read->operands),
                               tx_stored_offset(graph, stage, a->read->operands)),
                   half_length(stage));
}

static bool is_read_in_halves(tx_graph *graph, const tx_usage *usage) {
  TX_EACH (use, usage->uses)
    if (tx_needs_memory(use) || use->reader->owner || side_of(use->read) < 0)
      return false;
  TX_EACH (use, usage->uses)
    TX_EACH (other, usage->uses)
      if (are_partners(graph, use, other))
        return !usage->is_result;
  return false;
}

static tx_stage *half_of(tx_graph *graph, const tx_stage *stage, int side) {
  int last = stage->rank - 1;
  tx_stage *half = tx_duplicate(graph->context, stage, 1, sizeof *stage);
  tx_expr *shape = tx_duplicate(graph->context, stage->shape, (size_t)stage->rank, sizeof *shape),
          *domain = tx_duplicate(graph->context, stage->domain, (size_t)stage->depth, sizeof *domain);
  shape[last] = tx_integer(graph, half_length(stage));
  domain[last] = tx_index(graph, last, shape[last]);
  tx_expr place = tx_plus(graph, domain[last], side * half_length(stage));
  half->body = tx_substitute(graph, stage->body, &stage->domain[last], &place, 1);
  half->shape = shape;
  half->domain = domain;
  return half;
}

static tx_stage **make_halves(tx_graph *graph, const tx_stage *stage) {
  return tx_duplicate(graph->context, (tx_stage *[]){half_of(graph, stage, 0), half_of(graph, stage, 1)}, 2,
                      sizeof(tx_stage *));
}

// The map that is a product's only reader, and reads it element for element, though its rows may have other
// indices; or else the product.
static tx_stage *last_whole_stage(const halver *halver, tx_stage *product) {
  tx_graph *graph = halver->graph;
  const tx_usage *usage = &halver->usage[product->id];
  tx_stage *map = usage->uses.count == 1 && !usage->is_result ? usage->uses.items->reader : NULL;
  if (!map || map->kind != TX_STAGE_MAP || map->pitch || half_length(map) != half_length(product))
    return product;
  tx_expr read = usage->uses.items->read;
  return read->operands[read->count - 1] == map->domain[map->rank - 1] &&
                 tx_flatten(graph, read->operands, product->shape, product->rank) ==
                     tx_position(graph, map->domain, map->rank)
             ? map
             : product;
}

static void consider(halver *halver, tx_stage *product) {
  tx_graph *graph = halver->graph;
  if (product->precision_parts != 1 || product->owner || product->prepacked || product->pitch ||
      !half_length(product))
    return;
  tx_stage *last = last_whole_stage(halver, product);
  if (!is_read_in_halves(graph, &halver->usage[last->id]))
    return;
  tx_stage **halves = make_halves(graph, product);
  tx_product_form form;
  if (!tx_form_of_product(graph, halves[0], &form) || !tx_form_of_product(graph, halves[1], &form))
    return;
  tx_map_put(graph->context, &halver->halves, product, halves);
  if (last != product)
    tx_map_put(graph->context, &halver->halves, last, make_halves(graph, last));
}

static tx_expr read_half(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const halver *halver = state;
  tx_stage *const *halves = node->op == TX_OP_READ ? tx_map_get(&halver->halves, node->stage) : NULL;
  if (!halves)
    return node;
  int side = side_of(node), last = node->count - 1;
  tx_expr *subscripts =
      tx_duplicate(halver->graph->context, node->operands, (size_t)node->count, sizeof(tx_expr));
  subscripts[last] = tx_plus(halver->graph, subscripts[last], -side * half_length(node->stage));
  return tx_read(halver->graph, halves[side], subscripts);
}

static void put_reading_halves(halver *halver, tx_stage *stage) {
  if (!tx_is_composite(stage))
    tx_stage_rewrite(halver->graph, stage, read_half, halver);
  tx_put_stage(halver->graph, stage);
}

void tx_halve_products(tx_graph *graph) {
  halver halver = {.graph = graph, .usage = tx_find_uses(graph)};
  TX_EACH (stage, graph->stages)
    consider(&halver, *stage);
  tx_stages stages = halver.halves.count > 0 ? tx_take_stages(graph) : (tx_stages){0};
  TX_EACH (stage, stages) {
    tx_stage *const *halves = tx_map_get(&halver.halves, *stage);
    for (int side = 0; side < (halves ? 2 : 1); side++)
      put_reading_halves(&halver, halves ? halves[side] : *stage);
  }
}
