// A .safetensors file. Few changes to a header would survive the length before it, so a second try mends
// that.
#include "tests/fuzz/harness.h"
#include <string.h>

enum { LENGTH_BYTES = 8 };

// The header is taken to end at the last brace.
static void read_mended(tx_context *context, void *argument) {
  tx_mapping *file = argument;
  unsigned char *bytes = tx_duplicate(context, file->bytes, file->length, 1);
  const unsigned char *last = memrchr(bytes + LENGTH_BYTES, '}', file->length - LENGTH_BYTES);
  if (!last)
    return;
  memcpy(bytes, &(uint64_t){(uint64_t)(last + 1 - bytes) - LENGTH_BYTES}, LENGTH_BYTES);
  file->bytes = bytes;
  fuzz_read_all(context, file);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
  tx_mapping file = fuzz_file("x.safetensors", bytes, length);
  if (!fuzz_attempt(fuzz_read_all, &file) && length > LENGTH_BYTES)
    fuzz_attempt(read_mended, &file);
  return 0;
}
