#include "runtime/formats/elements.h"
#include "base/machine.h"
#include "ir/lanes.h"
#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { REAL_FRACTION_BITS = DBL_MANT_DIG - 1, REAL_BIAS = DBL_MAX_EXP - 1 };
enum { ELEMENTS_PER_WORKER = 1 << 18 };

void tx_load_reals(const tx_tensor *tensor, size_t first, size_t count, double *reals) {
  tx_dtype type = tensor->type;
  tx_scalar lanes[TX_RUN];
  tx_lanes_load(type, tensor->data, (int64_t)first, 1, lanes, (int)count);
  for (size_t at = 0; at < count; at++)
    reals[at] = tx_is_float(type) ? lanes[at].real
                : type == TX_U64  ? (double)(uint64_t)lanes[at].integer
                                  : (double)lanes[at].integer;
}

// A normal number is narrowed by shifting its bits. All else is rare, and left to ir/type.h. This is inlined,
// so that each type gets a loop of its own with its format as constants.
static inline __attribute__((always_inline)) void store_narrow(tx_dtype type, size_t bytes, int fraction_bits,
                                                               uint64_t bias, char *data, size_t count,
                                                               const double *reals) {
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

void tx_store_reals(tx_dtype type, void *data, size_t count, const double *reals) {
  switch (type) {
  case TX_F8E4M3: store_narrow(TX_F8E4M3, 1, 3, 7, data, count, reals); break;
  case TX_F8E5M2: store_narrow(TX_F8E5M2, 1, 2, 15, data, count, reals); break;
  case TX_F16: store_narrow(TX_F16, 2, 10, 15, data, count, reals); break;
  case TX_BF16: store_narrow(TX_BF16, 2, 7, 127, data, count, reals); break;
  case TX_F32:
    for (size_t at = 0; at < count; at++)
      memcpy((char *)data + at * sizeof(float), &(float){(float)reals[at]}, sizeof(float));
    break;
  default: memcpy(data, reals, count * sizeof *reals);
  }
}

typedef struct {
  size_t elements, per_share;
  tx_piece_work *work;
  void *state;
} sharing;

static void do_shares(void *state, int worker, int64_t begin, int64_t end) {
  (void)worker;
  const sharing *job = state;
  for (int64_t share = begin; share < end; share++) {
    size_t first = (size_t)share * job->per_share, stop = TX_MIN(first + job->per_share, job->elements);
    for (; first < stop; first += TX_RUN)
      job->work(job->state, (int)share, first, TX_MIN(stop - first, TX_RUN));
  }
}

void tx_for_pieces(size_t elements, tx_piece_work *work, void *state) {
  size_t pieces = elements / TX_RUN + 1;
  sharing job = {elements, (pieces / TX_SHARES + 1) * TX_RUN, work, state};
  int workers = (int)TX_MIN((size_t)tx_machine_workers(), elements / ELEMENTS_PER_WORKER + 1);
  tx_parallel_for(do_shares, &job, TX_SHARES, workers);
}

// 8-bit floats saturate, so they have no infinity to show it.
static bool overflows(tx_dtype type, double value) {
  return isfinite(value) && (isinf(tx_round_to(type, value)) || fabs(value) > tx_round_to(type, INFINITY));
}

typedef struct {
  const tx_tensor *from;
  tx_dtype type;
  char *to;
  _Atomic size_t overflows;
} float_conversion;

static void convert_piece(void *state, int share, size_t first, size_t count) {
  (void)share;
  float_conversion *job = state;
  double reals[TX_RUN], harmless = job->type < TX_F16 ? 448 : 65504; // the largest f8e4m3 and f16
  tx_load_reals(job->from, first, count, reals);
  tx_store_reals(job->type, job->to + first * (size_t)tx_type_bytes(job->type), count, reals);
  size_t lost = 0;
  for (size_t at = 0; at < count; at++)
    lost += fabs(reals[at]) > harmless && overflows(job->type, reals[at]);
  job->overflows += lost;
}

size_t tx_convert_floats(tx_dtype to_type, void *to, tx_dtype from_type, const void *from, size_t count) {
  float_conversion job = {&(tx_tensor){.type = from_type, .data = from}, to_type, to, 0};
  tx_for_pieces(count, convert_piece, &job);
  return job.overflows;
}

static long double read_rounding(const char *text, int direction) {
  int usual = fegetround();
  fesetround(direction);
  long double value = strtold(text, NULL);
  fesetround(usual);
  return value;
}

// NumPy writes even integers as `1.000e+00`. A long double holds any of 64 bits, and it has lost no digit if
// the direction of rounding makes no difference.
static tx_number_fit parse_integer(const char *text, bool digits_only, tx_dtype type, tx_scalar *value) {
  long double exact = digits_only ? strtold(text, NULL) : read_rounding(text, FE_UPWARD);
  if ((!digits_only && exact != read_rounding(text, FE_DOWNWARD)) || exact != truncl(exact) ||
      exact < tx_type_lowest(type).integer || exact > (uint64_t)tx_type_highest(type).integer)
    return TX_NUMBER_UNFIT;
  value->integer = exact < 0 ? (int64_t)exact : (int64_t)(uint64_t)exact;
  return TX_NUMBER_FITS;
}

tx_number_fit tx_parse_number(const char *text, tx_dtype type, tx_scalar *value) {
  text = strcasecmp(text, "true") == 0 ? "1" : strcasecmp(text, "false") == 0 ? "0" : text;
  char *end;
  // By way of an f64, an f32 would be rounded twice.
  double real = type == TX_F32 ? strtof(text, &end) : strtod(text, &end);
  if (end == text || *end)
    return TX_NO_NUMBER;
  value->real = real;
  bool digits_only = !text[strspn(text, "+-0123456789")];
  if (!tx_is_float(type))
    return parse_integer(text, digits_only, type, value);
  if (isinf(real) ? !strpbrk(text, "nN") : overflows(type, real))
    return TX_NUMBER_TOO_LARGE;
  return digits_only && strtold(text, NULL) != tx_round_to(type, real) ? TX_NUMBER_ROUNDED : TX_NUMBER_FITS;
}
