#include "frontend/semantics/promote.h"
#include "frontend/semantics/value_range.h"
#include <inttypes.h>

struct tx_float_origin {
  int operands[2]; // their origins, counted from 1, or 0
  bool wide;
};

bool tx_exceeds_i64(tx_value value) { return value.bigint || (value.weak && value.type == TX_U64); }

bool tx_fits(tx_value integer, tx_dtype type) {
  tx_interval range = integer.expr->range;
  if (type == TX_U64 || integer.expr->type == TX_U64)
    return type == integer.expr->type || (type == TX_U64 && range.low >= 0);
  return range.low >= tx_type_lowest(type).integer && range.high <= tx_type_highest(type).integer;
}

static tx_dtype wider_float(tx_dtype a, tx_dtype b) {
  if (a == b || tx_type_bytes(a) != tx_type_bytes(b))
    return tx_type_bytes(a) > tx_type_bytes(b) ? a : b;
  return tx_type_bytes(a) == 1 ? TX_BF16 : TX_F32;
}

static tx_dtype wider_integer(const tx_lowering *l, tx_span span, tx_dtype a, tx_dtype b) {
  if (a == TX_BOOL || b == TX_BOOL || tx_is_signed(a) == tx_is_signed(b))
    return TX_MAX(a, b);
  tx_dtype with_sign = TX_MIN(a, b), without = TX_MAX(a, b);
  if (without == TX_U64)
    tx_reject(l, span, "convert one of them", "no type holds both %s and %s", tx_type_name(a),
              tx_type_name(b));
  return TX_MAX(with_sign, (tx_dtype)(without - TX_U8 + TX_I16));
}

// The widest of the floats that are not weak, where a scalar gives way to any that is not one.
static bool find_strong_float(const tx_value *operands, int count, tx_dtype *type) {
  int found = 0;
  for (int k = 0; k < count; k++) {
    int standing = operands[k].rank || operands[k].outermost ? 2 : 1;
    if (operands[k].weak || !tx_is_float(operands[k].type) || standing < found)
      continue;
    *type = standing > found ? operands[k].type : wider_float(*type, operands[k].type);
    found = standing;
  }
  return found;
}

static tx_dtype integer_type(const tx_lowering *l, tx_span span, tx_promotion rule, const tx_value *operands,
                             int count) {
  tx_dtype type = TX_BOOL, weak_type = TX_BOOL;
  bool all_weak = true;
  for (int k = 0; k < count; k++) {
    all_weak &= operands[k].weak;
    tx_require_64_bits(l, &span, operands[k]);
    if (operands[k].weak)
      weak_type = TX_MAX(weak_type, operands[k].type);
    else
      type = wider_integer(l, span, type, operands[k].type);
  }
  if (rule == TX_RULE_SUM)
    return tx_is_unsigned(all_weak ? weak_type : type) ? TX_U64 : TX_I64;
  if (rule == TX_RULE_ARITHMETIC)
    return all_weak ? TX_I64 : tx_type_bytes(type) < 4 ? TX_I32 : type;
  return type == TX_BOOL ? weak_type : type;
}

static bool varies(tx_value value) { return value.expr->contents & (TX_HAS_INDEX | TX_HAS_DATA); }

static void reach_f64(tx_lowering *l, int origin) {
  if (origin)
    l->origins.items[origin - 1].wide = true;
}

bool tx_propagate_f64(tx_lowering *l) {
  bool any = false;
  for (int k = l->origins.count - 1; k >= 0; k--) {
    struct tx_float_origin origin = l->origins.items[k];
    any |= origin.wide;
    for (int operand = 0; origin.wide && operand < TX_COUNT(origin.operands); operand++)
      reach_f64(l, origin.operands[operand]);
  }
  return any;
}

static bool needs_f64(tx_lowering *l, tx_value operand) {
  if (tx_holds_floats(operand))
    return operand.expr->type == TX_F64 && varies(operand) && operand.depends > TX_FROM_ROUNDS;
  if (tx_is_constant(operand.expr))
    return tx_compare_with_nearest(operand, tx_convert(l->graph, operand.expr, TX_F32)->value.real) != 0;
  return !tx_float_holds(l, TX_F32, operand);
}

