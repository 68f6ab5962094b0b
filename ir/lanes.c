// Each loop is expanded from a table, with its operation or type fixed, so that it has no branch inside.
#include "ir/lanes.h"
#include <string.h>

#define EACH_LANE(...)                       \
  for (int lane = 0; lane < count; lane++) { \
    __VA_ARGS__;                             \
  }

// X(type, its bits in C, the member of tx_scalar that holds it, its value given `bits`)
#define INTEGER_TYPES(X)                   \
  X(TX_BOOL, uint8_t, integer, bits != 0)  \
  X(TX_I8, int8_t, integer, (int64_t)bits) \
  X(TX_I16, int16_t, integer, bits)        \
  X(TX_I32, int32_t, integer, bits)        \
  X(TX_I64, int64_t, integer, bits)        \
  X(TX_U8, uint8_t, integer, bits)         \
  X(TX_U16, uint16_t, integer, bits)       \
  X(TX_U32, uint32_t, integer, bits)       \
  X(TX_U64, int64_t, integer, bits)
#define NATIVE_TYPES(X) INTEGER_TYPES(X) X(TX_F32, float, real, bits) X(TX_F64, double, real, bits)
#define ALL_TYPES(X)                                         \
  NATIVE_TYPES(X)                                            \
  X(TX_BF16, uint16_t, real, from_bf16(bits))                \
  X(TX_F16, uint16_t, real, from_f16(bits))                  \
  X(TX_F8E5M2, uint8_t, real, from_f16((uint32_t)bits << 8)) \
  X(TX_F8E4M3, uint8_t, real, from_f8e4m3(bits))

static inline float float_with_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static inline float from_bf16(uint32_t bits) { return float_with_bits(bits << 16); }

// Moves the fields to the top of the range of f32, where infinities match, and scales down. Of the two
// readings, the right one is the less. No step is subnormal, since the process may flush those to zero.
static inline float from_f16(uint32_t bits) {
  float normal = float_with_bits((bits & 0x7fff) << 13 | 0x70000000) * 0x1p-112F,
        subnormal = 2 * normal - 0x1p-14F;
  return copysignf(TX_MIN(subnormal, normal), float_with_bits(bits << 16));
}

static inline float from_f8e4m3(uint32_t bits) {
  uint32_t special = (bits & 0x7f) == 0x7f ? 0x7c00 : 0;
  return from_f16((bits & 0x80) << 8 | (bits & 0x7f) << 7 | special) * 0x1p8F;
}

#define ON_REALS(tag, member, result)                                                        \
  case TX_OP_##tag:                                                                          \
    EACH_LANE(double a = a_lanes[lane].real, b = b_lanes[lane].real, c = c_lanes[lane].real; \
              (void)a, (void)b, (void)c; out[lane].member = (result))                        \
    break;
#define AS_REAL_LOOP(tag, name, arity, operands, cost, on_reals, ...) ON_REALS(tag, real, on_reals)
#define AS_REAL_TEST(tag, name, arity, operands, cost, on_reals, ...) ON_REALS(tag, integer, on_reals)
#define AS_INTEGER_LOOP(tag, name, arity, operands, cost, on_reals, on_integers, ...)         \
  case TX_OP_##tag:                                                                           \
    EACH_LANE(int64_t a = a_lanes[lane].integer, b = b_lanes[lane].integer; (void)a, (void)b; \
              out[lane].integer = (on_integers))                                              \
    break;

static void apply_to_reals(tx_op op, const tx_scalar *a_lanes, const tx_scalar *b_lanes,
                           const tx_scalar *c_lanes, tx_scalar *out, int count) {
  switch (op) {
    TX_ARITHMETIC_OPS(AS_REAL_LOOP)
    TX_PREDICATE_OPS(AS_REAL_TEST)
  default: break;
  }
}

static void apply_to_integers(tx_op op, tx_dtype type, const tx_scalar *a_lanes, const tx_scalar *b_lanes,
                              tx_scalar *out, int count) {
  switch (op) {
    TX_ARITHMETIC_OPS(AS_INTEGER_LOOP)
    TX_PREDICATE_OPS(AS_INTEGER_LOOP)
  default: break;
  }
}

