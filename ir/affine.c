// Sums and multiples may wrap, since their rules hold modulo 2^64. The rules for division and comparison do
// not, so they apply only where the intervals are far from wrapping.
#include "ir/affine.h"
#include "ir/walk.h"
#include <stdlib.h>

// Sums longer than this stay as they are written, which keeps building one linear.
enum { LONGEST_SUM = TX_MAX_TERMS / 2 };

static bool is_tame(tx_interval range) { return range.low > INT64_MIN / 8 && range.high < INT64_MAX / 8; }

// A check must stay, even around a number.
static bool is_known(tx_expr node) {
  return node->range.low == node->range.high && !(node->contents & TX_HAS_CHECK);
}

static uint64_t magnitude(int64_t value) { return value < 0 ? -(uint64_t)value : (uint64_t)value; }

int64_t tx_common_divisor(int64_t a, int64_t b) {
  uint64_t x = magnitude(a), y = magnitude(b);
  while (y) {
    uint64_t rest = x % y;
    x = y;
    y = rest;
  }
  return x > INT64_MAX ? 1 : (int64_t)x;
}

static int64_t factor_of(const tx_affine *sum, tx_expr atom) {
  for (int k = 0; k < sum->count; k++)
    if (sum->terms[k].atom == atom)
      return sum->terms[k].factor;
  return 0;
}

// Terms are kept with the largest factor first, as offsets are written.
static bool precedes(tx_term a, tx_term b) {
  return magnitude(a.factor) != magnitude(b.factor) ? magnitude(a.factor) > magnitude(b.factor)
                                                    : a.atom->id < b.atom->id;
}

static void add_term(tx_affine *sum, tx_expr atom, int64_t factor) {
  tx_term term = {atom, tx_wrapping_add(factor, factor_of(sum, atom))};
  int kept = 0;
  for (int k = 0; k < sum->count; k++)
    if (sum->terms[k].atom != atom)
      sum->terms[kept++] = sum->terms[k];
  sum->count = kept;
  if (term.factor == 0)
    return;
  int at = sum->count++;
  for (; at > 0 && precedes(term, sum->terms[at - 1]); at--)
    sum->terms[at] = sum->terms[at - 1];
  sum->terms[at] = term;
}

static void add_scaled(tx_affine *sum, const tx_affine *other, int64_t scale) {
  for (int k = 0; k < other->count; k++)
    add_term(sum, other->terms[k].atom, tx_wrapping_multiply(other->terms[k].factor, scale));
  sum->constant = tx_wrapping_add(sum->constant, tx_wrapping_multiply(other->constant, scale));
}

static void add_leaf(tx_affine *sum, tx_expr leaf) {
  if (is_known(leaf))
    sum->constant = tx_wrapping_add(sum->constant, leaf->range.low);
  else if (leaf->op == TX_OP_MULTIPLY && tx_is_constant(leaf->operands[1]))
    add_term(sum, leaf->operands[0], leaf->operands[1]->value.integer);
  else
    add_term(sum, leaf, 1);
}

// Clearing or copying all the room for terms would take a tenth of a model's planning.
static void read_sum(tx_affine *sum, tx_expr expr) {
  sum->count = 0;
  sum->constant = 0;
  tx_expr rest = expr;
  for (int length = 1; rest->op == TX_OP_ADD; rest = rest->operands[0], length++) {
    if (length == LONGEST_SUM) {
      *sum = (tx_affine){.count = 1, .terms = {{expr, 1}}};
      return;
    }
    add_leaf(sum, rest->operands[1]);
  }
  add_leaf(sum, rest);
}

tx_affine tx_affine_of(tx_expr expr) {
  tx_affine sum;
  read_sum(&sum, expr);
  return sum;
}

tx_expr tx_affine_expr(tx_graph *graph, const tx_affine *sum) {
  tx_expr result = NULL;
  for (int k = 0; k < sum->count; k++) {
    tx_term term = sum->terms[k];
    tx_expr multiple = term.factor == 1
                           ? term.atom
                           : tx_verbatim(graph, TX_OP_MULTIPLY, term.atom, tx_integer(graph, term.factor));
    result = result ? tx_verbatim(graph, TX_OP_ADD, result, multiple) : multiple;
  }
  if (!result)
    return tx_integer(graph, sum->constant);
  return sum->constant ? tx_verbatim(graph, TX_OP_ADD, result, tx_integer(graph, sum->constant)) : result;
}

static bool by_constant(tx_expr atom, tx_op op) {
  return atom->op == op && tx_is_constant(atom->operands[1]) && atom->operands[1]->value.integer > 0 &&
         is_tame(atom->operands[0]->range);
}

