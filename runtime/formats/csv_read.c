// A tensor from text: CSV, or numbers between tabs or spaces. Such a file says neither how it is punctuated
// nor which of its cells are data. Where it reads in two ways, the declaration decides, or it is refused.
#include "frontend/text.h"
#include "runtime/formats/elements.h"
#include "runtime/formats/formats.h"
#include <ctype.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum { LONGEST_FILE = 1 << 29, LONGEST_NUMBER = 1100 }; // the latter for any f64 in full

#define DIGITS "0123456789"
#define SEPARATORS ",;|\t "
#define MINUS_SIGN "\u2212"
#define NO_BREAK_SPACES "\u00a0\u202f"

typedef struct {
  char *text;
  int first, count; // among the cells; a row of empty cells has none
} csv_row;

typedef struct tx_csv {
  tx_context *context;
  tx_wanted_tensor wanted;
  const tx_source *source;
  char *copy;                    // of the source's text, cut in place into lines, and those into cells
  TX_VECTOR(csv_row) rows;       // without comments and blank lines
  TX_VECTOR(const char *) cells; // in the end, only the elements
  char separator;                // ' ' for any run of blanks, and '\n' for a single column
  bool commented;                // a comment comes before the first row
  const char *gap, *empty_row;   // the first blank line between rows, and the first row of empty cells
  int empty_rows, width, filled; // `filled` is the width without the empty cells that end every row
} tx_csv;

#define PLACE(csv, at) \
  tx_span_place((csv)->context, (tx_span){(csv)->source, (uint32_t)((at) - (csv)->copy), 0})
#define QUOTE(csv, text) tx_printable((csv)->context, text)
#define FAIL(csv, at, ...) TX_FILE_FAIL((csv)->context, PLACE(csv, at), __VA_ARGS__)
#define NOTE(csv, at, ...) TX_FILE_REMARK((csv)->context, "note", PLACE(csv, at), __VA_ARGS__)

// ---- What one cell holds

// A WORD is `inf`, `nan` or a bool. What is GARBLED starts like a number, and is none.
enum { MISSING = 1, INTEGER = 2, DECIMAL = 4, WORD = 8, NAME = 16, GARBLED = 32 };

// Gives the cell's kind, and of a number also the value and how that fits the type.
static int parse(const char *cell, tx_dtype type, tx_scalar *value, tx_number_fit *fit) {
  static const char *const missing[] = {"", "na", "n/a", "#n/a", "<na>", "null", "none"};
  char plain[LONGEST_NUMBER + 1], *end = plain; // as C spells it
  for (bool minus; *cell && end < plain + LONGEST_NUMBER; cell += minus ? strlen(MINUS_SIGN) : 1) {
    minus = strncmp(cell, MINUS_SIGN, strlen(MINUS_SIGN)) == 0;
    *end++ = (char)(minus ? '-' : *cell == ',' ? '.' : tolower((unsigned char)*cell));
  }
  *end = '\0';
  *fit = tx_parse_number(plain, type, value);
  if (*fit != TX_NO_NUMBER && !*cell && !strpbrk(plain, "x("))
    return !strpbrk(plain, DIGITS) ? WORD : strpbrk(plain, ".e") ? DECIMAL : INTEGER;
  for (int k = 0; k < TX_COUNT(missing); k++)
    if (strcmp(plain, missing[k]) == 0)
      return MISSING;
  return strchr(DIGITS "+-.#\"", plain[strspn(plain, NO_BREAK_SPACES)]) ? GARBLED : NAME;
}

static int kind_of(const char *cell) { return parse(cell, TX_F64, &(tx_scalar){0}, &(tx_number_fit){0}); }

// Whether it could be a number with `mark` between its thousands.
static bool is_grouped(const char *cell, char mark) {
  const char *start = cell + strspn(cell, "+-" MINUS_SIGN), *first = start + strspn(start, DIGITS),
             *at = first;
  while (*at == mark && strspn(at + 1, DIGITS) == 3)
    at += 4;
  bool ends = !*at || (strchr(".,", *at) && *at != mark && !at[1 + strspn(at + 1, DIGITS)]);
  return first > start && first <= start + 3 && *start != '0' && at > first && ends;
}

