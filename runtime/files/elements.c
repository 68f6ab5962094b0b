// A normal number moves between float types by shifting its bits. All else is rare, and left to ir/type.h.
#include "runtime/files/elements.h"
#include <float.h>
#include <math.h>
#include <string.h>

enum { REAL_FRACTION_BITS = DBL_MANT_DIG - 1, REAL_BIAS = DBL_MAX_EXP - 1 };

// Inlined, so that each type gets a loop of its own with these as constants.
#define SPECIALISED static inline __attribute__((always_inline))
// X(type, bytes, fraction bits, exponent bias)
#define NARROW_FLOATS(X) \
  X(TX_F8E4M3, 1, 3, 7) X(TX_F8E5M2, 1, 2, 15) X(TX_F16, 2, 10, 15) X(TX_BF16, 2, 7, 127)

SPECIALISED void load_narrow(tx_dtype type, size_t bytes, int fraction_bits, uint64_t bias, const char *data,
                             size_t count, double *reals) {
  size_t sign_at = 8 * bytes - 1;
  for (size_t at = 0; at < count; at++) {
    uint16_t code = 0;
    memcpy(&code, data + at * bytes, bytes);
    uint64_t magnitude = code & ((1U << sign_at) - 1), bits = (uint64_t)code >> sign_at << 63;
    if ((magnitude >> fraction_bits) - 1 < 2 * bias)
      bits |=
          (magnitude << (REAL_FRACTION_BITS - fraction_bits)) + ((REAL_BIAS - bias) << REAL_FRACTION_BITS);
    else if (magnitude)
      bits = (uint64_t)tx_load_scalar(type, data, at).integer;
    memcpy(&reals[at], &bits, sizeof bits);
  }
}

SPECIALISED void store_narrow(tx_dtype type, size_t bytes, int fraction_bits, uint64_t bias, char *data,
                              size_t count, const double *reals) {
  int dropped = REAL_FRACTION_BITS - fraction_bits;
  for (size_t at = 0; at < count; at++) {
    uint64_t bits;
    memcpy(&bits, &reals[at], sizeof bits);
    uint64_t magnitude = bits & INT64_MAX, rebased = magnitude - ((REAL_BIAS - bias) << REAL_FRACTION_BITS);
    uint64_t code = bits >> 63 << (8 * bytes - 1);
    if ((rebased >> REAL_FRACTION_BITS) - 1 < 2 * bias - 1) {
      code |= (rebased + (UINT64_C(1) << (dropped - 1)) - 1 + (rebased >> dropped & 1)) >> dropped;
    } else if (magnitude) {
      tx_store_scalar(type, data, at, (tx_scalar){.real = reals[at]});
      continue;
    }
    memcpy(data + at * bytes, &code, bytes);
  }
}

#define LOAD_NARROW(type, ...)                          \
  case type:                                            \
    load_narrow(type, __VA_ARGS__, data, count, reals); \
    break;
#define STORE_NARROW(type, ...)                          \
  case type:                                             \
    store_narrow(type, __VA_ARGS__, data, count, reals); \
    break;
#define LOAD_NATIVE(type, native)                                           \
  case type:                                                                \
    for (size_t at = 0; at < count; at++) {                                 \
      native value;                                                         \
      memcpy(&value, (const char *)data + at * sizeof value, sizeof value); \
      reals[at] = (double)value;                                            \
    }                                                                       \
    break;

void tx_load_reals(tx_dtype type, const void *data, size_t count, double *reals) {
  switch (type) {
    NARROW_FLOATS(LOAD_NARROW)
    LOAD_NATIVE(TX_BOOL, uint8_t)
    LOAD_NATIVE(TX_I8, int8_t)
    LOAD_NATIVE(TX_I16, int16_t)
    LOAD_NATIVE(TX_I32, int32_t)
    LOAD_NATIVE(TX_I64, int64_t)
    LOAD_NATIVE(TX_U8, uint8_t)
    LOAD_NATIVE(TX_U16, uint16_t)
    LOAD_NATIVE(TX_U32, uint32_t)
    LOAD_NATIVE(TX_U64, uint64_t)
    LOAD_NATIVE(TX_F32, float)
    LOAD_NATIVE(TX_F64, double)
  }
}

void tx_store_reals(tx_dtype type, void *data, size_t count, const double *reals) {
  switch (type) {
    NARROW_FLOATS(STORE_NARROW)
  case TX_F32:
    for (size_t at = 0; at < count; at++)
      memcpy((char *)data + at * sizeof(float), &(float){(float)reals[at]}, sizeof(float));
    break;
  default: memcpy(data, reals, count * sizeof *reals);
  }
}

static double largest_finite(tx_dtype type) {
  uint64_t infinity = 0;
  tx_store_scalar(type, &infinity, 0, (tx_scalar){.real = INFINITY});
  uint64_t below = infinity - (tx_round_to(type, INFINITY) == INFINITY);
  return tx_load_scalar(type, &below, 0).real;
}

size_t tx_convert_floats(tx_dtype to_type, void *to, tx_dtype from_type, const void *from, size_t count) {
  double reals[TX_RUN], largest = largest_finite(to_type);
  size_t to_bytes = (size_t)tx_type_bytes(to_type), from_bytes = (size_t)tx_type_bytes(from_type),
         overflows = 0;
  for (size_t first = 0; first < count; first += TX_RUN) {
    size_t length = TX_MIN(count - first, TX_RUN);
    tx_load_reals(from_type, (const char *)from + first * from_bytes, length, reals);
    tx_store_reals(to_type, (char *)to + first * to_bytes, length, reals);
    for (size_t at = 0; at < length; at++)
      if (fabs(reals[at]) > largest)
        overflows += isfinite(reals[at]) && (to_bytes == 1 || isinf(tx_round_to(to_type, reals[at])));
  }
  return overflows;
}
