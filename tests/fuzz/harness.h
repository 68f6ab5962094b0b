// What the fuzzers share. Beyond what the sanitizers report, a fuzzer fails if its input is refused as
// anything but a fault of that input.
#pragma once

#include "base/work.h"
#include "runtime/formats/formats.h"

// libFuzzer's interface. Each fuzzer defines the first, and may define the second in terms of the third.
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t length);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t length, size_t capacity);

_Noreturn void fuzz_fail(const char *problem);
void fuzz_judge(tx_status status, const char *message);

// Does the work in a context that ends with it, and says whether it succeeded.
bool fuzz_attempt(tx_work *work, void *argument);

// The input as a file. It is not mapped, since AddressSanitizer would not see a read beyond a mapping's end.
static inline tx_mapping fuzz_file(const char *path, const uint8_t *bytes, size_t length) {
  return (tx_mapping){.path = path, .bytes = bytes, .length = length};
}

// Reads a tensor whole and in pieces, which must agree.
void fuzz_read_as(const tx_file_tensor *tensor, tx_dtype type);
// That, in its own type and several others.
void fuzz_read(const tx_file_tensor *tensor);
// The work of opening a tx_mapping and reading all its tensors.
void fuzz_read_all(tx_context *context, void *mapping);
