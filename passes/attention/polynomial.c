// The chain rule leaves a softmax's gradient as exponentials, divisions and masks in any order. Multiplied
// out, each monomial is one exponential, a few factors that vary with the key, and a coefficient that does
// not. The coefficients are computed once for each query, and that of the weights joins their exponent, so
// that every spelling comes to weight * (gradient * scale + delta).
#include "ir/analysis/logic.h"
#include "passes/attention/builder.h"
#include "passes/edit.h"
#include "passes/graph/online_reduction.h"
#include <stdlib.h>

enum {
  MOST_MONOMIALS = 8,
  DEEPEST = 24, // of the sums and products that are taken apart
  // As a power of two, whose rounding error is harmless in an exponent: of a 16-bit weight, and of an f32
  // one.
  LARGEST_SHIFT = 1024,
  LARGEST_SPLIT_SHIFT = 32
};

// where(condition, constant * fixed * varying, 0)
typedef struct {
  tx_expr condition;
  double constant;
  tx_factors fixed, varying;
} monomial;

typedef TX_VECTOR(monomial) polynomial;

typedef struct {
  tx_attention_builder *builder;
  const tx_attention_match *match;
  tx_graph *graph;
  tx_backward_weight weight;
  monomial unit; // the coefficient that the weight includes
} polynomial_builder;

static bool has_gradient(const polynomial_builder *f, tx_expr expr) {
  return f->match->raw_gradient && tx_mentions(f->graph, expr, f->match->raw_gradient);
}

static bool varies(const polynomial_builder *f, tx_expr expr) {
  return tx_mentions(f->graph, expr, f->match->key) || tx_mentions(f->graph, expr, f->match->raw_score) ||
         (f->weight.weight && expr == f->weight.weight) || has_gradient(f, expr);
}

static bool has_factor(tx_factors factors, tx_factor wanted) {
  TX_EACH (factor, factors)
    if (factor->value == wanted.value && factor->op == wanted.op)
      return true;
  return false;
}

static bool has_weight(const polynomial_builder *f, const monomial *term) {
  return has_factor(term->varying, (tx_factor){f->weight.weight, TX_OP_MULTIPLY});
}

// ---- Multiplying out

static int oldest_factor_first(const void *a, const void *b) {
  return ((const tx_factor *)a)->value->id - ((const tx_factor *)b)->value->id;
}

static tx_factors merged(tx_context *context, tx_factors a, tx_factors b) {
  TX_UNSHARE(context, a);
  TX_EACH (factor, b)
    TX_PUSH(context, a, *factor);
  if (a.count > 1)
    qsort(a.items, (size_t)a.count, sizeof *a.items, oldest_factor_first);
  return a;
}

static polynomial of_factor(const polynomial_builder *f, tx_factor factor) {
  monomial term = {tx_boolean(f->graph, true), .constant = 1};
  if (tx_is_constant(factor.value) && isnormal((float)factor.value->value.real))
    term.constant = factor.op == TX_OP_DIVIDE ? 1 / factor.value->value.real : factor.value->value.real;
  else
    TX_PUSH(f->graph->context, *(varies(f, factor.value) ? &term.varying : &term.fixed), factor);
  return (polynomial){tx_duplicate(f->graph->context, &term, 1, sizeof term), 1, 1};
}

static polynomial times(const polynomial_builder *f, polynomial a, polynomial b) {
  tx_context *context = f->graph->context;
  polynomial product = {0};
  TX_EACH (left, a)
    TX_EACH (right, b)
      TX_PUSH(context, product,
              (monomial){tx_all_conjuncts(f->graph, left->condition, right->condition),
                         left->constant * right->constant, merged(context, left->fixed, right->fixed),
                         merged(context, left->varying, right->varying)});
  return product;
}

static polynomial negated(const polynomial_builder *f, polynomial a) {
  return times(f, a, of_factor(f, (tx_factor){tx_real(f->graph, TX_F32, -1), TX_OP_MULTIPLY}));
}

static polynomial multiply_out(const polynomial_builder *f, tx_expr expr, int depth);

static polynomial of_sum(const polynomial_builder *f, tx_expr sum, int depth) {
  polynomial all = multiply_out(f, sum->operands[0], depth), more = multiply_out(f, sum->operands[1], depth);
  more = sum->op == TX_OP_SUBTRACT ? negated(f, more) : more;
  TX_EACH (term, more)
    TX_PUSH(f->graph->context, all, *term);
  return all;
}

