// Cuts text into lines and cells, and points at them in messages. Quotes are those of RFC 4180.
#include "frontend/text.h"
#include "runtime/formats/csv.h"
#include <string.h>

const char *tx_csv_place(tx_context *context, const tx_csv *csv, tx_cell cell) {
  unsigned line = 1, column = 1;
  for (const char *at = csv->text; at < csv->text + cell.begin; at++) {
    line += *at == '\n';
    column = *at == '\n' ? 1 : column + ((*at & 0xc0) != 0x80);
  }
  return tx_format(context, "%s:%u:%u", csv->path, line, column);
}

const char *tx_csv_quote(tx_context *context, const tx_csv *csv, tx_cell cell) {
  const char *text = tx_copy_text(context, csv->text + cell.begin, cell.end - cell.begin);
  return tx_as_utf8(context, tx_printable(context, text));
}

void tx_csv_fail(tx_context *context, const tx_csv *csv, tx_cell cell, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *cause = tx_format_list(context, format, arguments);
  va_end(arguments);
  tx_file_fail(context, tx_csv_place(context, csv, cell), "%s", cause);
}

void tx_csv_note(tx_context *context, const tx_csv *csv, tx_cell cell, const char *text) {
  tx_remark_add(context, tx_format(context, "note: %s: %s", tx_csv_place(context, csv, cell), text));
}

// A spreadsheet writes `#N/A` or `#DIV/0!` for a failed formula, and `###` for a narrow column. To take one
// for a comment would lose its row.
static bool is_comment(const char *text) {
  if (*text != '#')
    return false;
  size_t hashes = strspn(text, "#"), word = strcspn(text, ",;\t \n");
  if (hashes == word)
    return hashes == 1 || text[word] == ' ' || text[word] == '\n' || !text[word];
  bool shouted = text[1] >= 'A' && text[1] <= 'Z' && strchr("!?", text[word - 1]);
  return !shouted && !(text[1] == 'N' && word <= 4 && strchr("/V", text[2]));
}

static uint32_t closing_quote(tx_context *context, const tx_csv *csv, uint32_t opening) {
  const char *at = strchr(csv->text + opening + 1, '"');
  while (at && at[1] == '"')
    at = strchr(at + 2, '"');
  if (!at)
    tx_csv_fail(context, csv, (tx_cell){opening, opening}, "this `\"` is never closed");
  return (uint32_t)(at - csv->text);
}

static uint32_t end_of_line(tx_context *context, const tx_csv *csv, uint32_t begin) {
  uint32_t at = begin;
  for (; csv->text[at] && csv->text[at] != '\n'; at++)
    if (csv->text[at] == '"' && (at == begin || strchr(",;\t ", csv->text[at - 1])))
      at = closing_quote(context, csv, at);
  return at;
}

static bool names_separator(const char *line) {
  return strncmp(line, "sep=", 4) == 0 && line[4] && strchr(",;\t|", line[4]) && line[5] == '\n';
}

void tx_csv_find_lines(tx_context *context, tx_csv *csv) {
  const char *text = csv->text;
  tx_cell blank = {0};
  if (names_separator(text))
    csv->separator = text[4];
  for (uint32_t at = csv->separator ? 6 : 0, end; text[at]; at = end + (text[end] != 0)) {
    const char *start = text + at + strspn(text + at, " ");
    bool comment = is_comment(start);
    end = comment ? at + (uint32_t)strcspn(text + at, "\n") : end_of_line(context, csv, at);
    if (comment) {
      csv->commented |= csv->lines.count == 0;
    } else if (start < text + end) {
      TX_PUSH(context, csv->lines, (tx_cell){at, end});
      csv->gap = blank;
    } else if (csv->lines.count && !blank.end) {
      blank = (tx_cell){at, end};
    }
  }
}

static bool is_blank(char character) { return character == ' ' || character == '\t'; }

static bool separates(const tx_csv *csv, char character) {
  return csv->separator == ' ' ? is_blank(character) : character == csv->separator;
}

static void skip_padding(const tx_csv *csv, tx_cell *rest) {
  while (rest->begin < rest->end && is_blank(csv->text[rest->begin]) &&
         (csv->separator != '\t' || csv->text[rest->begin] != '\t'))
    rest->begin++;
}

tx_cell tx_cell_trimmed(const tx_csv *csv, tx_cell cell) {
  while (cell.begin < cell.end && is_blank(csv->text[cell.begin]))
    cell.begin++;
  while (cell.begin < cell.end && is_blank(csv->text[cell.end - 1]))
    cell.end--;
  return cell;
}

// Leaves `rest` at the separator that follows.
static tx_cell take_cell(tx_context *context, const tx_csv *csv, tx_cell *rest) {
  skip_padding(csv, rest);
  uint32_t begin = rest->begin;
  bool quoted = begin < rest->end && csv->text[begin] == '"';
  uint32_t closing = quoted ? closing_quote(context, csv, begin) : begin;
  for (rest->begin = closing; rest->begin < rest->end && !separates(csv, csv->text[rest->begin]);)
    rest->begin++;
  tx_cell cell = tx_cell_trimmed(csv, (tx_cell){begin, rest->begin});
  if (quoted && cell.end != closing + 1)
    tx_csv_fail(context, csv, cell, "this cell goes on after its closing `\"`");
  return quoted ? tx_cell_trimmed(csv, (tx_cell){begin + 1, closing}) : cell;
}

void tx_csv_find_cells(tx_context *context, tx_csv *csv) {
  TX_EACH (line, csv->lines) {
    tx_cell rest = csv->separator == '\t' ? *line : tx_cell_trimmed(csv, *line);
    int first = csv->cells.count;
    for (; rest.begin <= rest.end; rest.begin++)
      TX_PUSH(context, csv->cells, take_cell(context, csv, &rest));
    TX_PUSH(context, csv->rows, (tx_csv_row){first, csv->cells.count - first});
  }
}
