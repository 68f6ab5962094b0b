// Opens a text file: takes the steps that find its shape, and leaves its values to be read when they are
// needed.
#include "runtime/formats/csv.h"
#include "frontend/text.h"
#include <string.h>

enum { LONGEST_CSV = 1 << 29 };

static const char *text_of(const tx_mapping *file) {
  if (file->length > LONGEST_CSV)
    tx_file_fail(file->context, file->path, "a text file may have at most %d MiB\nhint: use a .npy file",
                 LONGEST_CSV >> 20);
  tx_source text = tx_decode_text(file->context, file->path, (const char *)file->bytes, file->length);
  if (strlen(text.text) != text.length)
    tx_file_fail(file->context, file->path, "this is not text\nhint: save it as CSV");
  return text.text;
}

tx_file_tensor tx_csv_describe(const tx_mapping *file, const tx_wanted_tensor *wanted) {
  tx_context *context = file->context;
  if (wanted->rank > 2)
    tx_file_fail(context, file->path, "`%s` has %d dimensions, and text has at most 2\nhint: use a .npy file",
                 wanted->name, wanted->rank);
  tx_csv *csv = TX_NEW(context, tx_csv);
  *csv = (tx_csv){.path = file->path, .text = text_of(file), .wanted = *wanted};
  tx_csv_find_lines(context, csv);
  if (!csv->separator)
    csv->separator = tx_csv_choose_separator(context, csv);
  tx_csv_find_cells(context, csv);

  const int64_t *shape = tx_csv_frame(context, csv);
  tx_csv_check_marks(context, csv);

  tx_storage *storage = TX_NEW(context, tx_storage);
  storage->csv = csv;
  tx_file_tensor tensor = {.name = "", .path = file->path, .type = wanted->type};
  tx_file_set_shape(context, &tensor, storage, shape, wanted->rank);
  return tensor;
}
