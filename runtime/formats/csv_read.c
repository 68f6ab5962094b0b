// From cells to elements. Each is read straight as the wanted type, so no integer passes through a float.
#include "runtime/formats/csv.h"
#include "runtime/formats/elements.h"
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Far beyond the digits of any cell, and far from overflowing.
enum { LARGEST_EXPONENT = 4 * TX_LONGEST_NUMBER };

typedef struct {
  size_t count;
  tx_cell first;
} tally;

typedef struct {
  tx_context *context;
  const tx_csv *csv;
  tx_dtype type;
  locale_t neutral;
  tally missing, too_large, rounded;
} reading;

static void count(tally *cells, tx_cell cell) { cells->first = cells->count++ ? cells->first : cell; }

static const char *advice(const tx_csv *csv, tx_cell cell) {
  static const char *const marks[] = {",", ".", " ", "'", "\xc2\xa0", "\xe2\x80\xaf", "\xe2\x80\x99"};
  for (int k = 0; k < TX_COUNT(marks); k++)
    if (tx_cell_is_grouped(csv, cell, marks[k]))
      return "remove the thousands separators";
  if (memmem(csv->text + cell.begin, cell.end - cell.begin, "\xc2\xa0", 2))
    return "it has a non-breaking space, U+00A0";
  return "keep only plain numbers, below at most one row of names; other lines start with `# `";
}

// False unless the number is whole and below 2^64. NumPy writes even integers as `1.000e+00`.
static bool read_magnitude(const char *digits, uint64_t *magnitude) {
  const char *end = digits + strcspn(digits, "e");
  long exponent = *end ? strtol(end + 1, NULL, 10) : 0;
  long places = (long)strcspn(digits, ".e") + TX_MAX(TX_MIN(exponent, LARGEST_EXPONENT), -LARGEST_EXPONENT);
  *magnitude = 0;
  for (const char *at = digits; at < end || places > 0; places--) {
    at += at < end && *at == '.';
    int digit = at < end ? *at++ - '0' : 0;
    if (places > 0 ? __builtin_mul_overflow(*magnitude, 10, magnitude) ||
                         __builtin_add_overflow(*magnitude, digit, magnitude)
                   : digit != 0)
      return false;
  }
  return true;
}

static tx_scalar read_integer(const reading *job, tx_cell cell, const tx_spelling *spelling) {
  const char *name = job->csv->wanted.name, *type = tx_type_name(job->type);
  if (spelling->kind <= TX_CELL_MISSING)
    tx_csv_fail(job->context, job->csv, cell,
                "this cell has no value, and `%s` is %s, which has no NaN\nhint: fill it in", name, type);
  bool negative = spelling->plain[0] == '-';
  uint64_t magnitude = 0, limit = negative ? -(uint64_t)tx_type_lowest(job->type).integer
                                           : (uint64_t)tx_type_highest(job->type).integer;
  if (spelling->kind == TX_CELL_SPECIAL ||
      !read_magnitude(spelling->plain + strspn(spelling->plain, "+-"), &magnitude) || magnitude > limit)
    tx_csv_fail(job->context, job->csv, cell, "`%s` is %s, which cannot hold %s", name, type,
                tx_csv_quote(job->context, job->csv, cell));
  return (tx_scalar){.integer = (int64_t)(negative ? -magnitude : magnitude)};
}

// 8-bit floats saturate, so they show an overflow only by standing still.
static bool overflows(tx_dtype type, double value, double rounded) {
  return isinf(rounded) ||
         (fabs(value) > TX_MAX(fabs(rounded), 1) && tx_round_to(type, 2 * value) == rounded);
}

static tx_scalar read_real(reading *job, tx_cell cell, const tx_spelling *spelling) {
  // By way of an f64, an f32 would be rounded twice.
  double value = job->type == TX_F32 ? strtof_l(spelling->plain, NULL, job->neutral)
                                     : strtod_l(spelling->plain, NULL, job->neutral);
  double rounded = tx_round_to(job->type, value);
  if (spelling->kind <= TX_CELL_MISSING)
    count(&job->missing, cell);
  else if (spelling->kind != TX_CELL_SPECIAL && overflows(job->type, value, rounded))
    count(&job->too_large, cell);
  else if (spelling->kind == TX_CELL_INTEGER && strtold_l(spelling->plain, NULL, job->neutral) != rounded)
    count(&job->rounded, cell);
  return (tx_scalar){.real = value};
}

static void remark(const reading *job, tally cells, const char *severity, const char *what) {
  if (cells.count)
    tx_remark_add(job->context,
                  tx_format(job->context, "%s: %s: `%s` has %zu %s %s, the first here", severity,
                            tx_csv_place(job->context, job->csv, cells.first), job->csv->wanted.name,
                            cells.count, cells.count == 1 ? "value" : "values", what));
}

const void *tx_csv_read(tx_context *context, const tx_csv *csv, tx_dtype type) {
  reading job = {context, csv, type, .neutral = tx_neutral_locale(context)};
  void *elements = tx_allocate_elements(context, type, (size_t)csv->cells.count);
  for (int at = 0; at < csv->cells.count; at++) {
    tx_cell cell = csv->cells.items[at];
    tx_spelling spelling;
    tx_cell_spell(csv, cell, &spelling);
    if (spelling.kind >= TX_CELL_NAME)
      tx_csv_fail(context, csv, cell, "`%s` is not a number\nhint: %s", tx_csv_quote(context, csv, cell),
                  advice(csv, cell));
    tx_store_scalar(type, elements, (size_t)at,
                    tx_is_float(type) ? read_real(&job, cell, &spelling)
                                      : read_integer(&job, cell, &spelling));
  }
  remark(&job, job.missing, "note", "missing and read as NaN");
  remark(&job, job.too_large, "warning", tx_format(context, "too large for %s", tx_type_name(type)));
  remark(&job, job.rounded, "warning", tx_format(context, "whole but rounded by %s", tx_type_name(type)));
  return elements;
}