static polynomial of_choice(const polynomial_builder *f, tx_expr choice, int depth) {
  bool holds = tx_equals_real(choice->operands[2], 0);
  tx_expr condition = holds ? choice->operands[0] : tx_unary(f->graph, TX_OP_NOT, choice->operands[0]);
  return times(f, multiply_out(f, choice->operands[holds ? 1 : 2], depth),
               (polynomial){&(monomial){condition, .constant = 1}, 1, 1});
}

// A function of the score alone, such as the slope of a soft cap, stays whole.
static polynomial take_apart(const polynomial_builder *f, tx_factor factor, int depth) {
  tx_expr node = factor.value;
  tx_key_reduction power = {.stage = f->match->output->stage};
  if (factor.op != TX_OP_MULTIPLY || depth == DEEPEST || !varies(f, node))
    return of_factor(f, factor);
  if (f->weight.weight && tx_take_power(f->match, factor, &power) && power.score == f->weight.score &&
      power.scale == f->match->output->scale)
    return times(f, of_factor(f, (tx_factor){f->weight.weight, TX_OP_MULTIPLY}),
                 of_factor(f, (tx_factor){tx_power_at_max(f->builder, &power), TX_OP_MULTIPLY}));
  if ((node->op == TX_OP_ADD || node->op == TX_OP_SUBTRACT) &&
      (has_gradient(f, node) || tx_has_statistic(f->match, node)))
    return of_sum(f, node, depth + 1);
  if (node->op == TX_OP_SELECT &&
      (tx_equals_real(node->operands[1], 0) || tx_equals_real(node->operands[2], 0)))
    return of_choice(f, node, depth + 1);
  return of_factor(f, factor);
}

static polynomial multiply_out(const polynomial_builder *f, tx_expr expr, int depth) {
  tx_factors factors = tx_list_signed_factors(f->match, expr);
  polynomial product = of_factor(f, (tx_factor){tx_real(f->graph, TX_F32, 1), TX_OP_MULTIPLY});
  TX_EACH (factor, factors) {
    polynomial part = take_apart(f, *factor, depth);
    product = times(f, product, product.count * part.count > MOST_MONOMIALS ? of_factor(f, *factor) : part);
  }
  return product;
}

// ---- The weight's share

// Unless it is zero or NaN.
static bool is_positive(const polynomial_builder *f, tx_expr expr, int depth) {
  const tx_expr *operands = expr->operands;
  if (depth == DEEPEST)
    return false;
  switch (expr->op) {
  case TX_OP_CONSTANT: return expr->value.real > 0;
  case TX_OP_EXP:
  case TX_OP_EXP2: return true;
  case TX_OP_CONVERT: return tx_is_float(operands[0]->type) && is_positive(f, operands[0], depth + 1);
  case TX_OP_MAX: return is_positive(f, operands[0], depth + 1) || is_positive(f, operands[1], depth + 1);
  case TX_OP_ADD:
  case TX_OP_MULTIPLY:
  case TX_OP_DIVIDE: return is_positive(f, operands[0], depth + 1) && is_positive(f, operands[1], depth + 1);
  case TX_OP_READ:
    return (expr->stage->kind == TX_STAGE_MAP || tx_is_plain_sum(expr->stage)) &&
           is_positive(f, expr->stage->body, depth + 1);
  case TX_OP_SELECT:
    return (tx_equals_real(operands[1], 0) || is_positive(f, operands[1], depth + 1)) &&
           (tx_equals_real(operands[2], 0) || is_positive(f, operands[2], depth + 1));
  default: return false;
  }
}

static tx_expr fixed_conjuncts(const polynomial_builder *f, tx_expr condition) {
  tx_expr fixed = tx_boolean(f->graph, true);
  tx_exprs conjuncts = tx_conjuncts(f->graph, condition);
  TX_EACH (conjunct, conjuncts)
    fixed = varies(f, *conjunct) ? fixed : tx_all_conjuncts(f->graph, fixed, *conjunct);
  return fixed;
}

// A divisor or an exponential that is made of the row's statistics. It is zero only where all weights are.
static bool is_normaliser(const polynomial_builder *f, tx_factor factor) {
  tx_op op = factor.value->op;
  return tx_has_statistic(f->match, factor.value) &&
         (factor.op == TX_OP_DIVIDE || op == TX_OP_EXP || op == TX_OP_EXP2);
}