// Whether it starts with this number as a program would count it, and then has the character `after`.
static bool is_count(const char *text, int number, char after) {
  char digits[16];
  int length = snprintf(digits, sizeof digits, "%d", number);
  return strncmp(text, digits, (size_t)length) == 0 && text[length] == after;
}

// ---- Lines and cells

// A spreadsheet writes `#N/A` or `#DIV/0!` for a failed formula, and `###` for a narrow column. To take one
// for a comment would lose its row.
static bool is_comment(const char *text) {
  size_t hashes = strspn(text, "#"), word = strcspn(text, SEPARATORS "\n");
  if (hashes == 0 || hashes == word)
    return hashes == 1 || (hashes && strchr(" \n", text[word]));
  bool shouted = isupper((unsigned char)text[1]) && strchr("!?", text[word - 1]);
  return !shouted && !(text[1] == 'N' && word <= 4 && strchr("/V", text[2]));
}

// The first of these characters outside the quotes of RFC 4180, or the end.
static char *find_unquoted(const tx_csv *csv, char *text, const char *characters) {
  char *at = text, *opening = NULL;
  for (; *at && (opening || !strchr(characters, *at)); at++)
    if (*at == '"' && opening && at[1] == '"')
      at++;
    else if (*at == '"')
      opening = !opening && (at == text || strchr(SEPARATORS, at[-1])) ? at : NULL;
  if (opening)
    FAIL(csv, opening, "this `\"` is never closed");
  return at;
}

// Ends the text at `end`, and gives what follows, or NULL.
static char *cut(char *end) {
  char *rest = *end ? end + 1 : NULL;
  *end = '\0';
  return rest;
}

static char *trim(char *text) {
  for (char *end = text + strlen(text); end > text && isblank((unsigned char)end[-1]);)
    *--end = '\0';
  return text + strspn(text, " \t");
}

static void find_lines(tx_csv *csv) {
  char *line = csv->copy, *blank = NULL;
  if (strncmp(line, "sep=", 4) == 0 && line[4] && strchr(",;|\t", line[4]) && line[5] == '\n') {
    csv->separator = line[4];
    line += 6;
  }
  for (char *rest; line; line = rest) {
    char *start = line + strspn(line, " ");
    bool comment = is_comment(start);
    rest = cut(comment ? strchrnul(line, '\n') : find_unquoted(csv, line, "\n"));
    csv->commented |= comment && !csv->rows.count;
    blank = !blank && !*start && csv->rows.count ? line : blank;
    if (*start && !comment) {
      TX_PUSH(csv->context, csv->rows, (csv_row){.text = line});
      csv->gap = blank;
    }
  }
}

// In a single column, `""` is how pandas keeps a missing value from being such a line.
static bool is_empty_line(const char *line) { return !line[strspn(line, SEPARATORS)]; }

// Rows may differ only in their trailing separators.
static void split_row(tx_csv *csv, csv_row *row) {
  const char separators[] = {csv->separator, csv->separator == ' ' ? '\t' : '\0', '\0'};
  int filled = 1;
  row->first = csv->cells.count;
  for (char *rest = csv->separator == '\t' ? row->text : trim(row->text); rest; row->count++) {
    char *cell = csv->separator == ' ' ? rest + strspn(rest, separators) : rest;
    rest = cut(find_unquoted(csv, cell, separators));
    cell = trim(cell);
    if (*cell == '"' && cell[strlen(cell) - 1] == '"') {
      cell[strlen(cell) - 1] = '\0';
      cell = trim(cell + 1);
    }
    TX_PUSH(csv->context, csv->cells, cell);
    filled = *cell ? row->count + 1 : filled;
  }
  int above = filled > csv->width ? csv->width : csv->filled;
  if (csv->width && (filled > csv->width || row->count < csv->filled))
    FAIL(csv, csv->cells.items[row->first + TX_MIN(row->count - 1, above)],
         "this row has %d cell%s, and those above have %d\nhint: give every row the same length, start "
         "other lines with `# `, and remove thousands separators",
         row->count, row->count == 1 ? "" : "s", above);
  csv->width = csv->width ? TX_MIN(csv->width, row->count) : row->count;
  csv->filled = TX_MAX(csv->filled, filled);
}

