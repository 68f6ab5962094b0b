// Stands between the lexer and the parser: decides where a line goes on, and words syntax errors.
#include "frontend/syntax/tokens.h"
#include "base/writer.h"
#include "frontend/syntax/parser.h"
#include <ctype.h>
#include <string.h>

// parser.y declares the tokens in runs, so that these are ranges.
static bool is_binary(int kind) { return kind >= TX_TOKEN_FALLBACK && kind <= TX_TOKEN_POWER; }
static bool continues_line(int kind) {
  return (kind >= TX_TOKEN_FALLBACK && kind <= TX_TOKEN_UPDATE) || kind == ',' || kind == '=';
}
static bool is_keyword(int kind) { return kind >= TX_TOKEN_SIZE && kind <= TX_TOKEN_FOR; }

static bool is_word(tx_token token, const char *word) {
  return token.kind == TX_TOKEN_NAME && strcmp(token.node->name, word) == 0;
}

// `scan` and `mesh` are keywords only where they start a statement and a name follows on their line.
static bool starts_a_statement(const tx_reader *reader, tx_token token, const char *word) {
  int last = reader->last.kind;
  if (!is_word(token, word) ||
      (last != TX_TOKEN_YYEOF && last != TX_TOKEN_NEWLINE && last != TX_TOKEN_SEMICOLON && last != '{'))
    return false;
  const char *rest = reader->source->text + token.span.offset + token.span.length;
  rest += strspn(rest, " \t");
  return isalpha((unsigned char)*rest) || *rest == '_' || (unsigned char)*rest >= 0x80;
}

// Likewise `in`, where it follows an operand within brackets.
static bool marks_a_dimension(const tx_reader *reader, tx_token token) {
  int last = reader->last.kind;
  return is_word(token, "in") && reader->brackets.count > 0 &&
         (last == TX_TOKEN_NAME || last == TX_TOKEN_INTEGER || last == TX_TOKEN_MEMBER || last == ')' ||
          last == ']');
}

tx_token tx_next_token(tx_reader *reader) {
  if (!reader->holding)
    tx_lexer_scan(reader);
  tx_token token = reader->scanned;
  while (reader->scanned.kind == TX_TOKEN_NEWLINE)
    tx_lexer_scan(reader);
  int next = reader->scanned.kind;
  bool goes_on = reader->brackets.count || continues_line(reader->last.kind) || is_binary(next) ||
                 next == '{' || next == TX_TOKEN_ELSE;
  reader->holding = token.kind == TX_TOKEN_NEWLINE && !goes_on;
  if (!reader->holding && next != TX_TOKEN_YYEOF)
    token = reader->scanned;
  else if (!reader->holding) // it keeps the place of the line's end, which says more than the file's
    token.kind = TX_TOKEN_YYEOF;
  token.kind = starts_a_statement(reader, token, "scan")   ? TX_TOKEN_SCAN
               : starts_a_statement(reader, token, "mesh") ? TX_TOKEN_MESH
               : marks_a_dimension(reader, token)          ? TX_TOKEN_IN
                                                           : token.kind;
  if (token.kind == '(' || token.kind == '[')
    TX_PUSH(reader->context, reader->brackets, token.span);
  if ((token.kind == ')' || token.kind == ']') && reader->brackets.count)
    reader->brackets.count--;
  reader->before_last = reader->last;
  return reader->last = token;
}

static const char *hint_for(const tx_reader *reader, tx_span span) {
  if (reader->last.kind == TX_TOKEN_IN)
    return "`in` marks a dimension of a declared tensor; to cut any other, write `shard(x, dimension, axis)`";
  if (reader->brackets.count) {
    tx_span open = reader->brackets.items[reader->brackets.count - 1];
    if (reader->last.kind == TX_TOKEN_YYEOF || tx_span_line(open) < tx_span_line(span))
      return tx_format(reader->context, "the `%s` on line %d is still open",
                       tx_span_text(reader->context, open), tx_span_line(open));
    if (reader->last.kind == ':')
      return "there are no slices with `:`; write `y[i < n] = x[start + i]`";
  }
  if (reader->last.kind == TX_TOKEN_REAL && span.source->text[span.offset] == '.')
    return "a numbered member of a group is written `model.h[0]`";
  if (reader->last.kind == TX_TOKEN_IF && !is_keyword(reader->before_last.kind))
    return "`if` starts a statement, or guards an update; " TX_USE_WHERE;
  if (reader->last.kind == TX_TOKEN_WHILE && !is_keyword(reader->before_last.kind))
    return "a loop is `for t < n { ... }`, or `for t < n while condition { ... }`";
  if (reader->last.kind == TX_TOKEN_ELSE && !is_keyword(reader->before_last.kind))
    return "`else` follows the `}` of an `if`";
  if (reader->before_last.kind == '}' && strcmp(tx_span_text(reader->context, span), "elif") == 0)
    return "write `else if`";
  // In `state = 3`, the parser takes the word for the start of a declaration and stops at the `=`.
  tx_token word = is_keyword(reader->last.kind) ? reader->last : reader->before_last;
  return is_keyword(word.kind)
             ? tx_format(reader->context, "`%s` is a reserved word", tx_span_text(reader->context, word.span))
             : NULL;
}

void tx_reject_token(const tx_reader *reader, tx_span span, const char *const *expected, int count) {
  tx_writer message = {.context = reader->context};
  for (int k = 0; k < count; k++)
    tx_write(&message, "%s%s", k == 0 ? "expected " : k == count - 1 ? " or " : ", ", expected[k]);
  tx_write(&message, "%s", count ? ", not " : "did not expect ");
  if (reader->last.kind == TX_TOKEN_YYEOF || reader->last.kind == TX_TOKEN_NEWLINE)
    tx_write(&message, "the end of the %s", reader->last.kind == TX_TOKEN_NEWLINE ? "line" : "file");
  else
    tx_write(&message, "`%s`", tx_span_text(reader->context, span));
  tx_fail_at(reader->context, span, hint_for(reader, span), "%s", tx_written(&message));
}

tx_statements tx_parse_source(tx_context *context, const tx_source *source) {
  tx_reader reader = {.context = context, .source = source};
  tx_lexer_start(&reader);
  tx_yyparse(&reader, context);
  return reader.program;
}
