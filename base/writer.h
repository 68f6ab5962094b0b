// Builds text. The writer owns braces, indentation and newlines, so an emitter is shaped like its output.
#pragma once

#include "base/context.h"

// Start one as `{.context = context}`.
typedef struct {
  tx_context *context;
  char *bytes;
  size_t length, capacity;
  int depth;
} tx_writer;

void tx_write_bytes(tx_writer *writer, const void *bytes, size_t length);
void tx_write(tx_writer *writer, const char *format, ...) TX_PRINTF(2);
void tx_write_line(tx_writer *writer, const char *format, ...) TX_PRINTF(2); // indented, with a newline
void tx_write_open(tx_writer *writer, const char *format, ...) TX_PRINTF(2); // a line that ends in ` {`
void tx_write_close(tx_writer *writer, const char *suffix);                  // the matching `}`
void tx_end_line(tx_writer *writer); // without the spaces that it would end in

// All that was written, terminated. Later writes may change it.
const char *tx_written(const tx_writer *writer);

// The shortest decimal that reads back as `value`, as a float if `single`.
const char *tx_format_real(tx_context *context, double value, bool single);