// ---- Punctuation. A comma may separate cells, mark decimals or group thousands.

// An OUTER_TAB, at either end of a line, may be mere padding. A LOOSE_COMMA is not between two digits.
enum { SEMICOLON = 1, TAB = 2, OUTER_TAB = 4, COMMA = 8, LOOSE_COMMA = 16, SPACE = 32 };

static int punctuation_of(const tx_csv *csv, char *line) {
  char *start = line + strspn(line, " \t"), *end = line + strlen(line);
  int seen = *line == '\t' || end[-1] == '\t' ? OUTER_TAB : 0;
  while (end > start && isblank((unsigned char)end[-1]))
    end--;
  for (char *at = start; (at = find_unquoted(csv, at, ";,\t ")) < end; at++) {
    bool tight = at > start && isdigit((unsigned char)at[-1]) && isdigit((unsigned char)at[1]);
    seen |= *at == ';' ? SEMICOLON : *at == '\t' ? TAB : *at == ' ' ? SPACE : tight ? COMMA : LOOSE_COMMA;
  }
  return seen;
}

// Whether a line of names stands above the others. If so, drops a spreadsheet's empty rows above it.
static bool start_at_names(tx_csv *csv) {
  int top = 0;
  while (top < csv->rows.count && is_empty_line(csv->rows.items[top].text))
    top++;
  if (top + 1 >= csv->rows.count)
    return false;
  const char *word = csv->rows.items[top].text;
  word += strspn(word, SEPARATORS "\"");
  if (kind_of(tx_copy_text(csv->context, word, strcspn(word, SEPARATORS "\""))) != NAME)
    return false;
  csv->rows.items += top;
  csv->rows.count -= top;
  return true;
}

// The first line that has the mark, if each such line could be a single number.
static const char *single_number(const tx_csv *csv, char mark) {
  const char *first = NULL;
  TX_EACH (row, csv->rows) {
    const char *line = trim(row->text);
    if (strchr(line, mark) && !is_grouped(line, mark) && kind_of(line) != DECIMAL)
      return NULL;
    first = !first && strchr(line, mark) ? line : first;
  }
  return first;
}

// For a file with no names, whose only punctuation is commas between digits, as in `1,5`.
static bool commas_separate(const tx_csv *csv, bool outer_tab) {
  const tx_wanted_tensor *wanted = &csv->wanted;
  const char *line = single_number(csv, ',');
  if (!line)
    return true;
  bool real = tx_is_float(wanted->type), doubtful = real || is_grouped(line, ',');
  bool matrix = wanted->rank == 2 && wanted->shape[1] != 1;
  bool one_row = wanted->rank == 1 && csv->rows.count == 1 && wanted->shape[0] != 1;
  bool indexed = !matrix && csv->rows.count > 1;
  for (int k = 0; indexed && k < csv->rows.count; k++)
    indexed = is_count(trim(csv->rows.items[k].text), k, ',');
  if (outer_tab || (one_row && wanted->shape[0] < 0 && doubtful) || (indexed && real))
    FAIL(csv, line,
         "`%s` may be one number or several\nhint: add a header line that names each column, or write a "
         "space after each comma that separates",
         QUOTE(csv, line));
  if (matrix && doubtful && wanted->shape[1] < 0)
    NOTE(csv, line, "`%s` is read as several numbers, since `%s` is a matrix", QUOTE(csv, line),
         wanted->name);
  if (!matrix && !one_row && !indexed)
    NOTE(csv, line, "`%s` is read as one number with a decimal comma", QUOTE(csv, line));
  return matrix || one_row || indexed;
}

