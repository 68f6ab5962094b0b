// Tensors written on the command line: a number, or nested lists of them.
#include "cli/tensor_text.h"
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SPACES " \t\r\n"

enum { LONGEST_QUOTE = 24 };

typedef struct {
  tx_context *context;
  const char *name, *at;
  tx_dtype type;
  int rank; // -1 until the first number or empty list shows it
  int64_t shape[TX_MAX_RANK];
  bool measured[TX_MAX_RANK];
  TX_VECTOR(tx_scalar) values;
} parser;

static bool read_real(const char *word, double *value) {
  bool truth = strcasecmp(word, "true") == 0;
  if (truth || strcasecmp(word, "false") == 0) {
    *value = truth;
    return true;
  }
  char *end;
  *value = strtod(word, &end);
  return end != word && !*end;
}

// What starts like a number and is neither a file nor named like one is a number gone wrong, such as `0,5`.
bool tx_looks_literal(const char *text) {
  text += strspn(text, SPACES);
  double value;
  if (read_real(text, &value))
    return true;
  return (isdigit((unsigned char)text[text[0] == '-']) || text[0] == '[' || text[0] == '(') &&
         !strchr(text, '/') && tx_file_format_of(text) == TX_FORMAT_NONE && access(text, F_OK) != 0;
}

static _Noreturn void malformed(const parser *in, const char *expected) {
  TX_MISUSE(in->context, "the literal for `%s` is malformed: expected %s at %s", in->name, expected,
            *in->at ? tx_format(in->context, "`%.*s`", LONGEST_QUOTE, in->at) : "its end");
}

static _Noreturn void ragged(const parser *in) {
  TX_REFUSE(in->context, TX_ERROR_PROGRAM,
            "the literal for `%s` is ragged: its rows differ in length or depth", in->name);
}

static bool accept(parser *in, char mark) {
  in->at += strspn(in->at, SPACES);
  bool found = *in->at == mark;
  in->at += found;
  return found;
}

// Digits are read exactly. Any other spelling, such as 1e3, must be a whole number that an f64 holds exactly.
static bool read_magnitude(const char *word, double real, uint64_t *magnitude) {
  const char *digits = word + (*word == '-' || *word == '+');
  char *end;
  errno = 0;
  *magnitude = strtoull(digits, &end, strncasecmp(digits, "0x", 2) == 0 ? 16 : 10);
  if (!*end)
    return errno == 0;
  if (real != trunc(real) || fabs(real) >= 0x1p53)
    return false;
  *magnitude = (uint64_t)fabs(real);
  return true;
}

static tx_scalar parse_number(parser *in) {
  size_t length = strcspn(in->at, SPACES ",[]");
  char *word = tx_allocate(in->context, length + 1, 1), *end = word;
  for (size_t k = 0; k < length; k++)
    if (in->at[k] != '_' || k == 0)
      *end++ = in->at[k];
  double real;
  if (!read_real(word, &real))
    malformed(in, "a number");
  in->at += length;
  if (tx_is_float(in->type))
    return (tx_scalar){.real = real};
  uint64_t magnitude, limit = real < 0 ? -(uint64_t)tx_type_lowest(in->type).integer
                                       : (uint64_t)tx_type_highest(in->type).integer;
  if (!read_magnitude(word, real, &magnitude) || magnitude > limit)
    TX_REFUSE(in->context, TX_ERROR_PROGRAM, "`%s` is %s, which cannot hold %s", in->name,
              tx_type_name(in->type), word);
  return (tx_scalar){.integer = (int64_t)(real < 0 ? -magnitude : magnitude)};
}

static void require_rank(parser *in, int rank) {
  if (in->rank >= 0 && in->rank != rank)
    ragged(in);
  in->rank = rank;
}

static void parse_value(parser *in, int depth) {
  if (!accept(in, '[')) {
    TX_PUSH(in->context, in->values, parse_number(in));
    require_rank(in, depth);
    return;
  }
  if (depth == TX_MAX_RANK)
    TX_REFUSE(in->context, TX_ERROR_PROGRAM, "the literal for `%s` has more than %d dimensions", in->name,
              TX_MAX_RANK);
  int64_t length = 0;
  while (!accept(in, ']')) {
    parse_value(in, depth + 1);
    length++;
    if (!accept(in, ',') && *in->at != ']')
      malformed(in, "`,` or `]`");
  }
  if (length == 0)
    require_rank(in, depth + 1);
  if (in->measured[depth] && in->shape[depth] != length)
    ragged(in);
  in->measured[depth] = true;
  in->shape[depth] = length;
}

tx_tensor tx_parse_literal(tx_context *context, const char *name, tx_dtype type, const char *text) {
  parser in = {.context = context, .name = name, .at = text, .type = type, .rank = -1};
  parse_value(&in, 0);
  if (!accept(&in, 0))
    malformed(&in, "nothing more");
  tx_tensor tensor = tx_tensor_new(context, name, type, in.rank, in.shape);
  for (int at = 0; at < in.values.count; at++)
    tx_store_scalar(type, (void *)tensor.data, (size_t)at, in.values.items[at]);
  return tensor;
}
