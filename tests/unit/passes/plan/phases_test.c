#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(phases, .fini = test_release);

// Each step needs an element of another thread's, in the problem `other`.
static const tx_plan *steps_of(const char *shape, const char *other, const char *ending) {
  return plan_of(tx_format(&test_context,
                           "size B <= 65536; input a: f32[%s]; l = 0 * a\n"
                           "for j < 12 { s[b, i] = a[b, i, j] - sum[k < j](l[b, i, k] * l[%s, j, k])\n"
                           "l[b, i, j] := s[b, i] / s[b, j] }\n%s",
                           shape, other, ending));
}

static int count_blocks(const tx_plan *plan) {
  int count = 0;
  TX_EACH (kernel, plan->kernels)
    count += takes(*kernel, "block");
  return count;
}

Test(phases, small_problems_are_one_launch_with_no_scratch) {
  static const char *const shapes[] = {"65536, 12, 12", "B, 12, 12"};
  for (int k = 0; k < TX_COUNT(shapes); k++) {
    const tx_plan *plan = steps_of(shapes[k], "b", "output l");
    cr_expect(plan->launches == 1 && count_blocks(plan) == 1, "%s", shapes[k]);
    cr_expect_eq(plan->scratch_bytes, 0);
  }
}

Test(phases, only_what_a_later_kernel_reads_is_stored) {
  const tx_plan *plan = steps_of("65536, 12, 12", "b", "output y[i, j] = sum[b](l[b, i, j])");
  cr_assert(takes(plan->kernels.items[0], "block"));
  int stored = 0;
  TX_EACH (held, plan->kernels.items[0]->phases->held)
    stored += held->is_stored;
  cr_expect_eq(stored, 1);
}

Test(phases, problems_that_read_each_other_stay_apart) {
  cr_expect_eq(count_blocks(steps_of("65536, 12, 12", "65535 - b", "output l")), 0);
}

Test(phases, so_do_large_ones_and_few) {
  cr_expect_eq(count_blocks(steps_of("4096, 128, 128", "b", "output l")), 0);
  cr_expect_eq(count_blocks(steps_of("8, 12, 12", "b", "output l")), 0);
}
