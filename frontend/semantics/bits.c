// An expression holds a 16-bit float as an f32, so its bits are worked out from those of the f32.
#include "frontend/semantics/bits.h"
#include "frontend/semantics/promote.h"

enum {
  F16_SIGN = 0x8000,
  F16_INFINITY = 0x7c00,
  F16_LEAST_NORMAL = 0x400,
  F16_LACKING_BITS = 13,               // of the mantissa of an f32
  F16_LACKING_BIAS = (127 - 15) << 10, // of its exponent, in the place of that of an f16
};

static tx_expr with(tx_graph *graph, tx_expr word, tx_op op, int64_t number) {
  return tx_binary(graph, op, word, tx_constant(graph, TX_U32, (tx_scalar){.integer = number}));
}

static tx_expr reinterpreted(tx_graph *graph, tx_expr value) {
  tx_expr node = tx_reinterpret(graph, value);
  return tx_is_constant(value) ? tx_constant(graph, node->type, tx_evaluate_node(node, &value->value)) : node;
}

// The exponent of infinity and NaN is all ones in both types, which takes the bias off twice.
static tx_expr bits_of_f16(tx_graph *graph, tx_expr value) {
  tx_expr word = reinterpreted(graph, value), magnitude = tx_unary(graph, TX_OP_ABS, value);
  tx_expr fields = with(graph, with(graph, word, TX_OP_AND, INT32_MAX), TX_OP_SHIFT_RIGHT, F16_LACKING_BITS);
  tx_expr subnormal =
              tx_convert(graph, tx_multiply(graph, magnitude, tx_real(graph, TX_F32, 0x1p24)), TX_U32),
          normal = with(graph, fields, TX_OP_SUBTRACT, F16_LACKING_BIAS),
          special = with(graph, normal, TX_OP_SUBTRACT, F16_LACKING_BIAS);
  tx_expr bits = tx_select(
      graph, tx_below(graph, magnitude, tx_real(graph, TX_F32, 0x1p-14)), subnormal,
      tx_select(graph, tx_below(graph, magnitude, tx_real(graph, TX_F32, INFINITY)), normal, special));
  return tx_binary(graph, TX_OP_OR, bits,
                   with(graph, with(graph, word, TX_OP_SHIFT_RIGHT, 16), TX_OP_AND, F16_SIGN));
}

static tx_expr f16_with_bits(tx_graph *graph, tx_expr bits) {
  tx_expr fields = with(graph, bits, TX_OP_AND, F16_SIGN - 1),
          normal = with(graph, fields, TX_OP_ADD, F16_LACKING_BIAS),
          wide = tx_select(graph, with(graph, fields, TX_OP_LESS, F16_INFINITY), normal,
                           with(graph, normal, TX_OP_ADD, F16_LACKING_BIAS));
  tx_expr subnormal = tx_multiply(graph, tx_convert(graph, fields, TX_F32), tx_real(graph, TX_F32, 0x1p-24)),
          word = tx_select(graph, with(graph, fields, TX_OP_LESS, F16_LEAST_NORMAL),
                           reinterpreted(graph, subnormal),
                           with(graph, wide, TX_OP_SHIFT_LEFT, F16_LACKING_BITS)),
          sign = with(graph, with(graph, bits, TX_OP_AND, F16_SIGN), TX_OP_SHIFT_LEFT, 16);
  return reinterpreted(graph, tx_binary(graph, TX_OP_OR, word, sign));
}

// As an integer that is at least as wide.
static tx_expr bits_of(tx_graph *graph, tx_expr value, tx_dtype type) {
  switch (type) {
  case TX_F16: return bits_of_f16(graph, value);
  case TX_BF16: return with(graph, reinterpreted(graph, value), TX_OP_SHIFT_RIGHT, 16);
  default: return tx_is_float(type) ? reinterpreted(graph, value) : value;
  }
}

static tx_expr with_bits(tx_graph *graph, tx_expr bits, tx_dtype type) {
  if (!tx_is_float(type))
    return bits;
  tx_expr word = tx_convert(graph, bits, type == TX_F64 ? TX_U64 : TX_U32);
  return type == TX_F16
             ? f16_with_bits(graph, word)
             : reinterpreted(graph, type == TX_BF16 ? with(graph, word, TX_OP_SHIFT_LEFT, 16) : word);
}

static void check_types(tx_lowering *l, tx_span span, tx_value value, tx_dtype type) {
  if (value.weak)
    tx_reject(l, span, "give it a type, as in `f32(1.5)` or `u32(1)`", "a weak value has no bits to cast");
  if (tx_type_bytes(value.type) != tx_type_bytes(type))
    tx_reject(l, span, "to keep the value and not the bits, write `cast`",
              "`bitcast` needs types of one width, but %s has %d bits and %s has %d",
              tx_type_name(value.type), 8 * tx_type_bytes(value.type), tx_type_name(type),
              8 * tx_type_bytes(type));
  const tx_dtype both[] = {value.type, type};
  for (int k = 0; k < TX_COUNT(both); k++)
    if (tx_type_bytes(type) == 1 && both[k] != TX_I8 && both[k] != TX_U8)
      tx_reject(l, span, NULL, "`bitcast` does not work on %s", tx_type_name(both[k]));
}

tx_value tx_cast_bits(tx_lowering *l, tx_span span, tx_value value, tx_dtype type) {
  check_types(l, span, value, type);
  value = tx_convert_value(l, value, value.type); // it may not have been rounded yet
  value.expr =
      tx_convert(l->graph, with_bits(l->graph, bits_of(l->graph, value.expr, value.type), type), type);
  value.type = type;
  return value;
}
