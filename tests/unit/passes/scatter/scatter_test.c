#include "codegen/codegen.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(scatter, .fini = test_release);

// ---- Values

static void plan_as_if_large(tx_graph *graph) { graph->threshold_scale = 1e-6; }

static int count_segmented(const tx_graph *graph) {
  int count = 0;
  TX_EACH (stage, graph->stages)
    count += (*stage)->length != NULL;
  return count;
}

// Some segments are long enough for all four levels, and most are short or empty.
#define SKEWED \
  "input x: f32[99, 16]; input raw: i32[99]; id[t] = where(t % 5 > 0, 3, (raw[t] + 7 * t) % 40)\n"

Test(scatter, every_form_keeps_the_values) {
  static const char *const programs[] = {
      SKEWED "input y: f32[40, 16]; y[id[t], d] += x[t, d]; output out = y",
      SKEWED "state y: f32[400, 16]; y[id[t], d] += x[t, d]",
      SKEWED "state y: f32[16, 2, 400]; y[15 - d, t % 2, id[t]] += x[t, d] * t",
      SKEWED "state y: f32[4000]; y[id[t] * 9 + d] += x[t, d]",
      SKEWED "input y: f32[30, 16]; output g = grad(sum[t, d]((y[id[t] - 2, d] ?? 0) * x[t, d]), y)",
      SKEWED "input y: f32[37]; output g = grad(sum[t, d]((y[id[t] - 9 + d] ?? 0) * x[t, d]), y)",
  };
  for (int k = 0; k < TX_COUNT(programs); k++) {
    cr_expect_geq(count_segmented(PASSES(programs[k], plan_as_if_large, tx_order_scatters)), 7, "%s",
                  programs[k]);
    cr_expect_eq(count_segmented(PASSES(programs[k], tx_order_scatters)), 0,
                 "%s is small enough to test every write", programs[k]);
  }
}

// ---- Plans

static const tx_plan *plan(const char *statements) {
  return plan_of(tx_format(
      &test_context,
      "size T = 16384, D = 1024, V = 128256; input ids: i64[T]; input dy: bf16[T, D]; input c: bool\n%s",
      statements));
}

static int count_kernels(const tx_plan *plan, const char *text) {
  int count = 0;
  TX_EACH (kernel, plan->kernels)
    count += strstr(tx_emit_kernel(plan, *kernel, (*kernel)->schedules.items)->tail, text) != NULL;
  return count;
}

static int count_atomic_sums(const tx_plan *plan) {
  return count_kernels(plan, "atomic_add") + count_kernels(plan, "AddWrites");
}

// In tables of bf16[V, D].
static double count_traffic(const tx_plan *plan) {
  double bytes = 0;
  TX_EACH (kernel, plan->kernels)
    bytes += (*kernel)->bytes;
  return bytes / (128256.0 * 1024 * 2);
}

#define GRADIENT "g = grad(sum[t, d](table[ids[t], d] * dy[t, d]), table)\n"

Test(scatter, an_embeddings_gradient_is_written_once) {
  const tx_plan *made = plan("input table: bf16[V, D]\n" GRADIENT "output g");
  const tx_kernel *last = made->kernels.items[made->launches - 1];
  cr_expect(takes(last, "segment") && parameter_of(last->schedules.items, "vector") == 8);
  cr_expect_eq(count_atomic_sums(made), 0);
  cr_expect_lt(made->scratch_bytes, 4 << 20);
  cr_expect_lt(count_traffic(made), 1.3);
}

Test(scatter, an_optimisers_step_joins_it_in_place) {
  const tx_plan *made = plan("state table, m: bf16[V, D]\n" GRADIENT "m = 0.9 * m + g; table = table - m");
  cr_expect_lt(made->scratch_bytes, 4 << 20);
  cr_expect_lt(count_traffic(made), 4.3);
}

Test(scatter, a_few_rows_of_a_state_or_a_product_are_updated_in_place) {
  const tx_plan *made = plan("state table: bf16[V, D]; table[ids[t], d] += dy[t, d]");
  cr_expect_lt(made->scratch_bytes, 4 << 20);
  cr_expect_lt(count_traffic(made), 0.6);
  made = plan("input a: bf16[V, 64]; input b: bf16[64, D]; y = a @ b; y[ids[t], d] += dy[t, d]; output y");
  cr_expect_lt(made->scratch_bytes, 4 << 20);
  cr_expect_lt(count_traffic(made), 1.7);
}

Test(scatter, no_element_of_a_large_tensor_looks_for_a_segment_alone) {
  static const char *const programs[] = {
      "input x: f32[100000000]; output g = grad(sum[t](x[ids[t]] * dy[t, 0]), x)",
      "input x: f32[D, V]; output g = grad(sum[t, d](x[d, ids[t]] * dy[t, d]), x)",
  };
  for (int k = 0; k < TX_COUNT(programs); k++) {
    const tx_plan *made = plan(programs[k]);
    cr_expect_eq(count_atomic_sums(made), 0);
    TX_EACH (kernel, made->kernels)
      cr_expect(!takes(*kernel, "segment") || tx_extent((*kernel)->row)->range.high <= 16384 * 1024);
  }
}

Test(scatter, scatters_by_the_same_keys_sort_once) {
  const tx_plan *made = plan("state a: f32[V, D]; for l < 3 { a[ids[t], d] += dy[t, d] * l }");
  cr_expect_eq(count_kernels(made, "radix_sort"), 1);
}

Test(scatter, two_rows_need_no_sort) {
  cr_expect_leq(
      plan("input table: bf16[2, 256]; output g = grad(sum[t, d < 256](table[ids[t], d] * dy[t, d]), table)")
          ->launches,
      2);
}

Test(scatter, a_branch_that_is_not_taken_computes_no_terms) {
  const tx_plan *made = plan("input y: f32[V, D]; input w: bf16[D, D]; z = dy @ w; if c { y[ids[t], d] += "
                             "z[t, d] }; output out = y");
  TX_EACH (kernel, made->kernels)
    cr_expect(!takes(*kernel, "matmul") || (*kernel)->conditions.count == 1);
  cr_expect_lt(made->scratch_bytes, 80 << 20);
}

Test(scatter, integers_and_many_narrow_rows_keep_their_atomics) {
  cr_expect_eq(count_atomic_sums(plan("state n: i32[V, D]; n[ids[t], d] += dy[t, d] > 0")), 1);
  cr_expect_eq(count_atomic_sums(plan("input bin: i32[65537]; state h: f32[V, 15]; h[bin[i], d] += 0.5")), 1);
  cr_expect_eq(count_atomic_sums(plan("input bin: i32[65536]; state h: f32[V, 15]; h[bin[i], d] += 0.5")), 0);
  cr_expect_eq(count_atomic_sums(plan("input bin: i32[65537]; state h: f32[V, 16]; h[bin[i], d] += 0.5")), 0);
}
