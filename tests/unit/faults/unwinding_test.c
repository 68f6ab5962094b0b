// Work spans several contexts, and may fail through any of them.
#include "base/work.h"
#include "tests/support/context.h"
#include <criterion/criterion.h>

TestSuite(faults_unwinding, .fini = test_release);

static int releases;

static void count_release(void *resource) {
  (void)resource;
  releases++;
}

static void fail_through(void *context) { tx_fail(context, TX_ERROR_DEVICE, "failed"); }

static void catch_in_the_outer(tx_context *inner, void *argument) {
  *(tx_status *)argument = tx_protect(&test_context, fail_through, inner);
  tx_fail_again(&test_context);
}

Test(faults_unwinding, the_innermost_catch_sees_a_failure_of_another_context) {
  tx_status caught = TX_OK;
  tx_context inner = {0};
  cr_assert_eq(tx_attempt(&test_context, &inner, catch_in_the_outer, &caught), TX_ERROR_DEVICE);
  cr_assert(caught == TX_ERROR_DEVICE && !inner.escape && !test_context.escape);
  tx_context_release(&inner);
  cr_assert_str_eq(test_context.message, "failed");
}

static void nest(tx_context *context, void *depth) {
  tx_defer(context, count_release, NULL);
  if (--*(int *)depth == 0)
    fail_through(&test_context);
  tx_scoped(context, nest, depth);
}

static void nest_three_deep(void *argument) {
  (void)argument;
  tx_scoped(&test_context, nest, &(int){3});
}

Test(faults_unwinding, a_failure_of_the_outermost_releases_every_scope) {
  cr_assert_eq(tx_protect(&test_context, nest_three_deep, NULL), TX_ERROR_DEVICE);
  cr_assert_eq(releases, 3);
}
