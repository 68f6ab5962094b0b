// Tells what a file's punctuation means. A comma may separate cells, mark decimals or group thousands.
#include "runtime/formats/csv.h"
#include <string.h>

// What stands outside quotes.
typedef struct {
  bool semicolon, tab, comma;
  bool outer_tab;   // at either end of a line, where it may be mere padding
  bool loose_comma; // not between two digits, so not a decimal mark
  bool space;
} punctuation;

static bool is_digit(char character) { return character >= '0' && character <= '9'; }

static void survey(const tx_csv *csv, tx_cell line, punctuation *seen) {
  seen->outer_tab |= csv->text[line.begin] == '\t' || csv->text[line.end - 1] == '\t';
  line = tx_cell_trimmed(csv, line);
  const char *begin = csv->text + line.begin, *end = csv->text + line.end;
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

static bool starts_with_name(const tx_csv *csv, tx_cell line) {
  line.begin += (uint32_t)strspn(csv->text + line.begin, ",;\t \"");
  line.end = line.begin + (uint32_t)strcspn(csv->text + line.begin, ",;\t \"\n");
  return tx_cell_kind_of(csv, line) == TX_CELL_NAME;
}

static int first_filled_line(const tx_csv *csv) {
  int count = 0;
  TX_EACH (line, csv->lines) {
    if (strspn(csv->text + line->begin, ",;\t ") < line->end - line->begin)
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

static single_numbers as_single_numbers(const tx_csv *csv, const char *mark) {
  single_numbers lines = {.possible = true, .grouped = true, .indexed = csv->lines.count > 1};
  for (int k = 0; k < csv->lines.count && lines.possible; k++) {
    tx_cell line = tx_cell_trimmed(csv, csv->lines.items[k]);
    const char *found = memchr(csv->text + line.begin, *mark, line.end - line.begin);
    bool grouped = tx_cell_is_grouped(csv, line, mark);
    lines.possible = grouped || !found || tx_cell_kind_of(csv, line) == TX_CELL_DECIMAL;
    lines.grouped &= grouped || !found;
    lines.indexed &= found && tx_cell_counts(csv, (tx_cell){line.begin, (uint32_t)(found - csv->text)}, k);
    if (found && !lines.example.end)
      lines.example = line;
  }
  return lines;
}

static _Noreturn void refuse_comma(tx_context *context, const tx_csv *csv, tx_cell line) {
  tx_csv_fail(context, csv, line,
              "`%s` may be one number or several\nhint: add a header line that names each column, or write "
              "a space after each comma that separates",
              tx_csv_quote(context, csv, line));
}

// For a file whose every line, such as `1,5`, reads both as one number and as several.
static bool mark_separates(tx_context *context, const tx_csv *csv, single_numbers lines) {
  const tx_wanted_tensor *wanted = &csv->wanted;
  bool real = tx_is_float(wanted->type), doubtful = real || lines.grouped;
  if (wanted->rank == 2 && wanted->shape[1] != 1) {
    if (doubtful && wanted->shape[1] < 0)
      tx_csv_note(context, csv, lines.example,
                  tx_format(context, "`%s` is read as several numbers, since `%s` is a matrix",
                            tx_csv_quote(context, csv, lines.example), wanted->name));
    return true;
  }
  bool row = wanted->rank == 1 && csv->lines.count == 1 && wanted->shape[0] != 1;
  if ((row && wanted->shape[0] < 0 && doubtful) || (lines.indexed && real))
    refuse_comma(context, csv, lines.example);
  return row || lines.indexed;
}

static char comma_or_none(tx_context *context, const tx_csv *csv, bool outer_tab) {
  single_numbers lines = as_single_numbers(csv, ",");
  if (lines.possible && outer_tab) // which may stand beside an empty cell
    refuse_comma(context, csv, lines.example);
  if (!lines.possible || mark_separates(context, csv, lines))
    return ',';
  if (!lines.grouped)
    tx_csv_note(context, csv, lines.example,
                tx_format(context, "`%s` is read as one number with a decimal comma",
                          tx_csv_quote(context, csv, lines.example)));
  return '\n';
}

// Spaces nearly always separate, so the rare `1 234` earns only a note.
static void remark_on_spaces(tx_context *context, const tx_csv *csv) {
  single_numbers lines = as_single_numbers(csv, " ");
  if (lines.possible && lines.example.end)
    tx_csv_note(context, csv, lines.example,
                tx_format(context, "`%s` is read as several numbers, not as thousands",
                          tx_csv_quote(context, csv, lines.example)));
}

// Names may hold any punctuation, so a header is asked only whether commas separate.
char tx_csv_choose_separator(tx_context *context, const tx_csv *csv) {
  int top = first_filled_line(csv);
  bool named = top + 1 < csv->lines.count && starts_with_name(csv, csv->lines.items[top]);
  punctuation header = {0}, body = {0};
  for (int k = 0; k < csv->lines.count; k++)
    survey(csv, csv->lines.items[k], named && k == top ? &header : &body);
  if (body.semicolon)
    return ';';
  if (body.loose_comma || (named && csv->text[csv->lines.items[top].begin] == ','))
    return ',';
  if (body.tab)
    return '\t';
  if (body.space) {
    remark_on_spaces(context, csv);
    return ' ';
  }
  if (!body.comma || (named && !header.comma))
    return body.outer_tab ? '\t' : '\n';
  return named ? ',' : comma_or_none(context, csv, body.outer_tab);
}

// Semicolons separate where the comma marks decimals, and all else where the point does. But whole numbers
// are more likely to have thousands than three decimals.
static bool is_usual_mark(const tx_csv *csv, char mark) {
  if (!tx_is_float(csv->wanted.type))
    return mark == '.' && (csv->separator == ',' || csv->separator == ' ');
  return (mark == ',') == (csv->separator == ';');
}

void tx_csv_check_marks(tx_context *context, const tx_csv *csv) {
  char mark[2] = "";
  tx_cell first = {0};
  bool grouped = true;
  TX_EACH (cell, csv->cells) {
    tx_spelling spelling;
    tx_cell_spell(csv, *cell, &spelling);
    if (spelling.kind != TX_CELL_DECIMAL || !spelling.mark)
      continue;
    if (*mark && spelling.mark != *mark)
      tx_csv_fail(context, csv, *cell,
                  "`%s` and the earlier `%s` have different marks\nhint: use one decimal mark, and no "
                  "thousands separators",
                  tx_csv_quote(context, csv, *cell), tx_csv_quote(context, csv, first));
    first = *mark ? first : *cell;
    *mark = spelling.mark;
    grouped = grouped && tx_cell_is_grouped(csv, *cell, mark);
  }
  if (*mark && grouped && !is_usual_mark(csv, *mark))
    tx_csv_fail(
        context, csv, first,
        "the `%s` in `%s` may mark decimals or thousands\nhint: remove thousands separators, or add a "
        "0 to the decimals of one number",
        mark, tx_csv_quote(context, csv, first));
}