static bool holds_multiple(const tx_affine *sum, const tx_affine *part, int64_t scale) {
  for (int k = 0; k < part->count; k++)
    if (factor_of(sum, part->terms[k].atom) != tx_wrapping_multiply(part->terms[k].factor, scale))
      return false;
  return part->count > 0;
}

// Whether an atom is x % (c * d) // c, given x % c.
static bool is_digit_above(tx_graph *graph, tx_expr atom, tx_expr low) {
  return atom->op == TX_OP_FLOOR_DIVIDE && atom->operands[1] == low->operands[1] &&
         by_constant(atom->operands[0], TX_OP_MODULO) &&
         tx_binary(graph, TX_OP_MODULO, atom->operands[0], low->operands[1]) == low;
}

// c * (x // c) + x % c => x, and c * (x // c % d) + x % c => x % (c * d), as with x % (c * d) // c
static bool rejoin(tx_graph *graph, tx_affine *sum, tx_term low) {
  tx_expr x = low.atom->operands[0], c = low.atom->operands[1];
  tx_expr quotient = tx_binary(graph, TX_OP_FLOOR_DIVIDE, x, c), high = quotient, whole = x;
  int64_t scale = tx_wrapping_multiply(low.factor, c->value.integer), period;
  for (int k = 0; k < sum->count; k++) {
    tx_expr atom = sum->terms[k].atom;
    if (sum->terms[k].factor == scale && by_constant(atom, TX_OP_MODULO) && atom->operands[0] == quotient &&
        !__builtin_mul_overflow(c->value.integer, atom->operands[1]->value.integer, &period)) {
      high = atom;
      whole = tx_binary(graph, TX_OP_MODULO, x, tx_integer(graph, period));
    } else if (sum->terms[k].factor == scale && is_digit_above(graph, atom, low.atom)) {
      high = atom;
      whole = atom->operands[0];
    }
  }
  tx_affine removed = tx_affine_of(high), added = tx_affine_of(whole);
  if (!holds_multiple(sum, &removed, scale) || sum->count + added.count > TX_MAX_TERMS)
    return false;
  add_term(sum, low.atom, tx_wrapping_subtract(0, low.factor));
  add_scaled(sum, &removed, tx_wrapping_subtract(0, scale));
  add_scaled(sum, &added, low.factor);
  return true;
}

// n * (x // n) + x % n => x, for a bounded size that is not 0
static bool rejoin_by_size(tx_graph *graph, tx_affine *sum, tx_term low) {
  tx_expr x = low.atom->operands[0], size = low.atom->operands[1];
  if (size->op != TX_OP_SIZE || size->range.low < 1)
    return false;
  tx_expr high = tx_multiply(graph, tx_binary(graph, TX_OP_FLOOR_DIVIDE, x, size), size);
  tx_affine added = tx_affine_of(x);
  if (factor_of(sum, high) != low.factor || sum->count + added.count > TX_MAX_TERMS)
    return false;
  add_term(sum, low.atom, tx_wrapping_subtract(0, low.factor));
  add_term(sum, high, tx_wrapping_subtract(0, low.factor));
  add_scaled(sum, &added, low.factor);
  return true;
}

static tx_expr add(tx_graph *graph, tx_expr a, tx_expr b, int64_t scale) {
  tx_affine sum, other;
  read_sum(&sum, a);
  read_sum(&other, b);
  add_scaled(&sum, &other, scale);
  for (int k = 0; k < sum.count && sum.count > 1; k++)
    if (by_constant(sum.terms[k].atom, TX_OP_MODULO)
            ? rejoin(graph, &sum, sum.terms[k])
            : sum.terms[k].atom->op == TX_OP_MODULO && rejoin_by_size(graph, &sum, sum.terms[k]))
      k = -1;
  return tx_affine_expr(graph, &sum);
}

int64_t tx_known_divisor(tx_expr expr) {
  tx_affine sum = tx_affine_of(expr);
  int64_t divisor = tx_common_divisor(sum.constant, 0);
  for (int k = 0; k < sum.count; k++)
    divisor = tx_common_divisor(divisor, sum.terms[k].factor);
  return divisor;
}

static tx_expr divide_exactly(tx_graph *graph, tx_expr expr, int64_t divisor) {
  tx_affine sum = tx_affine_of(expr);
  for (int k = 0; k < sum.count; k++)
    sum.terms[k].factor /= divisor;
  sum.constant /= divisor;
  return tx_affine_expr(graph, &sum);
}