// The type that a weak float result is computed in.
static tx_dtype weak_float_type(tx_lowering *l, tx_value *result, const tx_value *operands, int count) {
  if (result->depends == TX_FROM_NUMBERS)
    return TX_F64;
  bool wide = l->origins.count < l->first_origins.count && l->first_origins.items[l->origins.count].wide;
  wide |= result->depends == TX_FROM_ROUNDS; // as the number would be that it stands for
  for (int k = 0; k < count; k++)
    wide |= needs_f64(l, operands[k]);
  for (int k = 0; k < count; k++)
    if (wide && operands[k].expr->type == TX_F32)
      reach_f64(l, operands[k].origin);
  TX_PUSH(l->context, l->origins,
          (struct tx_float_origin){.operands = {operands[0].origin, count > 1 ? operands[1].origin : 0}});
  result->origin = l->origins.count;
  return wide ? TX_F64 : TX_F32;
}

static bool fits_in_every_round(tx_lowering *l, tx_value integer, tx_dtype type) {
  tx_interval range = tx_integer_range(l, integer.expr), room = tx_type_interval(type);
  return range.low >= (type == TX_U64 ? 0 : room.low) && range.high <= room.high;
}

void tx_require_fit(tx_lowering *l, tx_span span, tx_value operand, tx_dtype type) {
  if (tx_is_float(type))
    return;
  if (tx_exceeds_i64(operand) && type != TX_U64)
    tx_reject(l, span, "convert it, as in `u64(...)`",
              "an integer of 2^63 or more may meet only u64 or a float");
  // Also a tensor that is filled with one, such as `zeros(N) - 1`.
  if (operand.weak && (tx_is_number(operand) || operand.rank > 0) && tx_is_constant(operand.expr) &&
      !tx_fits(operand, type))
    tx_reject(l, span, "convert the other operand to a type that holds it", "%" PRId64 " does not fit in %s",
              operand.expr->value.integer, tx_type_name(type));
  if (operand.weak && operand.depends == TX_FROM_ROUNDS && !fits_in_every_round(l, operand, type))
    tx_prefer_unrolled(l, span);
}

// A number that is only an operand keeps its digits, for the reference evaluator. One that may come out as
// the result is rounded, so that it equals what it is later compared with.
static tx_expr to_compute_type(tx_lowering *l, tx_value operand, tx_dtype type, bool rounds) {
  if (tx_is_constant(operand.expr) && tx_is_float(operand.type) && !(rounds && operand.weak))
    return tx_real(l->graph, type, operand.expr->value.real);
  return operand.expr->type == type ? operand.expr : tx_convert(l->graph, operand.expr, type);
}

tx_value tx_promote(tx_lowering *l, tx_span span, tx_promotion rule, tx_value *operands, int count,
                    const tx_value *selector) {
  tx_value result = {.weak = !selector || selector->weak};
  bool real = rule == TX_RULE_FLOAT;
  if (selector)
    tx_depend_on(&result, *selector);
  for (int k = 0; k < count; k++) {
    tx_depend_on(&result, operands[k]);
    result.weak &= operands[k].weak;
    real |= tx_holds_floats(operands[k]);
  }

  for (int k = 0; real && k < count; k++)
    operands[k] = tx_without_overflow(l, operands[k]);

  tx_dtype computed;
  if (!real) {
    result.weak &= result.depends != TX_FROM_DATA;
    computed = result.type = integer_type(l, span, rule, operands, count);
  } else if (find_strong_float(operands, count, &result.type)) {
    if (tx_type_bytes(result.type) == 1 && rule != TX_RULE_SELECT)
      result.type = TX_BF16;
    computed = tx_compute_type(result.type);
  } else {
    result.weak = true;
    result.type = TX_F32;
    computed = weak_float_type(l, &result, operands, count);
  }

  for (int k = 0; k < count; k++) {
    tx_require_fit(l, span, operands[k], computed);
    if (result.type == TX_F64)
      reach_f64(l, operands[k].origin);
    operands[k].expr = to_compute_type(l, operands[k], computed, rule == TX_RULE_SELECT && !result.weak);
  }
  return result;
}

tx_value tx_convert_value(tx_lowering *l, tx_value value, tx_dtype type) {
  if (tx_is_float(type))
    value = tx_without_overflow(l, value);
  else
    tx_require_64_bits(l, NULL, value);
  if (type == TX_F64)
    reach_f64(l, value.origin);
  tx_value result = {
      .expr = tx_convert(l->graph, value.expr, type), .type = type, .rank = value.rank, .shape = value.shape};
  tx_depend_on(&result, value);
  return result;
}
