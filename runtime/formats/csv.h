// A tensor as text: CSV, or numbers between tabs or spaces. Such a file says neither how it is punctuated nor
// which of its cells are data, so reading has steps:
//
//   split    the text into lines, and those into cells           (csv_split.c)
//   choose   what separates cells, and what marks decimals       (csv_marks.c)
//   frame    the data, apart from a header, an index and padding (csv_frame.c)
//   read     each cell as the program's type                     (csv_read.c)
//
// Where the text allows two readings, the declaration decides. If it cannot, the file is refused.
#pragma once

#include "runtime/formats/formats.h"
#include <locale.h>

// A line or a cell, as a part of the csv's text.
typedef struct {
  uint32_t begin, end;
} tx_cell;

typedef TX_VECTOR(tx_cell) tx_cells;

typedef struct {
  int first, count; // among the csv's cells
} tx_csv_row;

typedef struct tx_csv {
  const char *path, *text;
  tx_wanted_tensor wanted;
  tx_cells lines; // without comments and blank lines
  bool commented; // a comment comes before the first line
  tx_cell gap;    // the first blank line between two others, or zeros
  char separator; // ' ' for any run of blanks, and '\n' for a single column
  tx_cells cells; // without their quotes; once framed, only the elements
  TX_VECTOR(tx_csv_row) rows;
} tx_csv;

// ---- csv_split.c

// Sets the separator too, if the file names it.
void tx_csv_find_lines(tx_context *context, tx_csv *csv);
void tx_csv_find_cells(tx_context *context, tx_csv *csv);

tx_cell tx_cell_trimmed(const tx_csv *csv, tx_cell cell);

// `PATH:line:column`
const char *tx_csv_place(tx_context *context, const tx_csv *csv, tx_cell cell);
const char *tx_csv_quote(tx_context *context, const tx_csv *csv, tx_cell cell);
_Noreturn void tx_csv_fail(tx_context *context, const tx_csv *csv, tx_cell cell, const char *format, ...)
    TX_PRINTF(4);
void tx_csv_note(tx_context *context, const tx_csv *csv, tx_cell cell, const char *text);

// ---- csv_spelling.c

typedef enum {
  TX_CELL_EMPTY,
  TX_CELL_MISSING, // such as NA
  TX_CELL_INTEGER, // digits, and perhaps a sign
  TX_CELL_DECIMAL, // with a decimal mark or an exponent
  TX_CELL_SPECIAL, // an infinity or NaN
  TX_CELL_TRUTH,
  TX_CELL_NAME,
  TX_CELL_GARBLED, // starts like a number, and is none
} tx_cell_kind;

enum { TX_LONGEST_NUMBER = 1100 }; // any f64 in full

typedef struct {
  tx_cell_kind kind;
  char mark;                         // of its decimals, or 0
  char plain[TX_LONGEST_NUMBER + 1]; // as C spells it
} tx_spelling;

void tx_cell_spell(const tx_csv *csv, tx_cell cell, tx_spelling *spelling);
tx_cell_kind tx_cell_kind_of(const tx_csv *csv, tx_cell cell);
// Whether it could be a number with `mark` between its thousands.
bool tx_cell_is_grouped(const tx_csv *csv, tx_cell cell, const char *mark);
// Whether it is this number as a program would count it: with no sign, padding or decimals.
bool tx_cell_counts(const tx_csv *csv, tx_cell cell, int number);
// The C locale, for as long as the context lasts.
locale_t tx_neutral_locale(tx_context *context);

// ---- csv_marks.c

char tx_csv_choose_separator(tx_context *context, const tx_csv *csv);
// Fails if a mark among the elements may stand between thousands.
void tx_csv_check_marks(tx_context *context, const tx_csv *csv);

// ---- csv_frame.c

// Keeps only the cells that are elements, and gives their shape at the wanted rank.
const int64_t *tx_csv_frame(tx_context *context, tx_csv *csv);
