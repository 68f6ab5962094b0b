// A float's key rises from 0 for -inf, by way of `zero`, to all ones for NaN:
//
//   negative  zero - magnitude
//   positive  zero + magnitude, and in an exact key the band of the zeros
#include "passes/sort/keys.h"

enum { DEEPEST = 8 }; // of the choices among narrow floats that are looked into

tx_key_format tx_whole_format(tx_dtype type) {
  return (tx_key_format){type, type == TX_BOOL ? 1 : 8 * tx_type_bytes(type),
                         .least = tx_is_signed(type) ? tx_type_lowest(type).integer : 0};
}

static int bits_below(tx_dtype type) {
  switch (type) {
  case TX_BF16: return 16;
  case TX_F16: return 13;
  case TX_F8E4M3: return 20;
  case TX_F8E5M2: return 21;
  default: return 0;
  }
}

// What is read along the row comes from memory. Anything else may be computed in the same kernel, unrounded.
static int clear_bits(tx_expr value, tx_expr along, int room) {
  switch (room > 0 ? value->op : TX_OP_VARIABLE) {
  case TX_OP_READ: return value->indices & along->indices ? bits_below(value->stage->type) : 0;
  case TX_OP_CONVERT: return bits_below(value->target);
  case TX_OP_CONSTANT: return value->value.real == 0 || isinf(value->value.real) ? bits_below(TX_F8E5M2) : 0;
  case TX_OP_CHECK:
  case TX_OP_NEGATE:
  case TX_OP_ABS: return clear_bits(value->operands[0], along, room - 1);
  case TX_OP_SELECT: {
    int first = clear_bits(value->operands[1], along, room - 1),
        second = clear_bits(value->operands[2], along, room - 1);
    return TX_MIN(first, second);
  }
  default: return 0;
  }
}

tx_key_format tx_format_of(tx_graph *graph, const tx_stage *sort, const tx_interval *ranges) {
  tx_key_format format = tx_whole_format(sort->body->type);
  if (format.type == TX_F32) {
    format.dropped = clear_bits(sort->body, sort->domain[sort->axis], DEEPEST);
    format.bits -= format.dropped;
  }
  tx_interval range = tx_interval_given(graph, sort->body, ranges);
  if (tx_is_float(format.type) || (format.type == TX_U64 && range.low < 0))
    return format;
  format.least = range.low;
  format.bits = TX_MAX(tx_bits_for((uint64_t)range.high - (uint64_t)range.low), 1);
  return format;
}

uint64_t tx_key_of_zero(tx_key_format format) {
  return (format.type == TX_F32 ? UINT64_C(0xff) << 23 : UINT64_C(0x7ff) << 52) >> format.dropped;
}

static uint64_t band_of(tx_key_format format) {
  return tx_low_bits(format.bits) - 2 * tx_key_of_zero(format) - 1;
}

int64_t tx_zero_places(tx_key_format format) {
  return tx_is_float(format.type) ? (int64_t)(band_of(format) / 2) : INT64_MAX;
}

static tx_expr with(tx_graph *graph, tx_expr word, tx_op op, uint64_t constant) {
  return constant == 0 ? word : tx_binary(graph, op, word, tx_word(graph, word->type, constant));
}

static tx_expr key_of_integer(tx_graph *graph, tx_key_format format, tx_expr value) {
  return with(graph, tx_convert(graph, value, tx_word_type(format.bits)), TX_OP_SUBTRACT,
              (uint64_t)format.least);
}

static tx_expr key_of_float(tx_graph *graph, tx_key_format format, tx_expr value, uint64_t band) {
  uint64_t zero = tx_key_of_zero(format);
  tx_expr magnitude =
      with(graph, tx_reinterpret(graph, value), TX_OP_AND, tx_low_bits(8 * tx_type_bytes(format.type) - 1));
  magnitude = with(graph, magnitude, TX_OP_SHIFT_RIGHT, (uint64_t)format.dropped);
  return tx_select(graph, tx_below(graph, value, tx_zero(graph, format.type)),
                   tx_subtract(graph, tx_word(graph, magnitude->type, zero), magnitude),
                   with(graph, with(graph, magnitude, TX_OP_MIN, zero + 1), TX_OP_ADD, zero + band));
}

tx_expr tx_key_of_value(tx_graph *graph, tx_key_format format, tx_expr value) {
  return tx_is_float(format.type) ? key_of_float(graph, format, value, 0)
                                  : key_of_integer(graph, format, value);
}

tx_expr tx_exact_key(tx_graph *graph, tx_key_format format, tx_expr value, tx_expr place) {
  if (!tx_is_float(format.type))
    return key_of_integer(graph, format, value);
  tx_expr sign = with(graph, tx_reinterpret(graph, value), TX_OP_SHIFT_RIGHT,
                      8 * (uint64_t)tx_type_bytes(format.type) - 1);
  tx_expr in_band = tx_add(graph, sign, tx_convert(graph, tx_times(graph, place, 2), sign->type));
  return tx_select(graph, tx_binary(graph, TX_OP_EQUAL, value, tx_zero(graph, format.type)),
                   with(graph, in_band, TX_OP_ADD, tx_key_of_zero(format)),
                   key_of_float(graph, format, value, band_of(format)));
}

tx_expr tx_value_of_exact_key(tx_graph *graph, tx_key_format format, tx_expr key) {
  if (!tx_is_float(format.type)) {
    key = tx_convert(graph, key, tx_word_type(8 * tx_type_bytes(format.type)));
    return tx_convert(graph, with(graph, key, TX_OP_ADD, (uint64_t)format.least), format.type);
  }
  uint64_t zero = tx_key_of_zero(format), above = zero + band_of(format),
           sign = 8 * (uint64_t)tx_type_bytes(format.type) - 1, dropped = (uint64_t)format.dropped;
  tx_expr magnitude =
      with(graph, tx_subtract(graph, tx_word(graph, key->type, zero), key), TX_OP_SHIFT_LEFT, dropped);
  tx_expr negative = with(graph, magnitude, TX_OP_OR, UINT64_C(1) << sign),
          positive = with(graph, with(graph, key, TX_OP_SUBTRACT, above), TX_OP_SHIFT_LEFT, dropped);
  return tx_reinterpret(graph, tx_select(graph, with(graph, key, TX_OP_LESS, zero), negative,
                                         tx_select(graph, with(graph, key, TX_OP_LESS_EQUAL, above),
                                                   with(graph, key, TX_OP_SHIFT_LEFT, sign), positive)));
}
