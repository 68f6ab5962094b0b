// build/tcc-noisy is the command with a reference that rounds at random, wherever the language allows it. Its
// `--device cpu --check` reports the worst of $TX_NOISY_TRIALS such runs, which tells a program that
// amplifies rounding from a wrong kernel. The linker's --wrap puts this between the command and its check.
#include "passes/edit.h"
#include "runtime/check/check.h"
#include <float.h>
#include <stdlib.h>

typedef struct {
  tx_graph *graph;
  int trial, stage;
} shaker;

// A few steps of the type: twice the rounding of a stored value, and the error of a library function.
static double reach_of(tx_dtype type) {
  switch (type) {
  case TX_F64: return 0x1p-50;
  case TX_F32: return 0x1p-21;
  case TX_F16: return 0x1p-10;
  case TX_BF16: return 0x1p-7;
  default: return 0x1p-3;
  }
}

static tx_expr magnitude(tx_graph *graph, tx_expr value) { return tx_unary(graph, TX_OP_ABS, value); }

// The error is a function of the value, as that of rounding is, so a value stays one value to all its
// readers.
static tx_expr shaken(const shaker *shake, tx_expr value, double reach, int salt) {
  tx_graph *graph = shake->graph;
  tx_expr phase = tx_add(graph, tx_multiply(graph, value, tx_real(graph, value->type, 12345.678)),
                         tx_real(graph, value->type, shake->trial * 2.4 + salt * 1.7 * (shake->trial + 1)));
  tx_expr error = tx_multiply(graph, tx_unary(graph, TX_OP_SIN, phase), tx_real(graph, value->type, reach));
  tx_expr moved = tx_add(graph, value, tx_multiply(graph, value, error));
  return tx_select(graph, tx_unary(graph, TX_OP_IS_NAN, moved), value, moved);
}

// Small multiples of 1/256, which arithmetic gives exactly.
static tx_expr is_plain(tx_graph *graph, tx_expr value) {
  tx_expr scaled = tx_multiply(graph, value, tx_real(graph, value->type, 256));
  return tx_and(graph, tx_binary(graph, TX_OP_EQUAL, scaled, tx_unary(graph, TX_OP_FLOOR, scaled)),
                tx_below(graph, magnitude(graph, scaled), tx_real(graph, value->type, 0x1p22)));
}

// The evaluator has the range of f64 for every float.
static tx_expr within_f32(tx_graph *graph, tx_expr value) {
  tx_expr size = magnitude(graph, value);
  tx_expr huge = tx_below(graph, tx_real(graph, TX_F32, FLT_MAX), size);
  tx_expr tiny = tx_below(graph, size, tx_real(graph, TX_F32, FLT_MIN));
  tx_expr factor = tx_select(graph, tiny, tx_zero(graph, TX_F32), tx_real(graph, TX_F32, 1));
  return tx_multiply(graph, value, tx_select(graph, huge, tx_real(graph, TX_F32, INFINITY), factor));
}

static tx_expr computed(const shaker *shake, tx_expr value, bool may_be_exact, int salt) {
  tx_expr moved = shaken(shake, value, reach_of(value->type), salt);
  if (may_be_exact)
    moved = tx_select(shake->graph, is_plain(shake->graph, value), value, moved);
  return value->type == TX_F32 ? within_f32(shake->graph, moved) : moved;
}

// The noise is arithmetic too, and must not be shaken. So a rounding is first marked by an operation that no
// program has, whose second operand is the type, or that negated if the range is kept.
static tx_expr mark_rounding(void *state, tx_graph *graph, const tx_rounding *rounding, tx_expr value) {
  (void)state;
  double type = rounding->type;
  return tx_binary(graph, TX_OP_FAST_DIVIDE, value,
                   tx_real(graph, TX_F32, rounding->keeps_range ? -type : type));
}

// Every other trial has the type's range and steps too.
static tx_expr rounded(const shaker *shake, tx_expr value, double mark) {
  tx_graph *graph = shake->graph;
  tx_dtype type = (tx_dtype)fabs(mark);
  tx_expr moved = shaken(shake, value, reach_of(type), shake->stage);
  return tx_select(graph, tx_binary(graph, TX_OP_EQUAL, value, tx_convert(graph, value, type)), value,
                   shake->trial % 2 || mark < 0 ? moved : tx_convert(graph, moved, type));
}

static tx_expr shake_node(void *state, tx_expr original, tx_expr node) {
  (void)original;
  if (!tx_is_float(node->type) || tx_is_step(node->op))
    return node;
  switch (node->op) {
  case TX_OP_READ:
    return node->stage->body && node->stage->kind != TX_STAGE_MAP
               ? computed(state, node, true, node->stage->id)
               : node;
  case TX_OP_FAST_DIVIDE: return rounded(state, node->operands[0], node->operands[1]->value.real);
  case TX_OP_NEGATE:
  case TX_OP_ABS:
  case TX_OP_MIN:
  case TX_OP_MAX: return node;
  case TX_OP_ADD:
  case TX_OP_SUBTRACT:
  case TX_OP_MULTIPLY:
  case TX_OP_MODULO: return computed(state, node, true, 0);
  case TX_OP_DIVIDE: return computed(state, node, tx_is_constant(node->operands[1]), 0);
  default: return tx_is_table_op(node->op) ? computed(state, node, false, 0) : node;
  }
}

