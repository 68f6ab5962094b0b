// Each test spoils a sound plan, as a faulty pass would.
#include "ir/plan/verify.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(plan_verify, .fini = test_release);

#define MATRICES "input x, w: f32[64, 64]\n"
#define CHAIN MATRICES "a = x @ w; b = a @ w; c = b @ w; output y = c @ a"

static void verify(void *plan) { tx_verify_plan(plan); }

static void expect_complaint(tx_plan *plan, const char *complaint) {
  cr_assert_eq(tx_protect(&test_context, verify, plan), TX_ERROR_INTERNAL);
  cr_expect(strstr(test_context.message, complaint), "%s", test_context.message);
}

static tx_buffer *buffer_of(const tx_plan *plan, const char *name) {
  return plan->buffers[stage_named(plan->graph, name)->id];
}

static void swap_first_steps(tx_plan *plan) {
  tx_step first = plan->run.items[0];
  plan->run.items[0] = plan->run.items[1];
  plan->run.items[1] = first;
}

Test(plan_verify, rejects_a_read_before_the_write) {
  tx_plan *plan = plan_of(CHAIN);
  swap_first_steps(plan);
  expect_complaint(plan, "b does not find the value");
}

Test(plan_verify, rejects_scratch_that_is_reused_too_soon) {
  tx_plan *plan = plan_of(CHAIN);
  buffer_of(plan, "c")->offset = buffer_of(plan, "a")->offset;
  expect_complaint(plan, "y does not find the value");
}

Test(plan_verify, rejects_a_store_over_the_kernels_own_operand) {
  tx_plan *plan = plan_of(CHAIN);
  buffer_of(plan, "c")->offset = buffer_of(plan, "b")->offset;
  expect_complaint(plan, "c does not find the value");
}

Test(plan_verify, rejects_a_tensor_beyond_the_scratch) {
  tx_plan *plan = plan_of(CHAIN);
  plan->scratch_bytes--;
  expect_complaint(plan, "has no room");
}

Test(plan_verify, rejects_a_state_that_is_overwritten_before_its_reader) {
  tx_plan *plan = plan_of(MATRICES "state s: f32[64, 64]; output y = s @ w; s = x + 1");
  swap_first_steps(plan);
  expect_complaint(plan, "y does not find the value");
}

Test(plan_verify, rejects_a_run_that_writes_to_an_input) {
  tx_plan *plan = plan_of(CHAIN);
  *buffer_of(plan, "b") = (tx_buffer){TX_HOME_PARAMETER, .bytes = 4};
  expect_complaint(plan, "may not write");
}

Test(plan_verify, rejects_an_output_in_another_place) {
  tx_plan *plan = plan_of(CHAIN);
  buffer_of(plan, "y")->number++;
  expect_complaint(plan, "looks elsewhere");
}

Test(plan_verify, rejects_a_kernel_that_no_step_launches) {
  tx_plan *plan = plan_of(CHAIN);
  TX_PUSH(&test_context, plan->kernels, plan_of(CHAIN)->kernels.items[0]);
  expect_complaint(plan, "0 times");
}

Test(plan_verify, rejects_a_branch_before_its_condition) {
  tx_plan *plan = plan_of(
      "input x, w: f32[4096, 4096]; s = 0; if any[i](w[0, i] > 0) { s = max[i, j](x[i, j]) }; output s");
  cr_assert_eq(plan->run.items[1].kind, TX_STEP_BRANCH);
  swap_first_steps(plan);
  expect_complaint(plan, "a branch does not find the value");
}

Test(plan_verify, rejects_a_batch_that_writes_what_another_member_reads) {
  tx_plan *plan = plan_of("input a: f32[10]; input b: f32[20]; input c: f32[30]; state d: f32[40]\n"
                          "output w = -a; output x = -b; output y = -c; output z = -d");
  cr_assert_eq(plan->launches, 1);
  plan->buffers[stage_named(plan->graph, "w")->id] = buffer_of(plan, "d");
  expect_complaint(plan, "races with its batch");
}
