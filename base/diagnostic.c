#include "base/diagnostic.h"
#include "base/writer.h"
#include <ctype.h>
#include <string.h>

// A quoted line is cut to this many bytes on either side of the place.
enum { QUOTE_REACH = 120, LONGEST_SPELLING = 128, LONGEST_PRINTABLE = 200 };

static bool continues_character(char byte) { return ((unsigned char)byte & 0xc0) == 0x80; }

int tx_count_characters(const char *begin, const char *end) {
  int count = 0;
  for (; begin < end; begin++)
    count += !continues_character(*begin);
  return count;
}

static const char *place(tx_span span) {
  return span.source->text + TX_MIN(span.offset, span.source->length);
}

static const char *line_begin(tx_span span) {
  const char *text = span.source->text, *newline = memrchr(text, '\n', (size_t)(place(span) - text));
  return newline ? newline + 1 : text;
}

int tx_span_line(tx_span span) {
  int line = 1;
  for (const char *at = span.source->text, *end = place(span); at < end; at++)
    line += *at == '\n';
  return line;
}

const char *tx_span_place(tx_context *context, tx_span span) {
  return tx_format(context, "%s:%d:%d", span.source->path, tx_span_line(span),
                   1 + tx_count_characters(line_begin(span), place(span)));
}

static void quoted_part(tx_span span, const char **begin, const char **end) {
  const char *at = place(span), *first = line_begin(span), *last = strchrnul(at, '\n');
  *begin = at - TX_MIN(at - first, QUOTE_REACH);
  *end = at + TX_MIN(last - at, QUOTE_REACH);
  while (*begin < at && continues_character(**begin))
    ++*begin;
  while (*end < last && continues_character(**end))
    ++*end;
}

const char *tx_span_line_text(tx_context *context, tx_span span) {
  const char *begin, *end;
  quoted_part(span, &begin, &end);
  char *text = tx_copy_text(context, begin, (size_t)(end - begin));
  // Control characters would move a terminal's cursor away from the mark.
  for (ptrdiff_t i = 0; i < end - begin; i++)
    if ((unsigned char)text[i] < ' ' || text[i] == 0x7f)
      text[i] = ' ';
  return text;
}

static void write_quote(tx_writer *writer, tx_span span) {
  const char *begin, *end, *at = place(span);
  quoted_part(span, &begin, &end);
  tx_write(writer, "\n%5d | %s", tx_span_line(span), tx_span_line_text(writer->context, span));
  tx_write(writer, "\n      | %*s^", tx_count_characters(begin, at), "");
  for (int rest = tx_count_characters(at, at + TX_MIN(end - at, (ptrdiff_t)span.length)); rest > 1; rest--)
    tx_write(writer, "~");
}

const char *tx_describe_at(tx_context *context, tx_span span, const char *severity, const char *message,
                           const char *hint) {
  tx_writer writer = {.context = context};
  if (span.source)
    tx_write(&writer, "%s: ", tx_span_place(context, span));
  tx_write(&writer, "%s: %s", severity, message);
  if (span.source)
    write_quote(&writer, span);
  if (hint)
    tx_write(&writer, "\nhint: %s", hint);
  return tx_written(&writer);
}

void tx_fail_at(tx_context *context, tx_span span, const char *hint, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *message = tx_format_list(context, format, arguments);
  va_end(arguments);
  tx_fail(context, TX_ERROR_PROGRAM, "%s", tx_describe_at(context, span, "error", message, hint));
}

void tx_remark_add(tx_context *context, const char *text) {
  tx_remark **link = &context->first_remark;
  for (; *link; link = &(*link)->next)
    if (strcmp((*link)->text, text) == 0)
      return;
  *link = TX_NEW(context, tx_remark);
  (*link)->text = text;
}

const char *tx_without_controls(tx_context *context, const char *text, size_t length) {
  char *copy = tx_copy_text(context, text, length);
  for (size_t at = 0; at < length; at++)
    if ((unsigned char)copy[at] < ' ' || copy[at] == 0x7f)
      copy[at] = '?';
  return copy;
}

const char *tx_printable(tx_context *context, const char *text) {
  size_t length = strnlen(text, LONGEST_PRINTABLE);
  while (length && continues_character(text[length]))
    length--;
  return tx_without_controls(context, text, length);
}

// Insertions, deletions, replacements and swaps of neighbours, ignoring case.
static size_t edit_distance(const char *a, size_t a_length, const char *b, size_t b_length) {
  size_t rows[3][LONGEST_SPELLING + 1] = {{0}};
  for (size_t i = 0; i <= a_length; i++) {
    size_t *row = rows[i % 3], *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];
    for (size_t j = 0; j <= b_length; j++) {
      if (i == 0 || j == 0) {
        row[j] = i + j;
        continue;
      }
      size_t replace = above[j - 1] + (tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]));
      row[j] = TX_MIN(replace, TX_MIN(above[j], row[j - 1]) + 1);
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
        row[j] = TX_MIN(row[j], two_above[j - 2] + 1);
    }
  }
  return rows[a_length % 3][b_length];
}

void tx_speller_offer(tx_speller *speller, const char *candidate) {
  size_t wanted_length = strlen(speller->wanted), length = strlen(candidate);
  if (TX_MAX(wanted_length, length) > LONGEST_SPELLING)
    return;
  size_t distance = edit_distance(speller->wanted, wanted_length, candidate, length);
  if (speller->nearest && distance >= speller->distance)
    return;
  speller->nearest = candidate;
  speller->distance = distance;
  if (distance <= (wanted_length + 1) / 3)
    speller->best = candidate;
}