// Constant factors come out of a product, so that they show in its alignment.
static tx_expr multiply(tx_graph *graph, tx_expr a, tx_expr b) {
  tx_expr zero = tx_integer(graph, 0);
  if (is_known(a))
    return add(graph, zero, b, a->range.low);
  if (is_known(b))
    return add(graph, zero, a, b->range.low);
  int64_t a_factor = TX_MAX(tx_known_divisor(a), 1), b_factor = TX_MAX(tx_known_divisor(b), 1);
  a = divide_exactly(graph, a, a_factor);
  b = divide_exactly(graph, b, b_factor);
  tx_expr product =
      a->id < b->id ? tx_verbatim(graph, TX_OP_MULTIPLY, a, b) : tx_verbatim(graph, TX_OP_MULTIPLY, b, a);
  return add(graph, zero, product, tx_wrapping_multiply(a_factor, b_factor));
}

// x = unit * high + low
typedef struct {
  int64_t unit;
  tx_expr high, low;
} digits;

static digits split(tx_graph *graph, tx_expr x, int64_t unit) {
  tx_affine sum = tx_affine_of(x), high = {0}, low = {0};
  for (int k = 0; k < sum.count; k++) {
    tx_term term = sum.terms[k];
    if (term.factor % unit == 0)
      add_term(&high, term.atom, term.factor / unit);
    else
      add_term(&low, term.atom, term.factor);
  }
  // The constant is shared out so that `low` starts within the unit.
  low.constant = sum.constant;
  high.constant = tx_floor_divide(TX_I64, tx_affine_expr(graph, &low)->range.low, unit);
  low.constant = tx_wrapping_subtract(low.constant, tx_wrapping_multiply(high.constant, unit));
  return (digits){unit, tx_affine_expr(graph, &high), tx_affine_expr(graph, &low)};
}

static bool is_digit(const digits *parts) {
  return parts->low->range.low >= 0 && parts->low->range.high < parts->unit && is_tame(parts->high->range);
}

// Looks for a unit above 1 that divides `period`, below which x has only a digit that never carries. That is
// how a vector's lane drops out of a quotient or a comparison.
static bool find_digit(tx_graph *graph, tx_expr x, int64_t period, digits *parts) {
  tx_affine sum = tx_affine_of(x);
  for (int k = 0; k < sum.count; k++) {
    period = tx_common_divisor(period, sum.terms[k].factor);
    if (period <= 1)
      return false;
    *parts = split(graph, x, period);
    if (is_digit(parts))
      return true;
  }
  return false;
}

// With multiples of c taken out, what is left is x = c * high + low, and its constant is below c.
static digits reduce_by(tx_graph *graph, tx_expr x, int64_t c) {
  digits parts = split(graph, x, c);
  if (is_digit(&parts))
    return parts;
  tx_expr carry = tx_integer(graph, tx_floor_divide(TX_I64, tx_affine_of(parts.low).constant, c));
  return (digits){c, add(graph, parts.high, carry, 1), add(graph, parts.low, carry, -c)};
}

static tx_expr divide(tx_graph *graph, tx_expr x, int64_t c) {
  digits parts = reduce_by(graph, x, c), finer;
  tx_expr low = parts.low, quotient;
  int64_t product;
  if (!is_tame(low->range))
    return NULL;
  if (is_digit(&parts))
    return parts.high;
  if (find_digit(graph, low, c, &finer))
    quotient = tx_binary(graph, TX_OP_FLOOR_DIVIDE, finer.high, tx_integer(graph, c / finer.unit));
  else if (by_constant(low, TX_OP_FLOOR_DIVIDE) &&
           !__builtin_mul_overflow(low->operands[1]->value.integer, c, &product))
    quotient = tx_binary(graph, TX_OP_FLOOR_DIVIDE, low->operands[0], tx_integer(graph, product));
  else
    quotient = tx_verbatim(graph, TX_OP_FLOOR_DIVIDE, low, tx_integer(graph, c));
  return add(graph, parts.high, quotient, 1);
}

static tx_expr modulo(tx_graph *graph, tx_expr x, int64_t c) {
  digits parts = reduce_by(graph, x, c), finer;
  tx_expr low = parts.low;
  if (!is_tame(low->range))
    return NULL;
  if (is_digit(&parts))
    return low;
  if (find_digit(graph, low, c, &finer))
    return add(graph, finer.low,
               tx_binary(graph, TX_OP_MODULO, finer.high, tx_integer(graph, c / finer.unit)), finer.unit);
  if (by_constant(low, TX_OP_MODULO) && low->operands[1]->value.integer % c == 0)
    return tx_binary(graph, TX_OP_MODULO, low->operands[0], tx_integer(graph, c));
  return tx_verbatim(graph, TX_OP_MODULO, low, tx_integer(graph, c));
}

// What `product` has beside this factor, or NULL.
static tx_expr other_factor(tx_expr product, tx_expr factor) {
  if (product->op != TX_OP_MULTIPLY || (product->operands[0] != factor && product->operands[1] != factor))
    return NULL;
  return product->operands[product->operands[0] == factor];
}

