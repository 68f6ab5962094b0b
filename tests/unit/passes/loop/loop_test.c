#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(loops, .fini = test_release);

static int count_kernels(const tx_plan *plan, const char *template, bool in_loop) {
  int count = 0;
  TX_EACH (kernel, plan->kernels)
    count += takes(*kernel, template) && (tx_loop_around(*kernel) != NULL) == in_loop;
  return count;
}

Test(loops, a_product_that_needs_nothing_carried_leaves) {
  tx_graph *graph = PASSES("input x: f32[5, 6]; input w, u: f32[6, 6]\n"
                           "scan t { a[t, n] = sum[k](x[t, k] * w[k, n])\n"
                           "h[t, n] = tanh(a[t, n] + sum[k]((h[t - 1, k] ?? 0) * u[k, n])) }; output h",
                           tx_hoist_from_loops);
  int inside = 0;
  TX_EACH (stage, graph->stages)
    inside += (*stage)->kind == TX_STAGE_REDUCE && (*stage)->runs_in;
  cr_expect_eq(count_stages(graph, TX_STAGE_REDUCE), 2);
  cr_expect_eq(inside, 1);
}

#define STATES                                                               \
  "input x: f32[512, 4096]; input a: f32[4096, 16]; input c: f32[512, 16]\n" \
  "scan t { h[t, d, n] = a[d, n] * (h[t - 1, d, n] ?? 0) + x[t, d] }\n"

Test(loops, states_that_are_only_summed_are_never_stored) {
  const tx_plan *plan =
      plan_of(STATES "output y[t, d] = bf16(sum[n](h[t, d, n] * c[t, n])); output last = h[511]");
  cr_expect_eq(count_kernels(plan, "chain", true), 1);
  cr_expect_lt(plan->scratch_bytes, 1 << 20);
}

Test(loops, a_reader_of_other_elements_stays_outside) {
  const tx_plan *plan = plan_of(STATES "output y[t, d] = sum[n](h[t, d, n] * h[t, 0, n])");
  cr_expect_geq(plan->scratch_bytes, (size_t)512 * 4096 * 16 * 4);
}

#define GRADIENTS                                                        \
  STATES "y[t, d] = sum[n](h[t, d, n] * c[t, n]); loss = total(y * y)\n" \
         "output dx = grad(loss, x); output da = grad(loss, a)\n"

Test(loops, a_gradient_stores_only_the_states) {
  size_t states = (size_t)512 * 4096 * 16 * 4;
  cr_expect_lt(plan_of(GRADIENTS)->scratch_bytes, states * 5 / 4);
  const tx_plan *plan = plan_of(GRADIENTS "output dc = grad(loss, c)");
  cr_expect_lt(plan->scratch_bytes, states * 5 / 4);
  int readers = 0;
  TX_EACH (kernel, plan->kernels)
    readers += !(*kernel)->loop && (*kernel)->bytes >= (double)states;
  cr_expect_eq(readers, 1, "only the sum across the rows is outside the loops");
}

Test(loops, paths_that_are_only_averaged_are_never_stored) {
  const tx_plan *plan =
      plan_of("input rate: f32[100000]; path[p, t < 200] = exp(cumsum[t](sin(rate[p] * t)))\n"
              "output average[p] = mean[t](path[p, t])");
  cr_expect_eq(count_kernels(plan, "chain", true), 1);
  cr_expect_lt(plan->scratch_bytes, 2 << 20);
}

#define FEW_CHAINS "input x: f64[66001, 8]\n"

Test(loops, an_affine_step_across_few_chains_is_cut_into_segments) {
  tx_graph *graph =
      PASSES(FEW_CHAINS "z[t, c] = where(t % 500 == 7, nan, x[t, c])\n"
                        "scan t { y[t, c] = where(t % 300 == 0, 1, z[t, c] - (y[t + 1, c] ?? 2) / 2) }\n"
                        "output y",
             tx_cut_chains);
  cr_expect_eq(graph->loops.count, 3);
}

Test(loops, many_chains_are_not) {
  const tx_plan *plan = plan_of("input x: f32[200000]; for t < 1000 { x = 0.5 * x + 1 }; output x");
  cr_expect_eq(plan->launches, 1);
  cr_expect_eq(count_kernels(plan, "chain", true), 1);
}

Test(loops, nor_is_any_other_step) {
  const tx_plan *plan =
      plan_of(FEW_CHAINS "scan t { y[t, c] = x[t, c] + sin(y[t - 1, c] ?? 0) / 2 }; output y");
  cr_expect_eq(plan->launches, 1);
  cr_expect_eq(count_kernels(plan, "chain", true), 1);
}

