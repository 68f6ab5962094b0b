// Finds the data among a csv's cells. Around it may be a header, pandas' index, and a spreadsheet's empty
// rows and columns. Each is a question that the text either answers or leaves open, and the declared shape
// must leave one way to answer those that are open.
#include "runtime/formats/csv.h"

// A reading is a set of these: the parts that it leaves out.
enum { HEADER = 1, INDEX = 2, EMPTY_ROWS = 4, EMPTY_COLUMNS = 8, READINGS = 16 };

typedef struct {
  tx_context *context;
  tx_csv *csv;
  int width, filled_width, empty_rows;
  tx_cell first_empty_row;
  int likely;              // the reading that the text suggests
  int possible;            // the parts in which a declared shape may overrule that
  int open;                // those of them about which the text suggests nothing
  bool unlikely_numbering; // it counts from 0, but has one row, or is not spelled as pandas would
} framing;

static tx_cell cell_at(const framing *frame, int row, int column) {
  return frame->csv->cells.items[frame->csv->rows.items[row].first + column];
}

static tx_cell_kind kind_at(const framing *frame, int row, int column) {
  return tx_cell_kind_of(frame->csv, cell_at(frame, row, column));
}

static int filled_cells(const framing *frame, int row) {
  int count = frame->csv->rows.items[row].count;
  while (count && cell_at(frame, row, count - 1).begin == cell_at(frame, row, count - 1).end)
    count--;
  return count;
}

// In a single column, `""` is how pandas keeps a missing value from being a blank line.
static bool is_empty_row(const framing *frame, int row) {
  uint32_t begin = cell_at(frame, row, 0).begin;
  return filled_cells(frame, row) == 0 && !(begin && frame->csv->text[begin - 1] == '"');
}

static _Noreturn void refuse_ragged(const framing *frame, int row, int expected) {
  const tx_csv *csv = frame->csv;
  int count = csv->rows.items[row].count;
  tx_csv_fail(frame->context, csv, cell_at(frame, row, TX_MIN(count - 1, expected)),
              "this row has %d cell%s, and those above have %d\nhint: give every row the same length, start "
              "other lines with `# `, and remove thousands separators",
              count, count == 1 ? "" : "s", expected);
}

// Rows may differ only in their trailing separators.
static void measure(framing *frame) {
  const tx_csv *csv = frame->csv;
  for (int row = 0; row < csv->rows.count; row++) {
    int count = csv->rows.items[row].count, filled = filled_cells(frame, row);
    if (is_empty_row(frame, row)) {
      frame->first_empty_row = frame->empty_rows++ ? frame->first_empty_row : cell_at(frame, row, 0);
      continue;
    }
    if (frame->width && (filled > frame->width || count < frame->filled_width))
      refuse_ragged(frame, row, filled > frame->width ? frame->width : frame->filled_width);
    frame->width = frame->width ? TX_MIN(frame->width, count) : count;
    frame->filled_width = TX_MAX(frame->filled_width, TX_MAX(filled, 1));
  }
}

// A spreadsheet's table need not start in its first row.
static void drop_empty_rows_above_names(framing *frame) {
  tx_csv *csv = frame->csv;
  int row = 0;
  while (row < csv->rows.count && is_empty_row(frame, row))
    row++;
  if (row < csv->rows.count && kind_at(frame, row, 0) == TX_CELL_NAME) {
    csv->rows.items += row;
    csv->rows.count -= row;
  }
}

// How many of the first row's cells are of this kind.
static int count_on_top(const framing *frame, tx_cell_kind kind) {
  int count = 0;
  for (int column = 0; column < frame->filled_width; column++)
    count += kind_at(frame, 0, column) == kind;
  return count;
}

static bool top_row_counts(const framing *frame, int from) {
  for (int column = from; column < frame->filled_width; column++)
    if (!tx_cell_counts(frame->csv, cell_at(frame, 0, column), column - from))
      return false;
  return frame->filled_width > from;
}

static bool first_column_counts(const framing *frame, int from) {
  for (int row = from; row < frame->csv->rows.count; row++)
    if (!tx_cell_counts(frame->csv, cell_at(frame, row, 0), row - from))
      return false;
  return frame->filled_width > 1;
}

// Below the first row, pandas spells a column in one way, and one with a missing value as floats.
static bool could_be_pandas(const framing *frame) {
  for (int column = 0; column < frame->filled_width; column++) {
    bool integers = false, decimals = false;
    for (int row = 1; row < frame->csv->rows.count; row++) {
      tx_cell_kind kind = is_empty_row(frame, row) ? TX_CELL_EMPTY : kind_at(frame, row, column);
      integers |= kind == TX_CELL_INTEGER;
      decimals |= kind == TX_CELL_DECIMAL;
    }
    if (integers && decimals)
      return false;
  }
  return true;
}