// Names may hold any punctuation, so they are asked only whether commas separate.
static char choose_separator(const tx_csv *csv, bool named) {
  int header = named ? punctuation_of(csv, csv->rows.items[0].text) : 0, body = 0;
  for (int k = named; k < csv->rows.count; k++)
    body |= punctuation_of(csv, csv->rows.items[k].text);
  if (body & SEMICOLON)
    return ';';
  if ((body & LOOSE_COMMA) || (named && csv->rows.items[0].text[0] == ','))
    return ',';
  if (body & TAB)
    return '\t';
  if (body & SPACE) { // they nearly always separate, so the rare `1 234` earns only a note
    const char *line = single_number(csv, ' ');
    if (line)
      NOTE(csv, line, "`%s` is read as several numbers, not as thousands", QUOTE(csv, line));
    return ' ';
  }
  if (!(body & COMMA) || (named && !(header & (COMMA | LOOSE_COMMA))))
    return body & OUTER_TAB ? '\t' : '\n';
  return named || commas_separate(csv, body & OUTER_TAB) ? ',' : '\n';
}

// Fails if a mark among the elements may stand between thousands.
static void check_marks(const tx_csv *csv) {
  const char *first = NULL;
  char mark = 0;
  bool grouped = true;
  TX_EACH (cell, csv->cells) {
    const char *found = strpbrk(*cell, ".,");
    if (!found || (*found == mark && !grouped) || kind_of(*cell) != DECIMAL)
      continue;
    if (first && *found != mark)
      FAIL(csv, *cell, "`%s` and the earlier `%s` have different marks\nhint: remove thousands separators",
           QUOTE(csv, *cell), QUOTE(csv, first));
    first = first ? first : *cell;
    mark = *found;
    grouped &= is_grouped(*cell, mark);
  }
  // Semicolons separate where the comma marks decimals, and all else where the point does. But whole numbers
  // are more likely to have thousands than three decimals.
  bool usual = tx_is_float(csv->wanted.type) ? (mark == ',') == (csv->separator == ';')
                                             : mark == '.' && strchr(", ", csv->separator);
  if (first && grouped && !usual)
    FAIL(csv, first,
         "the `%c` in `%s` may mark decimals or thousands\nhint: remove thousands separators, or add a 0 to "
         "the decimals of one number",
         mark, QUOTE(csv, first));
}

// ---- Which cells are data

// A reading is a set of these. It leaves out a header and an index, and takes a spreadsheet's empty rows and
// columns as missing values.
enum { HEADER = 1, INDEX = 2, LABELS = HEADER | INDEX, EMPTY_ROWS = 4, EMPTY_COLUMNS = 8, READINGS = 16 };
enum { IMPOSSIBLE, POSSIBLE, LIKELY };

static const char *cell_at(const tx_csv *csv, int row, int column) {
  const csv_row *line = &csv->rows.items[row];
  return line->count ? csv->cells.items[line->first + column] : line->text;
}

// Whether the top row, or the first column, goes 0, 1, 2 and so on from this cell.
static bool counts(const tx_csv *csv, int label, int from) {
  int end = label == HEADER ? csv->filled : csv->rows.count;
  for (int k = from; k < end; k++)
    if (!is_count(label == HEADER ? cell_at(csv, 0, k) : cell_at(csv, k, 0), k - from, '\0'))
      return false;
  return label == HEADER || csv->filled > 1;
}

// Whether some column has all these kinds below the top row.
static bool some_column_has(const tx_csv *csv, int kinds) {
  int seen = 0;
  for (int column = 0; column < csv->filled && seen != kinds; column++) {
    seen = 0;
    for (int row = 1; row < csv->rows.count; row++)
      seen |= kind_of(cell_at(csv, row, column)) & kinds;
  }
  return seen == kinds;
}