// A monomial that lacks a factor of the unit is divided by it, so that must not be zero where it is not.
static void fit_unit_to(polynomial_builder *f, const monomial *term) {
  tx_factors kept = {0}, rest = term->fixed;
  TX_EACH (factor, f->unit.fixed)
    if (is_positive(f, factor->value, 0) &&
        (tx_cancel_factor(f->graph, &rest, *factor) || is_normaliser(f, *factor)))
      TX_PUSH(f->graph->context, kept, *factor);
  f->unit.fixed = kept;
  f->unit.condition = tx_common_conjuncts(f->graph, f->unit.condition, term->condition);
}

// As much as can be of the first monomial that has the weight.
static void choose_unit(polynomial_builder *f, const polynomial *polynomials, int count) {
  for (int k = 0; k < count; k++)
    TX_EACH (term, polynomials[k]) {
      if (!has_weight(f, term))
        continue;
      if (!f->unit.condition)
        f->unit = (monomial){fixed_conjuncts(f, term->condition), k == 0 ? fabs(term->constant) : 1,
                             .fixed = term->fixed};
      fit_unit_to(f, term);
    }
}

static tx_expr value_of_fixed(const polynomial_builder *f, const monomial *term) {
  bool is_plain = term->constant == 1 && term->fixed.count > 0;
  return tx_apply_factors(f->graph, is_plain ? NULL : tx_real(f->graph, TX_F32, term->constant), term->fixed);
}

// Where the unit is zero, so is the weight, and the coefficient must not be infinite.
static tx_expr coefficient_of(const polynomial_builder *f, monomial term) {
  tx_graph *graph = f->graph;
  tx_expr condition = fixed_conjuncts(f, term.condition), zero = tx_zero(graph, TX_F32);
  if (has_weight(f, &term)) {
    term.constant /= f->unit.constant;
    TX_EACH (factor, f->unit.fixed)
      if (!tx_cancel_factor(graph, &term.fixed, *factor))
        condition = tx_all_conjuncts(graph, condition, tx_below(graph, zero, value_of_fixed(f, &f->unit)));
    condition = term.fixed.count ? condition : tx_other_conjuncts(graph, condition, f->unit.condition);
  }
  return tx_select(graph, condition, value_of_fixed(f, &term), zero);
}

// ---- Putting together

// As a map over the queries, if it takes any work for each.
static tx_expr tabulated(const polynomial_builder *f, tx_expr value) {
  const tx_stage *scores = f->match->scores;
  tx_expr indices[TX_MAX_DOMAIN];
  if (value->op == TX_OP_READ || !(value->indices & ~f->match->operands[TX_KEYS]->indices))
    return value;
  int rank = tx_pick_indices(scores, value->indices, indices);
  tx_stage *table = tx_placed_like(tx_stage_map(f->graph, TX_F32, indices, rank, value), scores);
  table->must_store = true; // or each tile of keys would compute it again
  return tx_read(f->graph, table, indices);
}

static tx_factors common_factors(const polynomial_builder *f, polynomial terms) {
  tx_factors common = {0};
  TX_EACH (factor, terms.items->varying) {
    bool is_common = !has_factor(common, *factor);
    TX_EACH (term, terms)
      is_common &= has_factor(term->varying, *factor);
    if (is_common)
      TX_PUSH(f->graph->context, common, *factor);
  }
  return common;
}

// Monomials that differ only in their coefficients are one.
typedef struct {
  tx_expr condition, varying, coefficient;
} summand;

typedef TX_VECTOR(summand) summands;

static void add_summand(const polynomial_builder *f, summands *sum, summand next) {
  TX_EACH (other, *sum)
    if (other->condition == next.condition && other->varying == next.varying) {
      other->coefficient = tx_add(f->graph, other->coefficient, next.coefficient);
      return;
    }
  TX_PUSH(f->graph->context, *sum, next);
}

// Those that are only a coefficient come first, so that each of the others takes one FMA.
static tx_expr add_up(const polynomial_builder *f, summands sum, tx_map *tables) {
  tx_graph *graph = f->graph;
  tx_expr total = NULL, zero = tx_zero(graph, TX_F32);
  for (int has_varying = 0; has_varying < 2; has_varying++)
    TX_EACH (term, sum) {
      if ((term->varying != NULL) != has_varying)
        continue;
      tx_expr by = tx_map_get(tables, term->coefficient);
      by = by ? by : tabulated(f, term->coefficient);
      tx_map_put(graph->context, tables, term->coefficient, by);
      tx_expr value = tx_select(graph, term->condition, term->varying ? term->varying : by, zero);
      if (!term->varying || tx_equals_real(by, 1))
        total = total ? tx_add(graph, value, total) : value;
      else
        total =
            total ? tx_apply(graph, TX_OP_FMA, (tx_expr[]){value, by, total}) : tx_multiply(graph, value, by);
    }
  return total;
}

