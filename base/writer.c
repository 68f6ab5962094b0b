#include "base/writer.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void tx_write_bytes(tx_writer *writer, const void *bytes, size_t length) {
  if (writer->length + length >= writer->capacity) {
    size_t capacity = 2 * (writer->length + length) + 32;
    char *grown = tx_allocate(writer->context, capacity, 1);
    writer->bytes = writer->length ? memcpy(grown, writer->bytes, writer->length) : grown;
    writer->capacity = capacity;
  }
  if (length)
    memcpy(writer->bytes + writer->length, bytes, length);
  writer->length += length;
  writer->bytes[writer->length] = '\0';
}

static void write_list(tx_writer *writer, int depth, const char *format, va_list arguments, const char *end) {
  const char *text = tx_format_list(writer->context, format, arguments);
  for (int level = 0; *text && level < depth; level++)
    tx_write_bytes(writer, "  ", 2);
  tx_write_bytes(writer, text, strlen(text));
  tx_write_bytes(writer, end, strlen(end));
}

void tx_write(tx_writer *writer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_list(writer, 0, format, arguments, "");
  va_end(arguments);
}

void tx_write_line(tx_writer *writer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_list(writer, writer->depth, format, arguments, "\n");
  va_end(arguments);
}

void tx_write_open(tx_writer *writer, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_list(writer, writer->depth++, format, arguments, " {\n");
  va_end(arguments);
}

void tx_write_close(tx_writer *writer, const char *suffix) {
  writer->depth--;
  tx_write_line(writer, "}%s", suffix);
}

void tx_end_line(tx_writer *writer) {
  while (writer->length && writer->bytes[writer->length - 1] == ' ')
    writer->length--;
  tx_write_bytes(writer, "\n", 1);
}

const char *tx_written(const tx_writer *writer) { return writer->bytes ? writer->bytes : ""; }

const char *tx_format_real(tx_context *context, double value, bool single) {
  value = single ? (float)value : value;
  if (!isfinite(value))
    return isnan(value) ? "nan" : value < 0 ? "-inf" : "inf";
  char digits[48];
  for (int precision = 6; precision <= 17; precision++) {
    snprintf(digits, sizeof digits, "%.*g", precision, value);
    if ((single ? strtof(digits, NULL) : strtod(digits, NULL)) == value)
      break;
  }
  return tx_format(context, "%s", digits);
}