static bool has_integers(const framing *frame) {
  for (int row = 1; row < frame->csv->rows.count; row++)
    for (int column = 0; column < frame->filled_width && !is_empty_row(frame, row); column++)
      if (kind_at(frame, row, column) == TX_CELL_INTEGER)
        return true;
  return false;
}

// Where pandas has no names, it numbers the columns and the rows from 0. So may data.
static void consider_numbering(framing *frame) {
  const tx_csv *csv = frame->csv;
  int parts = (top_row_counts(frame, 0) ? HEADER : 0) | (first_column_counts(frame, 0) ? INDEX : 0);
  if (!parts || csv->commented)
    return;
  frame->possible |= parts;
  if (csv->rows.count > 1 && could_be_pandas(frame))
    frame->open |= parts;
  else
    frame->unlikely_numbering = csv->rows.count > 1 || (parts & INDEX);
}

static void consider_labels(framing *frame) {
  int names = count_on_top(frame, TX_CELL_NAME);
  int numbers = count_on_top(frame, TX_CELL_INTEGER) + count_on_top(frame, TX_CELL_DECIMAL) +
                count_on_top(frame, TX_CELL_GARBLED);
  bool corner = frame->filled_width > 1 && kind_at(frame, 0, 0) == TX_CELL_EMPTY;
  if (names && !numbers) {
    frame->likely |= corner ? HEADER | INDEX : HEADER;
    frame->possible |= corner || first_column_counts(frame, 1) ? INDEX : 0;
  } else if (corner && frame->csv->rows.count > 1 && first_column_counts(frame, 1) &&
             (names || top_row_counts(frame, 1))) {
    frame->likely |= HEADER | INDEX;
    frame->possible |= HEADER | INDEX;
  } else if (corner && frame->csv->rows.count > 1) {
    frame->possible |= HEADER | INDEX;
    frame->open |= top_row_counts(frame, 1) || first_column_counts(frame, 1) ? HEADER | INDEX : 0;
  } else if (names) {
    frame->possible |= HEADER;
  } else {
    consider_numbering(frame);
  }
}

static void consider_padding(framing *frame) {
  bool real = tx_is_float(frame->csv->wanted.type);
  int parts = (frame->empty_rows ? EMPTY_ROWS : 0) | (frame->filled_width < frame->width ? EMPTY_COLUMNS : 0);
  frame->likely |= parts;
  frame->possible |= real ? parts : 0;
  if (real && frame->empty_rows && !has_integers(frame))
    frame->open |= EMPTY_ROWS;
}

static int rows_of(const framing *frame, int reading) {
  return frame->csv->rows.count - (reading & HEADER ? 1 : 0) - (reading & EMPTY_ROWS ? frame->empty_rows : 0);
}

static int columns_of(const framing *frame, int reading) {
  return (reading & EMPTY_COLUMNS ? frame->filled_width : frame->width) - (reading & INDEX ? 1 : 0);
}

static bool allows(int64_t declared, int64_t extent) { return declared < 0 || declared == extent; }

static bool has_rank(const framing *frame, int reading) {
  int rows = rows_of(frame, reading), columns = columns_of(frame, reading), rank = frame->csv->wanted.rank;
  return rank == 2 || (rank == 1 ? rows <= 1 || columns == 1 : rows == 1 && columns == 1);
}

static bool fits(const framing *frame, int reading) {
  const tx_wanted_tensor *wanted = &frame->csv->wanted;
  int64_t rows = rows_of(frame, reading), columns = columns_of(frame, reading);
  if (wanted->rank == 2)
    return allows(wanted->shape[0], rows) && allows(wanted->shape[1], columns);
  return has_rank(frame, reading) && (wanted->rank == 0 || allows(wanted->shape[0], rows * columns));
}

static _Noreturn void refuse_doubt(const framing *frame, int parts) {
  const char *doubt = "this row of empty cells may be a blank line or missing values";
  const char *remedy = "delete it, or write `nan` in it";
  if (parts & HEADER) {
    doubt = "this row may be data, or the column numbers that pandas writes as a header";
    remedy = "if it is a header, delete it; if it is data, put a line of names or a `# comment` above it";
  } else if (parts & INDEX) {
    doubt = "this column may be data, or the row numbers that pandas writes as an index";
    remedy =
        "if it is an index, save with `index=False`; if it is data, put a line of names or a `# comment` "
        "above it";
  }
  tx_csv_fail(frame->context, frame->csv,
              parts & (HEADER | INDEX) ? cell_at(frame, 0, 0) : frame->first_empty_row,
              "%s\nhint: %s; or fix the shape of `%s` in the program or with -D", doubt, remedy,
              frame->csv->wanted.name);
}

