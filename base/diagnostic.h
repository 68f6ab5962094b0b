// Messages that point into a source file.
#pragma once

#include "base/context.h"

// Text is UTF-8 with no byte-order mark. Its lines end in '\n', and a zero byte follows the last.
typedef struct {
  const char *path, *text;
  size_t length;
} tx_source;

// A place in a source, in bytes. With no source it is nowhere.
typedef struct {
  const tx_source *source;
  uint32_t offset, length;
} tx_span;

// A note or warning, as whole text with no final newline.
typedef struct tx_remark {
  struct tx_remark *next;
  const char *text;
} tx_remark;

int tx_span_line(tx_span span);
const char *tx_span_place(tx_context *context, tx_span span); // `file:line:column`
const char *tx_span_line_text(tx_context *context, tx_span span);

// `file:line:column: severity: message`, then the line with the place marked, then the hint if there is one.
const char *tx_describe_at(tx_context *context, tx_span span, const char *severity, const char *message,
                           const char *hint);

// Fails with TX_ERROR_PROGRAM. `hint` may be NULL.
_Noreturn void tx_fail_at(tx_context *context, tx_span span, const char *hint, const char *format, ...)
    TX_PRINTF(4);

// Adds a remark to the context, unless it has that one already.
void tx_remark_add(tx_context *context, const char *text);

int tx_count_characters(const char *begin, const char *end); // of UTF-8

// Text from a file, made fit for a message: short, and without control characters.
const char *tx_printable(tx_context *context, const char *text);
const char *tx_without_controls(tx_context *context, const char *text, size_t length);

// Finds what a misspelt name meant: start as `{.wanted = name}`, offer every candidate, then read `best`,
// which stays NULL if none is close, or `nearest`, which may be far.
typedef struct {
  const char *wanted, *best, *nearest;
  size_t distance;
} tx_speller;

void tx_speller_offer(tx_speller *speller, const char *candidate);