Test(loops, an_affine_step_along_contiguous_data_takes_one_pass) {
  const char *steps[] = {"0.9 * (y[c, t - 1] ?? 0)", "(y[c, t + 1] ?? 1) / 3", "x[c, t] * (y[c, t - 1] ?? 0)",
                         "1.2 * (y[c, t - 1] ?? 0) - 0.5 * (y[c, t - 2] ?? 0)"};
  for (int k = 0; k < TX_COUNT(steps); k++) {
    const tx_plan *plan = plan_of(tx_format(
        &test_context, "input x: bf16[8, 4000001]; scan t { y[c, t] = x[c, t] + %s }; output y", steps[k]));
    cr_expect_eq(plan->launches, 1, "%s", steps[k]);
    cr_expect_eq(count_kernels(plan, "recurrence", true), 1, "%s", steps[k]);
  }
}

Test(loops, so_does_its_gradient_under_a_mask) {
  const tx_plan *plan = plan_of("input a, x: f32[8, 1000000]; input len: i32[8]\n"
                                "scan t { y[c, t] = x[c, t] + a[c, t] * (y[c, t - 1] ?? 0) }\n"
                                "output da = grad(sum[c, t](where(t < len[c], y[c, t], 0)), a)");
  cr_expect_eq(count_kernels(plan, "recurrence", true), 2);
}

Test(loops, and_the_gradient_of_a_step_with_several_states) {
  const char *steps[] = {"y[c, t] = x[c, t] + 1.2 * (y[c, t - 1] ?? 0) - 0.5 * (y[c, t - 2] ?? 0)",
                         "v[c, t] = x[c, t] + (v[c, t - 1] ?? 0) / 2 - (y[c, t - 1] ?? 0) / 9\n"
                         "y[c, t] = v[c, t] + (y[c, t - 1] ?? 1)"};
  for (int k = 0; k < TX_COUNT(steps); k++) {
    const tx_plan *plan =
        plan_of(tx_format(&test_context,
                          "input x: f32[8, 1000000]; input len: i32[8]; scan t { %s }\n"
                          "output dx = grad(sum[c, t](where(t < len[c], y[c, t] ** 2, 0)), x)",
                          steps[k]));
    cr_expect_eq(count_kernels(plan, "recurrence", true), 2, "%s", steps[k]);
  }
}

#define EDGES(rows, columns)                                                 \
  "input c, b: f32[" rows ", " columns "]; c[0, s] := c[0, s] / b[0, s]\n"   \
  "for i < " rows " - 1 { c[i + 1, s] := c[i + 1, s] - sin(c[i, s]) / 2 }\n" \
  "for i < " rows " - 3 { c[" rows " - 3 - i, s] += c[" rows " - 2 - i, s] / 2 }; output c"

Test(loops, the_slices_that_a_loop_leaves_out_cost_no_copy) {
  tx_graph *graph = PASSES(EDGES("70", "3"), tx_lower_stacks, tx_overlay_edges, tx_join_edges);
  cr_expect_eq(graph->results.items[0].stage->kind, TX_STAGE_UPDATE);
  const tx_plan *plan = plan_of(EDGES("128", "65536"));
  TX_EACH (kernel, plan->kernels)
    cr_expect((*kernel)->loop || (*kernel)->bytes < 2 << 20, "%s", (*kernel)->name);
}

#define STENCIL(count)                                                                                       \
  "input u: f32[" count "]; for t < 100003 { u[i] = 0.5 * ((u[i - 1] ?? 0) + (u[i + 1] ?? u[i])) }; output " \
  "u"

Test(loops, a_stencil_is_not_copied_back) {
  const tx_plan *plan = plan_of(STENCIL("4000000"));
  cr_expect_lt(plan->launches, 20);
  TX_EACH (kernel, plan->kernels)
    cr_expect(!tx_loop_around(*kernel) || (*kernel)->flops > 0, "%s", (*kernel)->reason);
}

static int count_copies_back(const tx_plan *plan) {
  int count = 0;
  TX_EACH (kernel, plan->kernels)
    count += tx_loop_around(*kernel) && (*kernel)->flops == 0 && (*kernel)->bytes > 1000;
  return count;
}

Test(loops, nor_is_one_that_data_ends) {
  static const char *const heads[] = {"for t < 100000 while change > 0.1", "for t < n"};
  for (int k = 0; k < TX_COUNT(heads); k++) {
    const tx_plan *plan = plan_of(tx_format(
        &test_context,
        "input u: f32[4000000]; input n: i32; change = f32(1)\n%s {\n"
        "v[i] = 0.5 * ((u[i - 1] ?? 0) + (u[i + 1] ?? u[i])); change = max[i](abs(v[i] - u[i])); u = v }\n"
        "output u",
        heads[k]));
    cr_expect_eq(count_copies_back(plan), 0, "%s", heads[k]);
  }
}

