// Tells what a file's punctuation means. A comma may separate cells, mark decimals or group thousands.
#include "runtime/files/sheet.h"
#include <string.h>

// What stands outside quotes.
typedef struct {
  bool semicolon, tab, comma;
  bool outer_tab;   // at either end of a line, where it may be mere padding
  bool loose_comma; // not between two digits, so not a decimal mark
  bool space;
} punctuation;

static bool is_digit(char character) { return character >= '0' && character <= '9'; }

static void survey(const tx_sheet *sheet, tx_cell line, punctuation *seen) {
  seen->outer_tab |= sheet->text[line.begin] == '\t' || sheet->text[line.end - 1] == '\t';
  line = tx_cell_trimmed(sheet, line);
  const char *begin = sheet->text + line.begin, *end = sheet->text + line.end;
  bool quoted = false;
  for (const char *at = begin; at < end; at++) {
    quoted ^= *at == '"';
    if (quoted)
      continue;
    seen->semicolon |= *at == ';';
    seen->tab |= *at == '\t';
    seen->comma |= *at == ',';
    seen->loose_comma |= *at == ',' && (at == begin || !is_digit(at[-1]) || !is_digit(at[1]));
    seen->space |= *at == ' ';
  }
}

static bool starts_with_name(const tx_sheet *sheet, tx_cell line) {
  line.begin += (uint32_t)strspn(sheet->text + line.begin, ",;\t \"");
  line.end = line.begin + (uint32_t)strcspn(sheet->text + line.begin, ",;\t \"\n");
  return tx_cell_kind_of(sheet, line) == TX_CELL_NAME;
}

static int first_filled_line(const tx_sheet *sheet) {
  int count = 0;
  TX_EACH (line, sheet->lines) {
    if (strspn(sheet->text + line->begin, ",;\t ") < line->end - line->begin)
      break;
    count++;
  }
  return count;
}

// The lines, if each could be a single number with `mark` in it.
typedef struct {
  bool possible, grouped;
  bool indexed; // or else 0, 1, 2 and so on, each with a value
  tx_cell example;
} single_numbers;

static single_numbers as_single_numbers(const tx_sheet *sheet, const char *mark) {
  single_numbers lines = {.possible = true, .grouped = true, .indexed = sheet->lines.count > 1};
  for (int k = 0; k < sheet->lines.count && lines.possible; k++) {
    tx_cell line = tx_cell_trimmed(sheet, sheet->lines.items[k]);
    const char *found = memchr(sheet->text + line.begin, *mark, line.end - line.begin);
    bool grouped = tx_cell_is_grouped(sheet, line, mark);
    lines.possible = grouped || !found || tx_cell_kind_of(sheet, line) == TX_CELL_DECIMAL;
    lines.grouped &= grouped || !found;
    lines.indexed &=
        found && tx_cell_counts(sheet, (tx_cell){line.begin, (uint32_t)(found - sheet->text)}, k);
    if (found && !lines.example.end)
      lines.example = line;
  }
  return lines;
}

static _Noreturn void refuse_comma(tx_context *context, const tx_sheet *sheet, tx_cell line) {
  tx_sheet_fail(context, sheet, line,
                "`%s` may be one number or several\nhint: add a header line that names each column, or write "
                "a space after each comma that separates",
                tx_sheet_quote(context, sheet, line));
}

// For a file whose every line, such as `1,5`, reads both as one number and as several.
static bool mark_separates(tx_context *context, const tx_sheet *sheet, single_numbers lines) {
  const tx_wanted_tensor *wanted = &sheet->wanted;
  bool real = tx_is_float(wanted->type), doubtful = real || lines.grouped;
  if (wanted->rank == 2 && wanted->shape[1] != 1) {
    if (doubtful && wanted->shape[1] < 0)
      tx_sheet_note(context, sheet, lines.example,
                    tx_format(context, "`%s` is read as several numbers, since `%s` is a matrix",
                              tx_sheet_quote(context, sheet, lines.example), wanted->name));
    return true;
  }
  bool row = wanted->rank == 1 && sheet->lines.count == 1 && wanted->shape[0] != 1;
  if ((row && wanted->shape[0] < 0 && doubtful) || (lines.indexed && real))
    refuse_comma(context, sheet, lines.example);
  return row || lines.indexed;
}