// Whether a factor of the term that may leave the sum is infinite.
static tx_expr has_infinite_factor(tx_graph *graph, const tx_stage *sum, tx_expr term, bool divides) {
  if (!tx_varies_by_term(sum, term))
    return divides ? tx_binary(graph, TX_OP_EQUAL, term, tx_zero(graph, term->type))
                   : tx_unary(graph, TX_OP_IS_INF, term);
  if (term->op != TX_OP_MULTIPLY && term->op != TX_OP_DIVIDE)
    return tx_boolean(graph, false);
  return tx_binary(graph, TX_OP_OR, has_infinite_factor(graph, sum, term->operands[0], divides),
                   has_infinite_factor(graph, sum, term->operands[1], divides != (term->op == TX_OP_DIVIDE)));
}

// Such a sum is infinite where terms of both signs would make it NaN.
static tx_expr with_factors_moved(tx_graph *graph, const tx_stage *sum) {
  return tx_select(graph, has_infinite_factor(graph, sum, sum->body, false),
                   tx_real(graph, sum->body->type, INFINITY), sum->body);
}

// `masked` says it for each earlier stage.
static bool depends_on_a_mask(tx_graph *graph, const bool *masked, tx_expr value) {
  tx_exprs nodes = tx_nodes(graph, &value, 1);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_SELECT || ((*node)->op == TX_OP_READ && masked[(*node)->stage->id]))
      return true;
  return false;
}

// A term whose weight a `where` made zero may be skipped, and then its other factor's NaN is not seen.
static tx_expr with_terms_skipped(tx_graph *graph, const bool *masked, tx_expr term) {
  tx_expr kept = term, zero = tx_zero(graph, term->type);
  for (int side = 0; term->op == TX_OP_MULTIPLY && side < 2; side++)
    if (depends_on_a_mask(graph, masked, term->operands[side]))
      kept = tx_select(graph, tx_binary(graph, TX_OP_EQUAL, term->operands[side], zero), zero, kept);
  return kept;
}

static bool is_8_bit_float(tx_expr factor) {
  return factor->op == TX_OP_READ && tx_is_float(factor->stage->type) && tx_type_bytes(factor->stage->type) == 1;
}

// The tensor cores of sm_90 keep about 12 bits of a sum of such terms.
static bool is_summed_coarsely(tx_expr term) {
  return term->op == TX_OP_MULTIPLY && is_8_bit_float(term->operands[0]) && is_8_bit_float(term->operands[1]);
}

static tx_expr coarsely_added(const shaker *shake, tx_expr term) {
  return tx_select(shake->graph, is_plain(shake->graph, term), term, shaken(shake, term, 0x1p-12, 0));
}

static const tx_graph *shaken_graph(tx_context *context, const tx_graph *plain, int trial) {
  shaker shake = {tx_graph_clone(context, plain, NULL), trial, 0};
  tx_apply_roundings(shake.graph, mark_rounding, NULL);
  bool *masked = TX_NEW_ARRAY(context, bool, shake.graph->stages.count);
  TX_EACH (item, shake.graph->stages) {
    tx_stage *stage = *item;
    if (!stage->body)
      continue;
    bool adds = stage->kind != TX_STAGE_MAP && stage->combine == TX_COMBINE_SUM && tx_is_float(stage->type);
    bool is_coarse = adds && is_summed_coarsely(stage->body);
    masked[stage->id] = depends_on_a_mask(shake.graph, masked, stage->body);
    if (adds && stage->kind == TX_STAGE_REDUCE && trial % 2)
      stage->body = with_factors_moved(shake.graph, stage);
    else if (adds && stage->kind == TX_STAGE_REDUCE && trial > 0)
      stage->body = with_terms_skipped(shake.graph, masked, stage->body);
    shake.stage = stage->id;
    tx_stage_rewrite(shake.graph, stage, shake_node, &shake);
    if (adds)
      stage->body = is_coarse ? coarsely_added(&shake, stage->body) : computed(&shake, stage->body, true, 0);
  }
  return shake.graph;
}

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's names
const tx_comparison *__real_tx_check_results(tx_context *context, const tx_reference *reference,
                                             const tx_tensor *results);

const tx_comparison *__wrap_tx_check_results(tx_context *context, const tx_reference *reference,
                                             const tx_tensor *results) {
  int count = reference->graph->results.count;
  tx_comparison *worst = TX_NEW_ARRAY(context, tx_comparison, count);
  const char *trials = getenv("TX_NOISY_TRIALS");
  for (int trial = 0; trial < (trials ? strtol(trials, NULL, 10) : 1); trial++) {
    tx_reference noisy = *reference;
    noisy.finds_spoilers = false;
    noisy.graph = shaken_graph(context, reference->graph, trial);
    const tx_comparison *found = __real_tx_check_results(context, &noisy, results);
    for (int k = 0; k < count; k++) {
      size_t near_ties = worst[k].near_ties + found[k].near_ties;
      if (found[k].error >= worst[k].error)
        worst[k] = found[k];
      worst[k].near_ties = near_ties;
    }
  }
  return worst;
}
// NOLINTEND(bugprone-reserved-identifier)