#define LAYERS " w: f32[100, 64, 64]; input x: f32[64]; for l < 100 { x = tanh(w[l] @ x) }; output x"

Test(loops, a_hundred_rounds_of_kernels_are_rolled_unless_they_are_layers) {
  cr_expect_lt(count_launches("input" LAYERS), 5);
  cr_expect_eq(count_launches("weights" LAYERS), 100);
}

Test(loops, a_long_loop_that_computes_its_time_is_rolled) {
  const tx_plan *plan = plan_of("input x: f32[1000]; for t < 5000 { x += sin(t * 0.01 - x) / 9 }; output x");
  cr_expect_eq(count_kernels(plan, "chain", true), 1);
}

static int count_in_loops(const tx_plan *plan) {
  int count = 0;
  TX_EACH (kernel, plan->kernels)
    count += tx_loop_around(*kernel) != NULL;
  return count;
}

#define LSTM                                                                           \
  "input x: f16[128, 64, 4096]; input w: f16[4096, 1024]; input dy: f16[64, 1024]\n"   \
  "h[b < 64, n < 1024] = f16(0); c[b < 64, n < 1024] = f32(0)\n"                       \
  "for t < 128 { z = reshape(x[t] + h @ transpose(w), 64, 4, 1024)\n"                  \
  "c[b, n] = sigmoid(z[b, 1, n]) * c[b, n] + sigmoid(z[b, 0, n]) * tanh(z[b, 2, n])\n" \
  "h[b, n] = f16(sigmoid(z[b, 3, n]) * tanh(c[b, n])) }\n"

// The forward loop's body has two rounds.
Test(loops, a_recurrent_cell_is_one_launch_and_its_gradient_two) {
  const tx_plan *plan = plan_of(LSTM "output h");
  cr_expect_eq(count_kernels(plan, "matmul", true), 2);
  cr_expect_eq(count_in_loops(plan), 2);
  cr_expect_eq(count_in_loops(plan_of(LSTM "output dw = grad(total(f32(h) * dy), w)")), 2 + 2);
}

Test(loops, a_tensor_that_is_rewritten_slice_by_slice_makes_chains) {
  const tx_plan *plan =
      plan_of("input y: f32[512, 16384]; for i < 511 { y[i + 1, j] += 0.9 * y[i, j] }; output y");
  cr_expect_eq(count_kernels(plan, "chain", true), 1);
  cr_expect_leq(plan->launches, 2);
}

static const tx_plan *recurrent_layer(int steps) {
  return plan_of(
      tx_format(&test_context,
                "input x: bf16[%d, 64, 256]; input w: bf16[256, 256]\n"
                "scan t { h[t, b, n] = bf16(tanh(x[t, b, n] + sum[k]((h[t - 1, b, k] ?? 0) * w[k, n]))) }\n"
                "output dw = grad(total(h * h), w)",
                steps));
}

Test(loops, a_gradient_does_not_grow_with_the_rounds) {
  const tx_plan *few = recurrent_layer(100), *many = recurrent_layer(100000);
  cr_expect_leq(many->launches, few->launches + 2);
  cr_expect_geq(count_kernels(many, "matmul", false), 1, "the weight's gradient is one product");
}

Test(loops, nor_if_a_stencil_has_a_source_or_a_boundary) {
  const char *steps[] = {"u[i] = c[i] * ((u[i - 1] ?? 0) + (u[i + 1] ?? 0)); u[3] += 1",
                         "u[1 <= i < 4095] := c[i] * (u[i - 1] + u[i + 1]); u[0] := u[1]"};
  for (int k = 0; k < TX_COUNT(steps); k++)
    cr_expect_lt(count_launches(tx_format(
                     &test_context,
                     "input u, c: f32[4096]; for t < 300 { %s }; output dc = grad(total(u), c)", steps[k])),
                 50, "%s", steps[k]);
}

Test(loops, an_update_of_elements_apart_from_those_that_it_reads_works_in_place) {
  cr_expect_eq(count_launches("state u: f32[512, 512]; u[0, j] := u[1, j] + u[0, j]"), 1);
  cr_expect_eq(count_launches("state u: f32[512, 512]; u[i, 511] += u[511 - i, 0]"), 1);
  cr_expect_gt(count_launches("state u: f32[512, 512]; u[0, j] := u[j, 1]"), 1);
}