// How well the text supports each reading. pandas leaves the corner of a header and an index empty. Where it
// has no names it counts from 0, as data may too; but it spells all of a column in one way.
static void weigh_readings(const tx_csv *csv, int weights[static READINGS]) {
  int top = 0;
  for (int column = 0; column < csv->filled; column++)
    top |= kind_of(cell_at(csv, 0, column));
  bool corner = csv->filled > 1 && csv->rows.items[0].count && !*cell_at(csv, 0, 0);
  if ((top & NAME) && !(top & (INTEGER | DECIMAL | GARBLED))) {
    weights[HEADER] = corner ? POSSIBLE : LIKELY;
    weights[LABELS] = corner ? LIKELY : counts(csv, INDEX, 1) ? POSSIBLE : IMPOSSIBLE;
  } else if (corner && csv->rows.count > 1) {
    bool header = (top & NAME) || counts(csv, HEADER, 1), index = counts(csv, INDEX, 1);
    weights[0] = header && index ? POSSIBLE : LIKELY;
    weights[LABELS] = header || index ? LIKELY : POSSIBLE;
  } else {
    weights[0] = LIKELY;
    weights[HEADER] = top & NAME ? POSSIBLE : IMPOSSIBLE;
    for (int label = HEADER; label <= INDEX; label++)
      if (!csv->commented && counts(csv, label, 0))
        weights[label] = csv->rows.count == 1 || some_column_has(csv, INTEGER | DECIMAL) ? POSSIBLE : LIKELY;
  }
  // A missing value makes pandas spell its column as floats.
  bool floats = csv->empty_rows && tx_is_float(csv->wanted.type) && !some_column_has(csv, INTEGER);
  for (int reading = 0; csv->empty_rows && reading < EMPTY_ROWS; reading++)
    weights[reading | EMPTY_ROWS] = TX_MIN(weights[reading], floats ? LIKELY : POSSIBLE);
  for (int reading = 0; csv->filled < csv->width && reading < EMPTY_COLUMNS; reading++)
    weights[reading | EMPTY_COLUMNS] = TX_MIN(weights[reading], POSSIBLE);
}

static int rows_of(const tx_csv *csv, int reading) {
  return csv->rows.count - (reading & HEADER ? 1 : 0) - (reading & EMPTY_ROWS ? 0 : csv->empty_rows);
}

static int columns_of(const tx_csv *csv, int reading) {
  return (reading & EMPTY_COLUMNS ? csv->width : csv->filled) - (reading & INDEX ? 1 : 0);
}

static bool fits(const tx_csv *csv, int reading, const int64_t shape[static 2]) {
  int64_t rows = rows_of(csv, reading), columns = columns_of(csv, reading);
  if (csv->wanted.rank == 2)
    return (shape[0] < 0 || shape[0] == rows) && (shape[1] < 0 || shape[1] == columns);
  int64_t length = csv->wanted.rank ? shape[0] : 1;
  return (rows <= 1 || columns == 1) && (length < 0 || length == rows * columns);
}

static _Noreturn void refuse_doubt(const tx_csv *csv, int parts) {
  const char *doubt =
      "this row of empty cells may be a blank line or missing values\nhint: delete it, or write `nan` in it";
  if (parts & HEADER)
    doubt = "this row may be data, or the column numbers that pandas writes as a header\nhint: if it is a "
            "header, delete it; if it is data, put a line of names or a `# comment` above it";
  else if (parts & INDEX)
    doubt = "this column may be data, or the row numbers that pandas writes as an index\nhint: if it is an "
            "index, save with `index=False`; if it is data, put a line of names or a `# comment` above it";
  FAIL(csv, parts & LABELS ? cell_at(csv, 0, 0) : csv->empty_row,
       "%s; or fix the shape of `%s` in the program, with -D, or by binding another input first", doubt,
       csv->wanted.name);
}

