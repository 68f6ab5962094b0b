// A .csv, .tsv or .txt file. How it is read depends on its name and on what the program declares, so the
// input starts with a byte for each of those.
#include "tests/fuzz/harness.h"

enum { NAME, TYPE, RANK, ROWS, COLUMNS, TEXT };

typedef struct {
  tx_mapping file;
  tx_wanted_tensor wanted;
} request;

static void read_text(tx_context *context, void *argument) {
  request *request = argument;
  request->file.context = context;
  const tx_file *file = tx_file_list(&request->file, &request->wanted);
  TX_EACH (tensor, file->tensors)
    fuzz_read_as(tensor, request->wanted.type);
}

// Zero leaves it open.
static int64_t extent(uint8_t byte) { return byte % 8 - 1; }

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
  static const char *const paths[] = {"x.csv", "x.tsv", "x.txt"};
  if (length < TEXT)
    return 0;
  request request = {fuzz_file(paths[bytes[NAME] % TX_COUNT(paths)], bytes + TEXT, length - TEXT),
                     {.name = "x",
                      .type = (tx_dtype)(bytes[TYPE] % TX_TYPE_COUNT),
                      .rank = bytes[RANK] % 4,
                      .shape = {extent(bytes[ROWS]), extent(bytes[COLUMNS])},
                      .implied_shape = {extent(bytes[ROWS] / 8), extent(bytes[COLUMNS] / 8)}}};
  fuzz_attempt(read_text, &request);
  return 0;
}
