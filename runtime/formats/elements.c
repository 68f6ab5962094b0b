// A normal number moves between float types by shifting its bits. All else is rare, and left to ir/type.h.
#include "runtime/formats/elements.h"
#include "base/machine.h"
#include <float.h>
#include <math.h>
#include <string.h>

enum { REAL_FRACTION_BITS = DBL_MANT_DIG - 1, REAL_BIAS = DBL_MAX_EXP - 1 };
enum { ELEMENTS_PER_WORKER = 1 << 18 };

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

typedef struct {
  tx_dtype to_type, from_type;
  char *to;
  const char *from;
  size_t count;
  _Atomic size_t overflows;
} float_conversion;

static void convert_runs(void *state, int worker, int64_t begin, int64_t end) {
  (void)worker;
  float_conversion *job = state;
  double reals[TX_RUN], largest = largest_finite(job->to_type);
  size_t to_bytes = (size_t)tx_type_bytes(job->to_type), from_bytes = (size_t)tx_type_bytes(job->from_type);
  size_t overflows = 0;
  for (size_t first = (size_t)begin * TX_RUN; first < (size_t)end * TX_RUN; first += TX_RUN) {
    size_t length = TX_MIN(job->count - first, TX_RUN);
    tx_load_reals(job->from_type, job->from + first * from_bytes, length, reals);
    tx_store_reals(job->to_type, job->to + first * to_bytes, length, reals);
    for (size_t at = 0; at < length; at++)
      if (fabs(reals[at]) > largest)
        overflows += isfinite(reals[at]) && (to_bytes == 1 || isinf(tx_round_to(job->to_type, reals[at])));
  }
  job->overflows += overflows;
}

size_t tx_convert_floats(tx_dtype to_type, void *to, tx_dtype from_type, const void *from, size_t count) {
  float_conversion job = {to_type, from_type, to, from, count, 0};
  tx_parallel_for(convert_runs, &job, (int64_t)((count + TX_RUN - 1) / TX_RUN), tx_workers_for(count));
  return job.overflows;
}

int tx_workers_for(size_t elements) {
  return (int)TX_MIN((size_t)tx_machine_workers(), elements / ELEMENTS_PER_WORKER + 1);
}

// With small pages, touching the memory for the first time costs more than converting into it.
void *tx_allocate_elements(tx_context *context, tx_dtype type, size_t count) {
  char *data = tx_allocate(context, count, (size_t)tx_type_bytes(type));
  tx_ask_for_huge_pages(data, count * (size_t)tx_type_bytes(type));
  return data;
}
