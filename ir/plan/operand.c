#include "ir/plan/operand.h"
#include "ir/walk.h"

static const double PART_SCALE = 1.0 / 256;

tx_expr tx_join_parts(tx_graph *graph, const tx_expr *reads, int count) {
  if (count == 1)
    return reads[0];
  return tx_apply(
      graph, TX_OP_FMA,
      (tx_expr[]){tx_join_parts(graph, reads + 1, count - 1), tx_real(graph, TX_F32, PART_SCALE), reads[0]});
}

tx_expr tx_first_part(tx_expr value) {
  return value->op == TX_OP_FMA && tx_equals_real(value->operands[1], PART_SCALE) ? value->operands[2]
                                                                                  : value;
}

// Leaves out the reads within subscripts.
static tx_exprs find_outer_reads(tx_graph *graph, tx_expr value) {
  tx_exprs all = tx_find_nodes(graph, value, TX_OP_READ), outer = {0};
  TX_EACH (read, all) {
    bool is_within = false;
    TX_EACH (other, all)
      is_within |= other != read && tx_mentions(graph, *other, *read);
    if (!is_within)
      TX_PUSH(graph->context, outer, *read);
  }
  return outer;
}

tx_expr tx_find_tile_read(tx_graph *graph, tx_expr value) {
  tx_exprs reads = find_outer_reads(graph, value);
  tx_expr largest = NULL;
  TX_EACH (read, reads)
    if (!largest || tx_stage_elements((*read)->stage) > tx_stage_elements(largest->stage))
      largest = *read;
  return largest;
}

tx_conversion tx_plain_conversion(tx_graph *graph, tx_dtype type) {
  tx_expr element = tx_variable(graph, tx_compute_type(type));
  return (tx_conversion){element, .element = element};
}

bool tx_are_same_conversions(tx_graph *graph, const tx_conversion *a, const tx_conversion *b) {
  if (!a->value || !b->value || !a->decoded != !b->decoded)
    return a->value == b->value;
  tx_expr value = tx_substitute(graph, b->value, &b->element, &a->element, 1);
  if (!a->decoded)
    return a->value == value;
  return tx_are_stored_alike(a->decoded, b->decoded) &&
         a->value == tx_substitute(graph, value, b->decoded->variables, a->decoded->variables,
                                   a->decoded->decoding->coefficients);
}

// Parts were made in their order.
static void add_part(tx_product_operand *side, tx_expr read) {
  int at = side->parts++;
  for (; at > 0 && side->reads[at - 1]->stage->id > read->stage->id; at--)
    side->reads[at] = side->reads[at - 1];
  side->reads[at] = read;
}

// The term is a sum of products of parts. Those of one operand have the same subscripts.
static bool sort_parts(tx_graph *graph, const tx_stage *product, tx_product_operand sides[2]) {
  tx_exprs all = find_outer_reads(graph, product->scales_blocks ? product->body->operands[0] : product->body);
  TX_EACH (read, all) {
    tx_product_operand *side =
        &sides[(*read)->count != all.items[0]->count ||
               !tx_are_same((*read)->operands, all.items[0]->operands, (*read)->count)];
    if (side->parts == product->precision_parts)
      return false;
    add_part(side, *read);
  }
  return sides[0].parts == product->precision_parts && sides[1].parts == product->precision_parts;
}

// Whether a factor is the joined parts that the tensor cores take.
static bool take_parts(const tx_stage *product, tx_expr factor, tx_product_operand *side) {
  for (side->parts = 0; side->parts < product->precision_parts; factor = factor->operands[0]) {
    tx_expr read = side->reads[side->parts++] = tx_first_part(factor);
    if (read->op != TX_OP_READ || read->stage->type != product->operand_type ||
        (read == factor) != (side->parts == product->precision_parts))
      return false;
    if (read == factor)
      break;
  }
  return true;
}

static bool take_factor(tx_graph *graph, const tx_stage *product, tx_expr factor, tx_product_operand *side) {
  if (take_parts(product, factor, side))
    return true;
  const tx_decoded *decoded = tx_as_decoded(graph, product, factor);
  if (decoded) {
    *side = (tx_product_operand){{decoded->read}, 1, {decoded->value, decoded->level, decoded}};
    return true;
  }
  tx_expr read = product->decoding ? NULL : tx_find_tile_read(graph, factor);
  if (!read)
    return false;
  if (factor->op == TX_OP_CONVERT && factor->target == product->operand_type &&
      factor->operands[0]->type == TX_F32)
    factor = factor->operands[0];
  tx_expr element = tx_variable(graph, read->type);
  *side =
      (tx_product_operand){{read}, 1, {tx_substitute(graph, factor, &read, &element, 1), .element = element}};
  return true;
}

bool tx_find_product_operands(tx_graph *graph, const tx_stage *product, tx_product_operand sides[2]) {
  sides[0] = sides[1] = (tx_product_operand){0};
  if (!product->converts_operands)
    return product->precision_parts > 0 && sort_parts(graph, product, sides);
  tx_expr term = tx_guarded_term(product);
  return term->op == TX_OP_MULTIPLY && take_factor(graph, product, term->operands[0], &sides[0]) &&
         take_factor(graph, product, term->operands[1], &sides[1]);
}
