// The plan's verifier sees that every read finds its value, recomputed or not.
#include "codegen/codegen.h"
#include "passes/memory/fit.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(fit, .fini = test_release);

static const double MB = 1e6;

// Each layer keeps 34 MB for its input, and 134 MB each for `h` and `g`.
#define LAYERS                                                              \
  "size L = 8; input x: bf16[16384, 1024]; input up: bf16[L, 1024, 4096]\n" \
  "input down: bf16[L, 4096, 1024]; y = x\n"                                \
  "for l < L { h = y @ up[l]; g = gelu_tanh(h); y = y + g @ down[l] }\n"    \
  "loss = sum[i, j](f32(y[i, j]) ** 2); output dup = grad(loss, up); output ddown = grad(loss, down)"

#define LOGITS                                                                                        \
  "input x: bf16[T, 768]; input w: bf16[50304, 768]; input t: i32[T]; z = x @ transpose(w)\n"         \
  "output loss = mean[i](logsumexp(f32(z))[i] - z[i, t[i]]); output dx = grad(loss, x); output dw = " \
  "grad(loss, w)"

static const tx_plan *plan_within(const char *text, double limit) {
  return plan_under(text, NULL, (tx_variant){.target = tx_target_for(90), .memory_limit = (size_t)limit});
}

static double bytes_of(const tx_plan *plan) { return tx_footprint_of(plan).total; }

static int count_recomputing(const tx_plan *plan, const char *template) {
  int count = 0;
  TX_EACH (kernel, plan->kernels)
    count += (*kernel)->recomputes && (!template || takes(*kernel, template));
  return count;
}

static int count_distinct_products(const tx_plan *plan) {
  tx_map seen = {0};
  TX_EACH (kernel, plan->kernels)
    if (takes(*kernel, "matmul"))
      tx_map_put_text(&test_context, &seen, tx_emit_kernel(plan, *kernel, (*kernel)->schedules.items)->tail,
                      plan);
  return (int)seen.count;
}

Test(fit, frees_each_layer_as_the_backward_pass_leaves_it) {
  cr_expect_lt((double)plan_of(LAYERS)->scratch_bytes, (8 * 302 + 200) * MB);
}

Test(fit, leaves_a_plan_that_fits) {
  const tx_plan *plain = plan_of(LAYERS), *limited = plan_within(LAYERS, bytes_of(plain));
  cr_expect_eq(limited->scratch_bytes, plain->scratch_bytes);
  cr_expect_eq(limited->launches, plain->launches);
  cr_expect_eq(count_recomputing(limited, NULL) + limited->economies.count, 0);
}

Test(fit, recomputes_maps_before_products) {
  double limit = bytes_of(plan_of(LAYERS)) - 300 * MB;
  const tx_plan *plan = plan_within(LAYERS, limit);
  cr_expect_leq(bytes_of(plan), limit);
  cr_expect(count_recomputing(plan, NULL) > 0 && count_recomputing(plan, NULL) <= 3);
  cr_expect_eq(count_recomputing(plan, "matmul"), 0);
}

Test(fit, takes_longer_the_less_room_it_has) {
  const tx_plan *plain = plan_of(LAYERS), *before = plain;
  for (int megabytes = 2400; megabytes > 900; megabytes -= megabytes / 4) {
    double limit = megabytes * MB;
    const tx_plan *plan = plan_within(LAYERS, limit);
    cr_expect_leq(bytes_of(plan), limit);
    cr_expect_gt(tx_run_time(plan), tx_run_time(before));
    before = plan;
  }
  cr_expect_lt(tx_run_time(before), tx_run_time(plain) / 0.7);
}

// A kernel with other stores or another schedule might add in another order.
Test(fit, repeats_a_product_as_it_was) {
  const tx_plan *plan = plan_within(LAYERS, 1200 * MB);
  cr_assert_gt(count_recomputing(plan, "matmul"), 0);
  TX_EACH (repeat, plan->kernels) {
    int originals = 0;
    TX_EACH (kernel, plan->kernels)
      originals += !(*kernel)->recomputes && (*kernel)->schedules.items == (*repeat)->schedules.items;
    cr_expect(originals == 1 || (*repeat)->reductions.count == 0);
  }
}

