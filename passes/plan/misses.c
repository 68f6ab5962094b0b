// Tells the user where a plan is far slower than the program could be, and what to write instead. Only what
// takes a noticeable time is worth a note.
#include "ir/analysis/rounding.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"

enum {
  LEAST_MICROSECONDS = 100,
  LEAST_EXTENT = 64, // of a product's rows, columns and terms, for the tensor cores to gain much
  LEAST_WASTE = 8,   // times the arithmetic of a better order
};

static void note(tx_context *context, tx_span span, const char *message, const char *hint) {
  if (span.source)
    tx_remark_add(context, tx_describe_at(context, span, "note", message, hint));
}

// ---- Products off the tensor cores

// The indices of the result that only one operand has, for each of the two.
typedef struct {
  unsigned rows, columns;
} product_sides;

static bool find_sides(tx_graph *graph, const tx_stage *sum, product_sides *sides) {
  tx_exprs reads = tx_find_nodes(graph, sum->body, TX_OP_READ);
  unsigned kept = tx_output_indices(sum);
  TX_EACH (a, reads)
    TX_EACH (b, reads) {
      unsigned left = (*a)->indices, right = (*b)->indices;
      *sides = (product_sides){left & ~right & kept, right & ~left & kept};
      if (TX_MIN(tx_most_points(sum, sides->rows), tx_most_points(sum, sides->columns)) >= LEAST_EXTENT &&
          tx_most_points(sum, left & right & ~kept) >= LEAST_EXTENT)
        return true;
    }
  return false;
}

static bool has_both(product_sides sides, tx_expr node) {
  return node->indices & sides.rows && node->indices & sides.columns;
}

// Whether the two sides meet only by being multiplied, so that the sum is one or more matrix products.
static bool is_bilinear(product_sides sides, tx_expr node) {
  if (node->count == 0 || !has_both(sides, node))
    return false;
  tx_expr first = node->operands[0], last = node->operands[node->count - 1];
  switch (node->op) {
  case TX_OP_NEGATE:
  case TX_OP_CONVERT: return is_bilinear(sides, first);
  case TX_OP_ADD:
  case TX_OP_SUBTRACT: return is_bilinear(sides, first) && is_bilinear(sides, last);
  case TX_OP_MULTIPLY:
    return has_both(sides, first) ? is_bilinear(sides, first) && !has_both(sides, last)
                                  : !has_both(sides, last) || is_bilinear(sides, last);
  case TX_OP_SELECT:
    return !has_both(sides, first) && is_bilinear(sides, node->operands[1]) && tx_equals_real(last, 0);
  default: return false;
  }
}

// NULL if no other spelling is known to take the tensor cores.
static const char *remedy_for(tx_graph *graph, const tx_stage *sum) {
  product_sides sides;
  if (!tx_is_plain_sum(sum) || sum->is_derived || !find_sides(graph, sum, &sides) ||
      !is_bilinear(sides, sum->body))
    return NULL;
  if (!tx_is_float(sum->type))
    return "integer operands must both be `i8` or both `u8`; or convert them to `bf16`";
  tx_exprs nodes = tx_nodes(graph, &sum->body, 1);
  TX_EACH (node, nodes) {
    if (((*node)->op == TX_OP_ADD || (*node)->op == TX_OP_SUBTRACT) && has_both(sides, *node))
      return "give each product a sum of its own, as in `sum[k](a * b) - sum[k](c * d)`";
    if ((*node)->op == TX_OP_SELECT && has_both(sides, *node))
      return "put the `where` around one operand, as in `sum[k](where(c, a, 0) * b)`";
  }
  return NULL;
}

static void note_plain_products(tx_context *context, const tx_plan *plan, tx_graph *source) {
  TX_EACH (kernel, plan->kernels)
    TX_EACH (reduction, (*kernel)->reductions) {
      const tx_stage *sum = reduction->stage;
      bool is_slow = (*kernel)->microseconds >= LEAST_MICROSECONDS && !(*kernel)->composite &&
                     !tx_is_one_time(*kernel) && !sum->precision_parts && sum->origin;
      const char *remedy = is_slow ? remedy_for(source, sum->origin) : NULL;
      if (remedy)
        note(context, sum->origin->span, "this large product does not use the tensor cores", remedy);
    }
}

// ---- Products in a costly order

// The indices of `reader` in the subscripts that stand for these of the read stage's.
static unsigned as_read(tx_expr read, unsigned indices) {
  unsigned own = 0;
  for (int k = 0; k < read->count; k++)
    own |= indices >> k & 1 ? read->operands[k]->indices : 0;
  return own;
}

// The terms of `(a @ b) @ v` if it is taken as `a @ (b @ v)`, where `a` is the `late` operand of `inner`.
static double terms_reordered(const tx_stage *inner, int late, const tx_stage *outer, tx_expr read) {
  unsigned a = as_read(read, inner->body->operands[late]->indices),
           b = as_read(read, inner->body->operands[!late]->indices),
           v = outer->body->operands[outer->body->operands[0] == read]->indices;
  if (a & tx_reduced_indices(outer))
    return INFINITY;
  return tx_most_points(inner, tx_reduced_indices(inner)) *
         (tx_most_points(outer, b | v) + tx_most_points(outer, tx_output_indices(outer)));
}

static bool multiplies_two(tx_graph *graph, const tx_stage *stage) {
  return tx_is_plain_sum(stage) && stage->body->op == TX_OP_MULTIPLY && !stage->is_derived &&
         tx_shares_a_factor(graph, stage);
}

static bool is_prepacked(const tx_plan *plan, const tx_stage *origin) {
  TX_EACH (stage, plan->graph->stages)
    if ((*stage)->origin == origin && (*stage)->kind == TX_STAGE_REDUCE && (*stage)->prepacked)
      return true;
  return false;
}

static void note_costly_orders(tx_context *context, const tx_plan *plan, tx_graph *source) {
  const tx_usage *usage = tx_find_uses(source);
  TX_EACH (stage, source->stages) {
    const tx_stage *inner = *stage;
    const tx_usage *own = &usage[inner->id];
    if (own->is_result || own->uses.count != 1 || !multiplies_two(source, inner) ||
        tx_tensor_time(2 * tx_stage_points(inner)) < LEAST_MICROSECONDS)
      continue;
    const tx_stage *outer = own->uses.items->reader;
    tx_expr read = own->uses.items->read;
    if (!multiplies_two(source, outer) ||
        (outer->body->operands[0] == read) == (outer->body->operands[1] == read))
      continue;
    double waste = (tx_stage_points(inner) + tx_stage_points(outer)) /
                   TX_MIN(terms_reordered(inner, 0, outer, read), terms_reordered(inner, 1, outer, read));
    if (waste >= LEAST_WASTE && !is_prepacked(plan, inner))
      note(context, outer->span,
           tx_format(context, "in another order, these two products would take 1/%.0f of the arithmetic",
                     waste),
           "write `a @ (b @ v)` for `(a @ b) @ v`, or put all the factors in one sum, which is reordered");
  }
}

void tx_note_misses(tx_context *context, const tx_plan *plan, const tx_graph *program) {
  if (!tx_tensor_core_of(&plan->variant.target))
    return;
  tx_graph *source = tx_graph_layer(context, program);
  note_plain_products(context, plan, source);
  note_costly_orders(context, plan, source);
  TX_EACH (refusal, plan->graph->refusals)
    if (tx_memory_time(2 * refusal->bytes) >= LEAST_MICROSECONDS)
      note(context, refusal->span, refusal->message,
           "its scores go through memory; docs/attention.md says what one kernel can do");
}