// The likeliest that fits the declaration, and among equals the one that fits the other inputs. If none fits,
// the likeliest makes for the clearest complaint about its shape.
static int choose_reading(const tx_csv *csv, const int *weights) {
  int scores[READINGS], best = 0;
  for (int reading = 0; reading < READINGS; reading++) {
    scores[reading] = weights[reading];
    if (weights[reading] && fits(csv, reading, csv->wanted.shape))
      scores[reading] = (LIKELY + 1) * weights[reading] + fits(csv, reading, csv->wanted.implied_shape);
    best = scores[reading] > scores[best] ? reading : best;
  }
  for (int rival = best + 1; scores[best] > LIKELY && rival < READINGS; rival++)
    if (scores[rival] == scores[best])
      refuse_doubt(csv, best ^ rival);
  return best;
}

static void remark_on_reading(const tx_csv *csv, int reading, const int *weights) {
  static const char *const labels[] = {
      "the count that starts at this 0 is taken as data, not as a header or an index",
      [HEADER] = "this row is taken as a header, not as data",
      [INDEX] = "this column is taken as an index, not as data",
      [LABELS] = "this row and this column are taken as a header and an index, not as data"};
  bool numbered = weights[INDEX] == POSSIBLE || (weights[HEADER] == POSSIBLE && csv->rows.count > 1);
  if ((reading & LABELS) || (numbered && is_count(cell_at(csv, 0, 0), 0, '\0')))
    NOTE(csv, cell_at(csv, 0, 0), "%s", labels[reading & LABELS]);
  if (csv->empty_rows && !(reading & EMPTY_ROWS))
    NOTE(csv, csv->empty_row, "rows of empty cells are skipped");
  if (csv->filled < csv->width && !(reading & EMPTY_COLUMNS))
    NOTE(csv, cell_at(csv, 0, csv->filled), "the empty cells that end every row are skipped");
  if (csv->gap && csv->width == 1)
    NOTE(csv, csv->gap, "blank lines are skipped; a missing value is `nan`");
}

static void keep_elements(tx_csv *csv, int64_t *shape) {
  int weights[READINGS] = {IMPOSSIBLE};
  weigh_readings(csv, weights);
  int reading = choose_reading(csv, weights), rows = rows_of(csv, reading),
      columns = columns_of(csv, reading);
  if (!fits(csv, reading, (int64_t[]){-1, -1}))
    FAIL(csv, cell_at(csv, 0, 0), "`%s` is a %s, but the data has %d row%s and %d column%s", csv->wanted.name,
         csv->wanted.rank ? "vector" : "scalar", rows, rows == 1 ? "" : "s", columns,
         columns == 1 ? "" : "s");
  remark_on_reading(csv, reading, weights);
  __typeof__(csv->cells) elements = {0};
  for (int row = reading & HEADER ? 1 : 0; row < csv->rows.count; row++)
    for (int k = 0; k < columns && (csv->rows.items[row].count || (reading & EMPTY_ROWS)); k++)
      TX_PUSH(csv->context, elements, cell_at(csv, row, reading & INDEX ? k + 1 : k));
  csv->cells = elements;
  shape[0] = csv->wanted.rank == 2 ? rows : elements.count;
  shape[1] = columns;
}

// A matrix with no elements shows neither of its extents.
static void keep_nothing(const tx_csv *csv, int64_t *shape) {
  if (csv->wanted.rank == 0 || csv->empty_rows)
    TX_FILE_FAIL(csv->context, csv->source->path, "the file has no numbers");
  TX_FILE_REMARK(csv->context, "note", csv->source->path, "the file has no numbers");
  shape[1] = TX_MAX(csv->wanted.shape[1], 0);
  shape[0] = csv->wanted.rank == 2 && shape[1] == 0 ? TX_MAX(csv->wanted.shape[0], 0) : 0;
}