// Each softmax overwrites its product, and is needed twice.
Test(fit, recomputes_a_value_that_was_made_in_place) {
  const char *text =
      "input x: bf16[16384, 64]; input w: bf16[3, 64, 16384]\n"
      "a = softmax(bf16(x @ w[0])); y = transpose(a) @ x; b = softmax(bf16(y @ w[1]))\n"
      "y = transpose(b) @ x; c = softmax(bf16(y @ w[2])); output o = a @ (b @ (transpose(c) @ x))";
  tx_plan *plan = tx_plan_with(
      &test_context,
      &(tx_plan){front_lower(text, NULL), {.target = tx_target_for(90)}, .templates = tx_templates},
      &(tx_economies){0});
  double before = (double)plan->scratch_bytes;
  tx_recompute(plan, 0);
  cr_expect_lt((double)tx_finish_plan(plan)->scratch_bytes, before / 2);
}

Test(fit, keeps_what_came_from_a_state_that_is_gone) {
  const char *text = "input x: f32[512, 512]; %s s: f32[512, 512]; a = softmax(s); %s\n"
                     "y = softmax(transpose(softmax(transpose(softmax(transpose(x + %s))))))\n"
                     "output o = softmax(transpose(y) * a + transpose(a))";
  tx_variant variant = {.target = tx_target_for(80), .memory_limit = 5300000}; // whose product needs copies
  const tx_plan *plan =
      plan_under(tx_format(&test_context, text, "input", "b = transpose(a) @ x", "b"), NULL, variant);
  cr_expect_gt(count_recomputing(plan, NULL), 0);
  plan = plan_under(tx_format(&test_context, text, "state", "s = transpose(a) @ x", "s"), NULL, variant);
  TX_EACH (kernel, plan->kernels)
    cr_expect_not((*kernel)->recomputes && strcmp((*kernel)->name, "a") == 0);
}

Test(fit, cuts_the_logits_and_shares_the_kernels_of_the_chunks) {
  const tx_plan *plain = plan_of("size T = 8192\n" LOGITS),
                *plan = plan_within("size T = 8192\n" LOGITS, 600 * MB);
  cr_expect_eq(plain->economies.count, 0);
  cr_expect_leq(bytes_of(plan), 600 * MB);
  cr_expect_eq(count_recomputing(plan, NULL), 0);
  cr_expect_gt(plan->launches, 4 * plain->launches);
  cr_expect_leq(count_distinct_products(plan), 5); // the weights' gradient has a first and a last
}

Test(fit, adds_each_chunk_to_the_total_in_place) {
  const tx_plan *plan = plan_within("size T = 8192\n" LOGITS, 600 * MB);
  tx_map places = {0};
  TX_EACH (stage, plan->graph->stages)
    if ((*stage)->is_running_total && (*stage)->rank == 2 && plan->buffers[(*stage)->id])
      tx_map_put(&test_context, &places, plan->buffers[(*stage)->id], *stage);
  cr_expect_eq(places.count, 1);
}

Test(fit, cuts_a_huge_tensor_unasked_only_if_that_is_nearly_free) {
  const char *other_work = "; input a: bf16[8192, 8192]; for l < 30 { a = a @ a }; output a";
  cr_expect_eq(plan_of("size T = 32768\n" LOGITS)->economies.count, 0);
  cr_expect_lt(bytes_of(plan_of(tx_format(&test_context, "size T = 32768\n%s%s", LOGITS, other_work))),
               2500 * MB);
}

Test(fit, gives_up_prepacking_last) {
  const char *text =
      "input x: f32[64, 1024]; weights w: f32[4, 1024, 1024]; for l < 4 { x = x @ w[l] }; output x";
  const tx_plan *plain = plan_of(text);
  cr_assert_gt((double)plain->prepacked_bytes, 24 * MB);
  const tx_plan *plan = plan_within(text, bytes_of(plain) - 10 * MB);
  cr_expect_eq(plan->prepacked_bytes, 0);
  cr_expect_leq(bytes_of(plan), bytes_of(plain) - 10 * MB);
}
