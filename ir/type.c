#include "ir/type.h"
#include "base/writer.h"
#include "ir/lanes.h"
#include <inttypes.h>
#include <math.h>
#include <string.h>

static const struct {
  const char *name;
  int bytes;
  int fraction_bits, lowest_exponent; // of a narrow float's normal numbers
  double largest;
} types[TX_TYPE_COUNT] = {
    [TX_BOOL] = {.name = "bool", .bytes = 1},     [TX_I8] = {.name = "i8", .bytes = 1},
    [TX_I16] = {.name = "i16", .bytes = 2},       [TX_I32] = {.name = "i32", .bytes = 4},
    [TX_I64] = {.name = "i64", .bytes = 8},       [TX_U8] = {.name = "u8", .bytes = 1},
    [TX_U16] = {.name = "u16", .bytes = 2},       [TX_U32] = {.name = "u32", .bytes = 4},
    [TX_U64] = {.name = "u64", .bytes = 8},       [TX_F8E4M3] = {"f8e4m3", 1, 3, -6, 448},
    [TX_F8E5M2] = {"f8e5m2", 1, 2, -14, 57344},   [TX_F16] = {"f16", 2, 10, -14, 65504},
    [TX_BF16] = {"bf16", 2, 7, -126, 0x1.fep127}, [TX_F32] = {.name = "f32", .bytes = 4},
    [TX_F64] = {.name = "f64", .bytes = 8},
};

const char *tx_type_name(tx_dtype type) { return types[type].name; }
int tx_type_bytes(tx_dtype type) { return types[type].bytes; }

bool tx_type_named(const char *name, tx_dtype *type) {
  for (int k = 0; k < TX_TYPE_COUNT; k++)
    if (strcmp(name, types[k].name) == 0) {
      *type = (tx_dtype)k;
      return true;
    }
  return false;
}

tx_scalar tx_type_highest(tx_dtype type) {
  if (tx_is_float(type))
    return (tx_scalar){.real = INFINITY};
  int bits = type == TX_BOOL ? 1 : 8 * types[type].bytes - tx_is_signed(type);
  return (tx_scalar){.integer = (int64_t)(UINT64_MAX >> (64 - bits))};
}

tx_scalar tx_type_lowest(tx_dtype type) {
  if (tx_is_float(type))
    return (tx_scalar){.real = -INFINITY};
  return (tx_scalar){.integer = tx_is_signed(type) ? -tx_type_highest(type).integer - 1 : 0};
}

static double power_of_two(int exponent) {
  uint64_t bits = (uint64_t)(exponent + 1023) << 52;
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Subnormal numbers share the lowest exponent.
static int exponent_in(tx_dtype type, double magnitude) {
  uint64_t bits;
  memcpy(&bits, &magnitude, sizeof bits);
  return TX_MAX((int)(bits >> 52) - 1023, types[type].lowest_exponent);
}

double tx_round_to(tx_dtype type, double value) {
  if (!tx_is_narrow_float(type) || isnan(value))
    return type == TX_F32 ? (float)value : value;
  double largest = types[type].largest, magnitude = TX_MIN(fabs(value), 2 * largest);
  // Beside this number, the last place of an f64 is that of the narrow type, so adding it rounds.
  double shift = power_of_two(exponent_in(type, magnitude) - types[type].fraction_bits + 52);
  magnitude = (magnitude + shift) - shift;
  if (magnitude > largest)
    magnitude = types[type].bytes == 1 ? largest : INFINITY;
  return copysign(magnitude, value);
}

static int64_t saturate(double value, tx_dtype type) {
  int64_t lowest = tx_type_lowest(type).integer, highest = tx_type_highest(type).integer;
  if (isnan(value))
    return 0;
  if (value <= (double)lowest)
    return lowest;
  if (value >= (double)(uint64_t)highest)
    return highest;
  return type == TX_U64 ? (int64_t)(uint64_t)value : (int64_t)value;
}

// Bits that an f64 cannot hold leave a trace in its last place, so that a narrower type is rounded to just
// once.
static double integer_to_real(int64_t value, tx_dtype from, tx_dtype to) {
  bool negative = value < 0 && from != TX_U64;
  uint64_t magnitude = negative ? -(uint64_t)value : (uint64_t)value;
  if (to != TX_F64 && magnitude >> 53 && magnitude & 0x7ff)
    magnitude = (magnitude & ~(uint64_t)0x7ff) | 0x800;
  return negative ? -(double)magnitude : (double)magnitude;
}

tx_scalar tx_convert_scalar(tx_scalar value, tx_dtype from, tx_dtype to) {
  if (to == TX_BOOL)
    return (tx_scalar){.integer = tx_is_float(from) ? value.real != 0 : value.integer != 0};
  if (!tx_is_float(to))
    return (tx_scalar){.integer = tx_is_float(from) ? saturate(value.real, to) : tx_wrap(to, value.integer)};
  return (tx_scalar){
      .real = tx_round_to(to, tx_is_float(from) ? value.real : integer_to_real(value.integer, from, to))};
}

static unsigned sign_bit(tx_dtype type) { return 1U << (8 * types[type].bytes - 1); }

// Consecutive finite numbers have consecutive codes.
static unsigned encode_magnitude(tx_dtype type, double magnitude) {
  int exponent = exponent_in(type, magnitude), fraction_bits = types[type].fraction_bits;
  return ((unsigned)(exponent - types[type].lowest_exponent) << fraction_bits) +
         (unsigned)(magnitude * power_of_two(fraction_bits - exponent));
}

static unsigned encode(tx_dtype type, double value) {
  if (isnan(value))
    return sign_bit(type) - 1;
  double magnitude = fabs(tx_round_to(type, value));
  unsigned code =
      isinf(magnitude) ? encode_magnitude(type, types[type].largest) + 1 : encode_magnitude(type, magnitude);
  return code | (signbit(value) ? sign_bit(type) : 0);
}

tx_scalar tx_reinterpret_scalar(tx_scalar value, tx_dtype from, tx_dtype to) {
  uint64_t bits = 0;
  tx_store_scalar(from, &bits, 0, value);
  return tx_load_scalar(to, &bits, 0);
}

tx_scalar tx_load_scalar(tx_dtype type, const void *data, size_t at) {
  tx_scalar value = {0};
  tx_lanes_load(type, data, (int64_t)at, 1, &value, 1);
  return value;
}

void tx_store_scalar(tx_dtype type, void *data, size_t at, tx_scalar value) {
  if (tx_is_narrow_float(type)) {
    value.integer = encode(type, value.real);
    type = types[type].bytes == 1 ? TX_U8 : TX_U16;
  }
  tx_lanes_store(type, data, (int64_t)at, 1, &value, 1);
}

const char *tx_literal_text(tx_context *context, tx_dtype type, tx_scalar value) {
  if (type == TX_BOOL)
    return value.integer ? "true" : "false";
  if (!tx_is_float(type))
    return type == TX_U64 ? tx_format(context, "%" PRIu64, (uint64_t)value.integer)
                          : tx_format(context, "%" PRId64, value.integer);
  const char *digits = tx_format_real(context, value.real, type != TX_F64);
  return strpbrk(digits, ".en") ? digits : tx_format(context, "%s.0", digits);
}
