// Writes a tensor as text that reads back exactly: a line for each row, or for each element of a vector.
#include "runtime/formats/formats.h"
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { WORD_BYTES = 40, PIECE_BYTES = 1 << 16 };

// NumPy reads an f32 by way of an f64, and so rounds twice.
static bool reads_back(const char *word, double value, bool single) {
  return single ? strtof(word, NULL) == value && (float)strtod(word, NULL) == value
                : strtod(word, NULL) == value;
}

// A whole float keeps its `.0`, so that no reader takes it for an integer or for pandas' numbering.
static void spell_real(char *word, double value, bool single) {
  for (int digits = single ? FLT_DIG : DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
    snprintf(word, WORD_BYTES, "%.*g", digits, isnan(value) ? fabs(value) : value);
    if (isnan(value) || reads_back(word, value, single))
      break;
  }
  if (!word[strspn(word, "-0123456789")])
    memcpy(word + strlen(word), ".0", sizeof ".0");
}

static void spell(char *word, const tx_tensor *tensor, size_t at) {
  tx_scalar value = tx_load_scalar(tensor->type, tensor->data, at);
  if (tx_is_float(tensor->type))
    spell_real(word, value.real, tensor->type != TX_F64);
  else if (tensor->type == TX_U64)
    snprintf(word, WORD_BYTES, "%" PRIu64, (uint64_t)value.integer);
  else
    snprintf(word, WORD_BYTES, "%" PRId64, value.integer);
}

static bool counts(const tx_tensor *tensor, size_t count, size_t stride) {
  for (size_t at = 0; at < count; at++)
    if (tx_load_scalar(tensor->type, tensor->data, at * stride).integer != (int64_t)at)
      return false;
  return true;
}

static bool looks_numbered(const tx_tensor *tensor, size_t rows, size_t columns) {
  return !tx_is_float(tensor->type) && rows > 1 &&
         (counts(tensor, columns, 1) || (columns > 1 && counts(tensor, rows, columns)));
}

void tx_csv_produce(tx_context *context, const tx_tensor *tensor, char separator, tx_sink *sink,
                    void *state) {
  size_t elements = tx_tensor_elements(tensor), columns = tensor->rank == 2 ? (size_t)tensor->shape[1] : 1;
  tx_writer piece = {.context = context};
  // `+0` is 0 to every reader, where a comment or a header would trip some, and pandas never numbers so.
  if (elements && looks_numbered(tensor, elements / columns, columns))
    tx_write(&piece, "+");
  for (size_t at = 0; at < elements; at++) {
    char word[WORD_BYTES];
    spell(word, tensor, at);
    tx_write_bytes(&piece, word, strlen(word));
    tx_write_bytes(&piece, (at + 1) % columns ? &separator : "\n", 1);
    if (piece.length >= PIECE_BYTES || at + 1 == elements) {
      sink(state, piece.bytes, piece.length);
      piece.length = 0;
    }
  }
}
