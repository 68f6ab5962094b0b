#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(in_place, .fini = test_release);

static int copies(const char *statements) {
  const tx_plan *plan = plan_of(tx_format(
      &test_context, "state a, b: f32[64, 64]; input x: f32[64, 64]; input p: i32; %s", statements));
  TX_EACH (result, plan->graph->results) {
    const tx_buffer *buffer = plan->buffers[result->stage->id];
    cr_expect_eq(buffer->home, result->state < 0 ? TX_HOME_OUTPUT : TX_HOME_PARAMETER, "%s", statements);
    cr_expect_eq(buffer->number, result->state < 0 ? result - plan->graph->results.items : result->state,
                 "%s", statements);
  }
  int count = 0;
  TX_EACH (kernel, plan->kernels)
    count += strstr((*kernel)->reason, "copies") || strstr((*kernel)->reason, "writes back");
  return count;
}

Test(in_place, writes_back_states_of_one_shape_together) {
  cr_expect_eq(copies("a = transpose(a); b = transpose(b)"), 1);
}

Test(in_place, overwrites_a_state_element_by_element) {
  cr_expect_eq(copies("a = a * 0.9 + x; b = b + a * x"), 0);
  cr_expect_eq(copies("old = a; a = b + x; b = old * x"), 0);
  cr_expect_eq(copies("a = softmax(x)"), 0);
  cr_expect_eq(copies("a = softmax(a)"), 0);
}

Test(in_place, updates_a_cache_layer_after_layer) {
  cr_expect_eq(copies("y[j] = x[0, j]; for l < 3 { a[p + l, j] := y[j]; y = a @ y }; output y"), 0);
  cr_expect_eq(copies("a[p, j] += x[0, j]"), 0);
  cr_expect_eq(copies("a[p + i, j] := a[p + i, j] * x[0, j] + [1, 2][i]"), 0);
  cr_expect_eq(copies("y = x * 2; y[p, j] := 0; y[j, p] := 1; output y"), 0);
}

Test(in_place, copies_where_a_thread_would_see_the_write_of_another) {
  cr_expect_eq(copies("a = transpose(a)"), 1);
  cr_expect_eq(copies("a[i, j < 64] = a[i, j - 1] ?? 0"), 1);
  cr_expect_eq(copies("a = a @ x"), 1);
  cr_expect_gt(copies("a[p, j] := a[j, p]"), 0);
  cr_expect_gt(copies("a[0, j // 2] += a[0, j // 2] * x[0, j]"), 0);
}

Test(in_place, copies_where_the_old_value_is_needed_later) {
  cr_expect_gt(copies("old = a; a[p, j] := 1; output y = old @ a"), 0);
  cr_expect_eq(copies("old = a; a = b; b = old"), 1);
  cr_expect_eq(copies("output y = x * 2; z = y; z[p, j] := 0; output z"), 1);
}

Test(in_place, never_writes_to_an_input_or_to_another_state) {
  cr_expect_eq(copies("x[p, j] := 0; output x"), 1);
  cr_expect_eq(copies("c = a; c[p, j] := 0; b = c"), 1);
}

// In tensors of the logits' size.
static size_t scratch_of(const char *statements) {
  const tx_plan *plan = plan_of(tx_format(
      &test_context,
      "input x: bf16[8192, 64]; input w: bf16[32768, 64]; input t: i32[8192]; z = bf16(x @ transpose(w))\n%s",
      statements));
  return plan->scratch_bytes / ((size_t)8192 * 32768 * 2);
}

Test(in_place, the_gradient_of_huge_logits_takes_their_place) {
  cr_expect_eq(
      scratch_of("output loss = mean[i](logsumexp(f32(z))[i] - z[i, t[i]]); output dw = grad(loss, w)"), 1);
  cr_expect_eq(scratch_of("p = bf16(softmax(z)); output y = p @ w; output e = f32(max[j](z[0, j]))"), 1);
}

Test(in_place, a_huge_operand_stays_while_any_thread_or_later_kernel_needs_it) {
  cr_expect_eq(scratch_of("p = bf16(softmax(z)); output y = z @ (transpose(p) @ x)"), 2);
  cr_expect_eq(
      scratch_of("m[i] = max[j](z[i, j]); p[i, j] = bf16(z[i, j] - z[i, 0] - m[i]); output y = p @ w"), 2);
}
