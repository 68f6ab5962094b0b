// Criterion runs each test in a process of its own, so one context can serve them all.
#include "tests/support/context.h"

#include <criterion/criterion.h>

tx_context test_context;

void test_release(void) { tx_context_release(&test_context); }

void test_must_succeed(void (*body)(void *), void *argument) {
  const tx_status status = tx_protect(&test_context, body, argument);
  cr_assert_eq(status, TX_OK, "%s", test_context.message);
}