// The largest value of an atom in terms of bounded sizes, as it shows in a position that is joined or split.
static tx_expr largest(tx_graph *graph, tx_expr atom) {
  tx_expr one = tx_integer(graph, 1);
  if (atom->op == TX_OP_INDEX)
    return add(graph, atom->operands[0], one, -1);
  int side = atom->op == TX_OP_MULTIPLY && atom->operands[0]->op == TX_OP_SIZE;
  if (atom->count != 2 || atom->operands[!side]->op != TX_OP_SIZE || atom->operands[!side]->range.low < 0)
    return atom;
  tx_expr x = atom->operands[side], size = atom->operands[!side];
  if (atom->op == TX_OP_MODULO && size->range.low > 0)
    return add(graph, size, one, -1);
  if (atom->op == TX_OP_MULTIPLY && x->op == TX_OP_INDEX)
    return add(graph, multiply(graph, x->operands[0], size), size, -1);
  tx_expr count =
      atom->op == TX_OP_FLOOR_DIVIDE && x->op == TX_OP_INDEX ? other_factor(x->operands[0], size) : NULL;
  return count ? add(graph, count, one, -1) : atom;
}

// An upper bound of sign * x that knows an index to be below its extent, even a bounded size.
static int64_t upper_bound(tx_graph *graph, tx_expr x, int64_t sign) {
  tx_affine sum = tx_affine_of(x);
  tx_expr bound = tx_integer(graph, sign * sum.constant);
  for (int k = 0; k < sum.count; k++) {
    tx_term term = sum.terms[k];
    if (sign * term.factor > 0)
      term.atom = largest(graph, term.atom);
    bound = add(graph, bound, term.atom, sign * term.factor);
  }
  return bound->range.high;
}

// x < 0, written with positive factors on both sides.
static tx_expr is_negative(tx_graph *graph, tx_expr x) {
  if (x->range.high < 0 || x->range.low >= 0)
    return tx_boolean(graph, x->range.high < 0);
  if (x->contents & TX_HAS_SIZE && upper_bound(graph, x, 1) < 0)
    return tx_boolean(graph, true);
  if (x->contents & TX_HAS_SIZE && upper_bound(graph, x, -1) <= 0)
    return tx_boolean(graph, false);
  digits parts;
  if (find_digit(graph, x, 0, &parts))
    return is_negative(graph, parts.high);
  tx_affine sum = tx_affine_of(x), left = {0}, right = {0};
  for (int k = 0; k < sum.count; k++) {
    tx_term term = sum.terms[k];
    add_term(term.factor > 0 ? &left : &right, term.atom, llabs(term.factor));
  }
  if (left.count)
    right.constant = -sum.constant;
  else
    left.constant = sum.constant;
  return tx_verbatim(graph, TX_OP_LESS, tx_affine_expr(graph, &left), tx_affine_expr(graph, &right));
}

static tx_expr compare(tx_graph *graph, tx_expr a, tx_expr b, bool or_equal) {
  if (!is_tame(a->range) || !is_tame(b->range))
    return NULL;
  tx_expr difference = add(graph, add(graph, a, b, -1), tx_integer(graph, or_equal), -1);
  return is_tame(difference->range) ? is_negative(graph, difference) : NULL;
}

tx_expr tx_affine_apply(tx_graph *graph, tx_op op, tx_expr a, tx_expr b) {
  int64_t c = tx_is_constant(b) && is_tame(a->range) && is_tame(b->range) ? b->value.integer : 0;
  bool is_below = a->op == TX_OP_INDEX && a->operands[0] == b; // its own extent, even a bounded size
  switch (op) {
  case TX_OP_ADD: return add(graph, a, b, 1);
  case TX_OP_SUBTRACT: return add(graph, a, b, -1);
  case TX_OP_NEGATE: return add(graph, tx_integer(graph, 0), a, -1);
  case TX_OP_MULTIPLY: return multiply(graph, a, b);
  case TX_OP_FLOOR_DIVIDE: return is_below ? tx_integer(graph, 0) : c > 0 ? divide(graph, a, c) : NULL;
  case TX_OP_MODULO: return is_below ? a : c > 0 ? modulo(graph, a, c) : NULL;
  case TX_OP_LESS: return compare(graph, a, b, false);
  case TX_OP_LESS_EQUAL: return compare(graph, a, b, true);
  default: return NULL;
  }
}

int64_t tx_stride_along(tx_graph *graph, tx_expr expr, tx_expr index) {
  tx_affine sum = tx_affine_of(expr);
  for (int k = 0; k < sum.count; k++)
    if (sum.terms[k].atom != index && tx_mentions(graph, sum.terms[k].atom, index))
      return TX_UNEVEN_STRIDE;
  return factor_of(&sum, index);
}