tx_file_tensor tx_csv_describe(const tx_mapping *file, const tx_wanted_tensor *wanted) {
  tx_context *context = file->context;
  if (wanted->rank > 2)
    TX_FILE_FAIL(context, file->path, "`%s` has %d dimensions, and text has at most 2\nhint: use a .npy file",
                 wanted->name, wanted->rank);
  if (file->length > LONGEST_FILE)
    TX_FILE_FAIL(context, file->path, "a text file may have at most %d MiB\nhint: use a .npy file",
                 LONGEST_FILE >> 20);
  const tx_source *source = tx_decode_text(context, file->path, (const char *)file->bytes, file->length);
  tx_csv *csv = TX_NEW(context, tx_csv);
  *csv = (tx_csv){context, *wanted, source, .copy = tx_copy_text(context, source->text, source->length)};
  find_lines(csv);
  bool named = start_at_names(csv);
  if (!csv->separator)
    csv->separator = choose_separator(csv, named);
  TX_EACH (row, csv->rows)
    if (is_empty_line(row->text)) {
      *row->text = '\0';
      csv->empty_row = csv->empty_rows++ ? csv->empty_row : row->text;
    } else {
      split_row(csv, row);
    }
  int64_t *shape = TX_NEW_ARRAY(context, int64_t, 2);
  if (csv->width)
    keep_elements(csv, shape);
  else
    keep_nothing(csv, shape);
  check_marks(csv);
  tx_file_storage *storage = TX_NEW(context, tx_file_storage);
  storage->csv = csv;
  tx_file_tensor tensor = {.name = "", .path = file->path, .type = wanted->type};
  tx_file_set_shape(context, &tensor, storage, shape, wanted->rank);
  return tensor;
}

// ---- From cells to elements

static const char *advice(const char *cell) {
  const char *digits = cell + strspn(cell, "+-" MINUS_SIGN);
  return *digits && !digits[strspn(digits, DIGITS "., '\u2019" NO_BREAK_SPACES)]
             ? "remove the thousands separators, and any non-breaking space"
             : "keep only plain numbers, below at most one row of names; other lines start with `# `";
}

const void *tx_csv_read(tx_context *context, const tx_csv *described, tx_dtype type) {
  static const char *const remarks[] = {[TX_NUMBER_TOO_LARGE] = "too large for ",
                                        [TX_NUMBER_ROUNDED] = "whole but rounded by ",
                                        [TX_NO_NUMBER] = "missing and read as NaN"};
  tx_csv *csv = tx_duplicate(context, described, 1, sizeof *described);
  csv->context = context;
  const char *name = csv->wanted.name, *type_name = tx_type_name(type), *firsts[TX_COUNT(remarks)] = {NULL};
  void *elements = tx_allocate(context, (size_t)csv->cells.count, (size_t)tx_type_bytes(type));
  int tallies[TX_COUNT(remarks)] = {0};
  TX_EACH (cell, csv->cells) {
    tx_scalar value = {.real = NAN};
    tx_number_fit fit;
    int kind = parse(*cell, type, &value, &fit);
    if (kind & (NAME | GARBLED))
      FAIL(csv, *cell, "`%s` is not a number\nhint: %s", QUOTE(csv, *cell), advice(*cell));
    if (kind == MISSING && !tx_is_float(type))
      FAIL(csv, *cell, "this cell has no value, and `%s` is %s, which has no NaN\nhint: fill it in", name,
           type_name);
    if (fit == TX_NUMBER_UNFIT)
      FAIL(csv, *cell, "`%s` is %s, which cannot hold %s", name, type_name, QUOTE(csv, *cell));
    firsts[fit] = tallies[fit]++ ? firsts[fit] : *cell;
    tx_store_scalar(type, elements, (size_t)(cell - csv->cells.items), value);
  }
  for (int k = 0; k < TX_COUNT(remarks); k++)
    if (tallies[k] && remarks[k])
      TX_FILE_REMARK(context, k == TX_NO_NUMBER ? "note" : "warning", PLACE(csv, firsts[k]),
                     "`%s` has %d value%s %s%s, the first here", name, tallies[k], tallies[k] == 1 ? "" : "s",
                     remarks[k], k == TX_NO_NUMBER ? "" : type_name);
  return elements;
}