// A coefficient of zero stands for a condition of a softmax's query. One of the whole program, as of an `if`,
// is cheap to test for each pair, and its untaken branch may have NaN for scores. With no softmax, what is
// taken for a query may be another product's masked key, and so NaN too.
static tx_expr tested_conjuncts(const polynomial_builder *f, tx_expr condition) {
  tx_exprs conjuncts = tx_conjuncts(f->graph, condition);
  TX_EACH (conjunct, conjuncts)
    if (f->weight.weight && (*conjunct)->indices && !varies(f, *conjunct))
      condition = tx_other_conjuncts(f->graph, condition, *conjunct);
  return condition;
}

static tx_expr put_together(const polynomial_builder *f, polynomial terms, tx_map *tables) {
  tx_graph *graph = f->graph;
  tx_factors common = common_factors(f, terms);
  tx_expr condition = terms.items->condition;
  TX_EACH (term, terms)
    condition = tx_common_conjuncts(graph, condition, term->condition);
  condition = tested_conjuncts(f, condition);
  summands sum = {0};
  TX_EACH (term, terms) {
    tx_factors own = term->varying;
    TX_EACH (factor, common)
      tx_cancel_factor(graph, &own, *factor);
    tx_expr known = f->weight.weight ? tx_all_conjuncts(graph, condition, fixed_conjuncts(f, term->condition))
                                     : condition;
    add_summand(f, &sum,
                (summand){tx_other_conjuncts(graph, term->condition, known),
                          tx_apply_factors(graph, NULL, own), coefficient_of(f, *term)});
  }
  tx_expr total = add_up(f, sum, tables);
  total = tx_apply_factors(graph, tx_equals_real(total, 1) && common.count ? NULL : total, common);
  return tx_select(graph, condition, total, tx_zero(graph, TX_F32));
}

// One instruction scales and shifts a score, which leaves the shift's rounding error in the exponent. So a
// huge maximum is subtracted first.
static void describe_weight(polynomial_builder *f) {
  tx_graph *graph = f->graph;
  tx_backward_weight *weight = &f->weight;
  weight->scale_log2 = f->match->output->scale * M_LOG2E;
  tx_expr maximum = tx_read(graph, f->builder->attention->row_max, f->builder->before),
          scale = tx_real(graph, TX_F32, weight->scale_log2), zero = tx_zero(graph, TX_F32);
  double largest = f->match->precision_parts > 1 ? LARGEST_SPLIT_SHIFT : LARGEST_SHIFT;
  tx_expr is_small = tx_below(graph, tx_unary(graph, TX_OP_ABS, maximum),
                              tx_real(graph, TX_F32, largest / weight->scale_log2));
  tx_expr center =
              tx_select(graph, is_small, zero, tx_online_center(graph, TX_ONLINE_SOFTMAX, maximum, NULL)),
          shift = tx_add(graph, tx_multiply(graph, tx_subtract(graph, center, maximum), scale),
                         tx_unary(graph, TX_OP_LOG2, value_of_fixed(f, &f->unit)));
  weight->center = tabulated(f, tx_select(graph, f->unit.condition, center, zero));
  weight->shift = tabulated(f, tx_select(graph, f->unit.condition, shift, tx_real(graph, TX_F32, -INFINITY)));
}

tx_backward_weight tx_factorise_terms(tx_attention_builder *builder, tx_exprs terms, tx_expr mask) {
  tx_graph *graph = builder->graph;
  polynomial_builder f = {builder, builder->match, .graph = graph};
  if (builder->match->output->power) {
    f.weight.weight = tx_variable(graph, TX_F32);
    f.weight.score = tx_within_mask(graph, tx_without_checks(graph, builder->match->output->score), mask);
  }
  polynomial *polynomials = TX_NEW_ARRAY(graph->context, polynomial, terms.count);
  for (int k = 0; k < terms.count; k++)
    polynomials[k] = multiply_out(&f, terms.items[k], 0);
  choose_unit(&f, polynomials, terms.count);
  tx_map tables = {0};
  for (int k = 0; k < terms.count; k++)
    terms.items[k] = put_together(&f, polynomials[k], &tables);
  if (!f.unit.condition)
    return (tx_backward_weight){0};
  describe_weight(&f);
  return f.weight;
}
