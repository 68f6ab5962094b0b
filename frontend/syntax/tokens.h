// What the lexer and the parser share.
#pragma once

#include "frontend/syntax/ast.h"

#define TX_USE_WHERE "choose between values with `where(condition, a, b)`"

typedef struct {
  int kind;
  tx_span span;
  tx_syntax *node; // of a name, a literal or an operator
} tx_token;

typedef struct {
  tx_context *context;
  const tx_source *source;
  void *scanner;
  tx_token scanned;            // the last that the lexer matched
  bool follows_target;         // the one before it may end the left side of an update
  bool holding;                // `scanned` was looked at, and the parser has yet to get it
  tx_token last, before_last;  // that the parser got
  TX_VECTOR(tx_span) brackets; // those still open
  tx_statements program;
} tx_reader;

void tx_lexer_start(tx_reader *reader);

// Matches one token into `reader->scanned`. Every end of a line is one.
void tx_lexer_scan(tx_reader *reader);

// The next token for the parser, which gets only the ends of lines that end a statement.
tx_token tx_next_token(tx_reader *reader);

// Explains why the parser cannot take the token at `span`. `expected` names what it could have taken.
_Noreturn void tx_reject_token(const tx_reader *reader, tx_span span, const char *const *expected, int count);
