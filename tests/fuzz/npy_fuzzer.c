// A .npy file.
#include "tests/fuzz/harness.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length) {
  tx_mapping file = fuzz_file("x.npy", bytes, length);
  fuzz_attempt(fuzz_read_all, &file);
  return 0;
}