#define AS_WRAP_LOOP(type, ...) \
  case type: EACH_LANE(out[lane].integer = tx_wrap(type, values[lane].integer)) break;

static void wrap(tx_dtype type, const tx_scalar *values, tx_scalar *out, int count) {
  switch (type) {
    INTEGER_TYPES(AS_WRAP_LOOP)
  default: break;
  }
}

void tx_lanes_apply(tx_op op, tx_dtype type, const tx_scalar *const *operands, tx_scalar *out, int count) {
  int arity = tx_ops[op].arity;
  if (tx_is_float(type)) {
    apply_to_reals(op, operands[0], operands[arity > 1], operands[arity - 1], out, count);
    return;
  }
  apply_to_integers(op, type, operands[0], operands[arity - 1], out, count);
  if (type != TX_I64 && type != TX_U64 && !tx_is_predicate(op))
    wrap(type, out, out, count);
}

void tx_lanes_select(const tx_scalar *const *operands, tx_scalar *out, int count) {
  const tx_scalar *condition = operands[0], *if_true = operands[1], *if_false = operands[2];
  for (int lane = 0; lane < count; lane++) {
    int64_t mask = -condition[lane].integer;
    out[lane].integer = (if_true[lane].integer & mask) | (if_false[lane].integer & ~mask);
  }
}

void tx_lanes_convert(tx_dtype from, tx_dtype to, const tx_scalar *values, tx_scalar *out, int count) {
  if (tx_is_float(from) && to == TX_F32)
    EACH_LANE(out[lane].real = (float)values[lane].real)
  else if (!tx_is_float(from) && !tx_is_float(to) && to != TX_BOOL)
    wrap(to, values, out, count);
  else
    EACH_LANE(out[lane] = tx_convert_scalar(values[lane], from, to))
}

void tx_lanes_ramp(tx_scalar first, int64_t slope, tx_scalar *out, int count) {
  uint64_t value = (uint64_t)first.integer;
  EACH_LANE(out[lane].integer = (int64_t)value; value += (uint64_t)slope)
}

#define READ_LANE(bits_type, member, value, offset)                                 \
  bits_type bits;                                                                   \
  memcpy(&bits, (const char *)data + (offset) * (int64_t)sizeof bits, sizeof bits); \
  out[lane].member = (value)

#define AS_LOAD_LOOP(type, bits_type, member, value)                        \
  case type:                                                                \
    if (stride == 1)                                                        \
      EACH_LANE(READ_LANE(bits_type, member, value, first + lane))          \
    else                                                                    \
      EACH_LANE(READ_LANE(bits_type, member, value, first + lane * stride)) \
    break;

void tx_lanes_load(tx_dtype type, const void *data, int64_t first, int64_t stride, tx_scalar *out,
                   int count) {
  switch (type) { ALL_TYPES(AS_LOAD_LOOP) }
}

void tx_lanes_gather(tx_dtype type, const void *data, tx_scalar *lanes, int count) {
  for (int lane = 0; lane < count; lane++)
    lanes[lane] =
        lanes[lane].integer < 0 ? (tx_scalar){0} : tx_load_scalar(type, data, (size_t)lanes[lane].integer);
}

#define AS_STORE_LOOP(type, bits_type, member, value)                                                    \
  case type:                                                                                             \
    EACH_LANE(bits_type bits = (bits_type)values[lane].member;                                           \
              memcpy((char *)data + (first + lane * stride) * (int64_t)sizeof bits, &bits, sizeof bits)) \
    break;

void tx_lanes_store(tx_dtype type, void *data, int64_t first, int64_t stride, const tx_scalar *values,
                    int count) {
  switch (type) {
    NATIVE_TYPES(AS_STORE_LOOP)
  default: EACH_LANE(tx_store_scalar(type, data, (size_t)(first + lane * stride), values[lane]))
  }
}
