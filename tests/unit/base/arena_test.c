// Without this, the sanitized tests and the fuzzers would pass whatever the library did within a block.
#include "base/sanitizer.h"
#include "tests/support/context.h"
#include <criterion/criterion.h>

TestSuite(arena, .fini = test_release);

Test(arena, the_sanitizer_sees_each_piece_alone) {
#if TX_SANITIZED
  static const size_t sizes[] = {0, 1, 13, 16, 64, 100000};
  for (int k = 0; k < TX_COUNT(sizes); k++) {
    char *piece = tx_allocate(&test_context, sizes[k], 1), *next = tx_allocate(&test_context, 1, 1);
    cr_expect_null(__asan_region_is_poisoned(piece, sizes[k]));
    cr_expect(__asan_address_is_poisoned(piece + sizes[k]), "after %zu bytes", sizes[k]);
    cr_expect(__asan_address_is_poisoned(next - 1));
  }
#else
  cr_skip_test("not built with AddressSanitizer");
#endif
}
