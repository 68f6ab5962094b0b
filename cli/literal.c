// Tensors written on the command line: a number, or nested lists of them.
#include "cli/tensor_text.h"
#include <ctype.h>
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

// What starts like a number and is neither a file nor named like one is a number gone wrong, such as `0,5`.
bool tx_looks_literal(const char *text) {
  text += strspn(text, SPACES);
  if (tx_parse_number(text, TX_F64, &(tx_scalar){0}) != TX_NO_NUMBER)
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

static tx_scalar parse_number(parser *in) {
  size_t length = strcspn(in->at, SPACES ",[]");
  char *word = tx_allocate(in->context, length + 1, 1), *end = word;
  for (size_t k = 0; k < length; k++)
    if (in->at[k] != '_' || k == 0)
      *end++ = in->at[k];
  tx_scalar value;
  tx_number_fit fit = tx_parse_number(word, in->type, &value);
  if (fit == TX_NO_NUMBER)
    malformed(in, "a number");
  if (fit == TX_NUMBER_UNFIT)
    TX_REFUSE(in->context, TX_ERROR_PROGRAM, "`%s` is %s, which cannot hold %s", in->name,
              tx_type_name(in->type), word);
  in->at += length;
  return value;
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