// An empty corner labels a header and an index together, and otherwise pandas' numbering gives one of them.
static bool is_coherent(const framing *frame, int reading) {
  int labels = reading & (HEADER | INDEX);
  if (!labels || (frame->likely & ~frame->possible & HEADER))
    return true;
  return (kind_at(frame, 0, 0) == TX_CELL_EMPTY) == (labels == (HEADER | INDEX));
}

// The one reading that fits and differs from the likely one only in these parts; -1 if there is none.
static int only_fit(const framing *frame, int parts) {
  int found = -1;
  for (int reading = 0; reading < READINGS; reading++) {
    if (((reading ^ frame->likely) & ~parts) || !is_coherent(frame, reading) || !fits(frame, reading))
      continue;
    if (found >= 0)
      refuse_doubt(frame, found ^ reading);
    found = reading;
  }
  return found;
}

// If none fits, the likely one makes for the clearest complaint about its shape.
static int choose_reading(const framing *frame) {
  int reading = only_fit(frame, frame->open);
  if (reading < 0)
    reading = only_fit(frame, frame->possible);
  return reading < 0 ? frame->likely : reading;
}

static void remark_on_reading(const framing *frame, int reading) {
  static const char *const labels[] = {
      [HEADER] = "this row is taken as a header, not as data",
      [INDEX] = "this column is taken as an index, not as data",
      [HEADER | INDEX] = "this row and this column are taken as a header and an index, not as data"};
  const tx_csv *csv = frame->csv;
  if (reading & (HEADER | INDEX))
    tx_csv_note(frame->context, csv, cell_at(frame, 0, 0), labels[reading & (HEADER | INDEX)]);
  else if (frame->unlikely_numbering)
    tx_csv_note(frame->context, csv, cell_at(frame, 0, 0),
                "the count that starts at this 0 is taken as data, not as a header or an index");
  if (reading & EMPTY_ROWS)
    tx_csv_note(frame->context, csv, frame->first_empty_row, "rows of empty cells are skipped");
  if (reading & EMPTY_COLUMNS)
    tx_csv_note(frame->context, csv, (tx_cell){csv->lines.items[0].end, 0},
                "the empty cells that end every row are skipped");
  if (csv->gap.end && frame->width == 1)
    tx_csv_note(frame->context, csv, csv->gap, "blank lines are skipped; a missing value is `nan`");
}

static void keep_elements(const framing *frame, int reading) {
  tx_csv *csv = frame->csv;
  int left = reading & INDEX ? 1 : 0, right = left + columns_of(frame, reading);
  tx_cells elements = {.items = TX_NEW_ARRAY(frame->context, tx_cell, csv->cells.count)};
  for (int row = reading & HEADER ? 1 : 0; row < csv->rows.count; row++) {
    if ((reading & EMPTY_ROWS) && is_empty_row(frame, row))
      continue;
    if (csv->rows.items[row].count < right)
      refuse_ragged(frame, row, right);
    for (int column = left; column < right; column++)
      elements.items[elements.count++] = cell_at(frame, row, column);
  }
  csv->cells = elements;
}

static void frame_data(framing *frame, int64_t *shape) {
  const tx_wanted_tensor *wanted = &frame->csv->wanted;
  if (!is_empty_row(frame, 0))
    consider_labels(frame);
  consider_padding(frame);
  int reading = choose_reading(frame), rows = rows_of(frame, reading), columns = columns_of(frame, reading);
  if (!has_rank(frame, reading))
    tx_csv_fail(frame->context, frame->csv, cell_at(frame, 0, 0),
                "`%s` is %s, but the data has %d row%s and %d column%s", wanted->name,
                wanted->rank ? "a vector" : "a scalar", rows, rows == 1 ? "" : "s", columns,
                columns == 1 ? "" : "s");
  remark_on_reading(frame, reading);
  keep_elements(frame, reading);
  shape[0] = wanted->rank == 2 ? rows : (int64_t)rows * columns;
  shape[1] = columns;
}

// A matrix with no elements shows neither of its extents.
static void frame_nothing(const framing *frame, int64_t *shape) {
  tx_csv *csv = frame->csv;
  if (csv->wanted.rank == 0 || frame->empty_rows)
    tx_file_fail(frame->context, csv->path, "the file has no numbers");
  tx_remark_add(frame->context, tx_format(frame->context, "note: %s has no numbers", csv->path));
  if (csv->wanted.rank == 2)
    shape[1] = TX_MAX(csv->wanted.shape[1], 0);
  if (csv->wanted.rank == 2 && shape[1] == 0)
    shape[0] = TX_MAX(csv->wanted.shape[0], 0);
}

const int64_t *tx_csv_frame(tx_context *context, tx_csv *csv) {
  framing frame = {.context = context, .csv = csv};
  int64_t *shape = TX_NEW_ARRAY(context, int64_t, 2);
  drop_empty_rows_above_names(&frame);
  measure(&frame);
  if (frame.width)
    frame_data(&frame, shape);
  else
    frame_nothing(&frame, shape);
  return shape;
}
