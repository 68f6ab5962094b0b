#include "codegen/codegen.h"
#include "passes/graph/arguments.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(batch, .fini = test_release);

// The text so many times, with its number for `$` and the next for `#`.
static const char *repeated(const char *text, int count) {
  tx_writer writer = {.context = &test_context};
  for (int k = 0; k < count; k++)
    for (const char *at = text; *at; at++)
      if (*at == '$' || *at == '#')
        tx_write(&writer, "%d", k + (*at == '#'));
      else
        tx_write_bytes(&writer, at, 1);
  return tx_written(&writer);
}

static const char *clipped_step(int count) {
  return tx_format(
      &test_context, "%s input step: f32; scale = rsqrt(1%s)\n%s",
      repeated("input g$: f32[768, 1 + $ % 7 * 500]; state p$, m$: f32[768, 1 + $ % 7 * 500]\n", count),
      repeated(" + sum[...](g$[...] ** 2)", count),
      repeated("m$ = 0.9 * m$ + g$ * scale; p$ = p$ - m$ / (1 - 0.9 ** step)\n", count));
}

static const tx_code *code_of(const tx_plan *plan, int kernel) {
  return tx_emit_kernel(plan, plan->kernels.items[kernel], plan->kernels.items[kernel]->schedules.items);
}

static int largest_batch(const tx_plan *plan) {
  int most = 0;
  TX_EACH (kernel, plan->kernels)
    most = TX_MAX(most, (*kernel)->members.count);
  return most;
}

Test(batch, takes_all_the_sums_and_all_the_updates_of_a_model) {
  const tx_plan *plan = plan_of(clipped_step(40));
  cr_assert_eq(plan->launches, 4); // with the scale and the bias correction
  cr_expect(takes(plan->kernels.items[0], "row") && plan->kernels.items[0]->members.count == 40);
  cr_expect(takes(plan->kernels.items[3], "map") && plan->kernels.items[3]->members.count == 40);
  cr_expect_eq(plan->kernels.items[3]->pattern->tensors.count, 3, "a state in place has one pointer");
}

Test(batch, has_one_text_for_all_the_launches_that_its_table_needs) {
  const tx_plan *plan = plan_of(clipped_step(301));
  for (int k = 0; k < plan->launches; k++)
    cr_expect_leq(code_of(plan, k)->arguments.count, TX_PARAMETER_WORDS);
  const tx_code *last = code_of(plan, plan->launches - 1);
  for (int k = plan->launches - 3; k < plan->launches; k++) {
    cr_expect_geq(plan->kernels.items[k]->members.count, 100);
    cr_expect_str_eq(code_of(plan, k)->head, last->head);
    cr_expect_str_eq(code_of(plan, k)->tail, last->tail);
  }
}

Test(batch, deals_blocks_by_size) {
  const tx_plan *plan =
      plan_of(repeated("input x$: f32[1 + $ * $ * 300000]; output y$ = sum[i](x$[i])\n", 7));
  const tx_kernel *batch = plan->kernels.items[plan->launches - 1];
  const tx_schedule *first = batch->schedules.items;
  int64_t per_block = (int64_t)first->threads * parameter_of(first, "vector") *
                      parameter_of(first, "unroll") * parameter_of(first, "rounds"),
          blocks = 0;
  cr_assert_eq(batch->members.count, 6);
  for (int64_t k = 1; k < 7; k++)
    blocks += k * k * 300000 / per_block + 1;
  cr_expect_eq(code_of(plan, plan->launches - 1)->blocks->value.integer, blocks);
}

Test(batch, has_a_tail_only_if_a_length_needs_one) {
  const char *even = code_of(plan_of(repeated("state p$: f32[4096 * #]; p$ = p$ * 2\n", 5)), 0)->tail,
             *odd = code_of(plan_of(repeated("state p$: f32[4099 * #]; p$ = p$ * 2\n", 5)), 0)->tail;
  cr_expect(strstr(even, "load<4>") && !strstr(even, "after the last whole vector"), "%s", even);
  cr_expect(strstr(odd, "load<4>") && strstr(odd, "after the last whole vector"), "%s", odd);
}

Test(batch, lets_constants_differ_but_not_operations_or_types) {
  cr_expect_eq(count_launches(repeated("input x$: f32[100 * #]; output y$ = x$ * $.5\n", 6)), 1);
  const char *text =
      tx_format(&test_context, "%s%s%s", repeated("input x$: f32[100 * #]; output a$ = -x$\n", 4),
                repeated("input y$: f32[100 * #]; output b$ = abs(y$)\n", 4),
                repeated("input z$: f16[100 * #]; output c$ = -z$\n", 4));
  cr_expect_eq(count_launches(text), 3);
}

Test(batch, leaves_kernels_that_need_each_other) {
  const char *chain = repeated("x#[i < 999] = (x$[i + 1] ?? 0) + (x$[998 - i] ?? 0); output x#\n", 9);
  cr_expect_eq(largest_batch(plan_of(tx_format(&test_context, "input x0: f32[999]\n%s", chain))), 0);
}

Test(batch, keeps_the_reader_of_a_state_ahead_of_its_writer) {
  const tx_plan *plan = plan_of(tx_format(&test_context, "%s%s", repeated("state s$: f32[999 + $]\n", 7),
                                          repeated("s$[i] = s$[i] + s#[5]\n", 6)));
  TX_EACH (kernel, plan->kernels)
    cr_expect_null(strstr((*kernel)->reason, "writes back"));
}

// Each cast serves one product, so together they would take that many times the memory.
Test(batch, does_not_make_the_scratch_grow) {
  const char *layers = repeated("input w$: f32[2048, 2048]; x = bf16(x @ bf16(w$))\n", 12);
  const char *few = tx_format(&test_context, "input x: bf16[64, 2048]\n%soutput x", layers),
             *many = tx_format(&test_context, "input x: bf16[1048576, 2048]\n%soutput x", layers);
  cr_expect_lt(plan_of(few)->scratch_bytes, 10 << 20);
  cr_expect_eq(largest_batch(plan_of(many)), 12);
}

Test(batch, is_skipped_as_one) {
  const char *text = tx_format(&test_context, "input on: bool\n%s output y = where(on, 0%s, 0)",
                               repeated("input x$: f32[9000000 + $]\n", 8), repeated(" + sum[i](x$[i])", 8));
  const tx_kernel *first = plan_of(text)->kernels.items[0];
  cr_expect(first->members.count == 8 && first->conditions.count == 1);
}