static char comma_or_none(tx_context *context, const tx_sheet *sheet, bool outer_tab) {
  single_numbers lines = as_single_numbers(sheet, ",");
  if (lines.possible && outer_tab) // which may stand beside an empty cell
    refuse_comma(context, sheet, lines.example);
  if (!lines.possible || mark_separates(context, sheet, lines))
    return ',';
  if (!lines.grouped)
    tx_sheet_note(context, sheet, lines.example,
                  tx_format(context, "`%s` is read as one number with a decimal comma",
                            tx_sheet_quote(context, sheet, lines.example)));
  return '\n';
}

// Spaces nearly always separate, so the rare `1 234` earns only a note.
static void remark_on_spaces(tx_context *context, const tx_sheet *sheet) {
  single_numbers lines = as_single_numbers(sheet, " ");
  if (lines.possible && lines.example.end)
    tx_sheet_note(context, sheet, lines.example,
                  tx_format(context, "`%s` is read as several numbers, not as thousands",
                            tx_sheet_quote(context, sheet, lines.example)));
}

// Names may hold any punctuation, so a header is asked only whether commas separate.
char tx_sheet_choose_separator(tx_context *context, const tx_sheet *sheet) {
  int top = first_filled_line(sheet);
  bool named = top + 1 < sheet->lines.count && starts_with_name(sheet, sheet->lines.items[top]);
  punctuation header = {0}, body = {0};
  for (int k = 0; k < sheet->lines.count; k++)
    survey(sheet, sheet->lines.items[k], named && k == top ? &header : &body);
  if (body.semicolon)
    return ';';
  if (body.loose_comma || (named && sheet->text[sheet->lines.items[top].begin] == ','))
    return ',';
  if (body.tab)
    return '\t';
  if (body.space) {
    remark_on_spaces(context, sheet);
    return ' ';
  }
  if (!body.comma || (named && !header.comma))
    return body.outer_tab ? '\t' : '\n';
  return named ? ',' : comma_or_none(context, sheet, body.outer_tab);
}

// Semicolons separate where the comma marks decimals, and all else where the point does. But whole numbers
// are more likely to have thousands than three decimals.
static bool is_usual_mark(const tx_sheet *sheet, char mark) {
  if (!tx_is_float(sheet->wanted.type))
    return mark == '.' && (sheet->separator == ',' || sheet->separator == ' ');
  return (mark == ',') == (sheet->separator == ';');
}

void tx_sheet_check_marks(tx_context *context, const tx_sheet *sheet) {
  char mark[2] = "";
  tx_cell first = {0};
  bool grouped = true;
  TX_EACH (cell, sheet->cells) {
    tx_spelling spelling;
    tx_cell_spell(sheet, *cell, &spelling);
    if (spelling.kind != TX_CELL_DECIMAL || !spelling.mark)
      continue;
    if (*mark && spelling.mark != *mark)
      tx_sheet_fail(context, sheet, *cell,
                    "`%s` and the earlier `%s` have different marks\nhint: use one decimal mark, and no "
                    "thousands separators",
                    tx_sheet_quote(context, sheet, *cell), tx_sheet_quote(context, sheet, first));
    first = *mark ? first : *cell;
    *mark = spelling.mark;
    grouped = grouped && tx_cell_is_grouped(sheet, *cell, mark);
  }
  if (*mark && grouped && !is_usual_mark(sheet, *mark))
    tx_sheet_fail(
        context, sheet, first,
        "the `%s` in `%s` may mark decimals or thousands\nhint: remove thousands separators, or add a "
        "0 to the decimals of one number",
        mark, tx_sheet_quote(context, sheet, first));
}
