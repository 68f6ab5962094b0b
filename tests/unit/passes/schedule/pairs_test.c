#include "passes/schedule/pairing.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(pairs, .fini = test_release);

static const tx_pairing *only_pairing(const tx_plan *plan) {
  cr_assert_eq(plan->kernels.count, 1);
  cr_assert_str_eq(plan->kernels.items[0]->template->name, "pairs");
  cr_expect_eq(plan->scratch_bytes, 0);
  return lowered(plan->kernels.items[0])->lowered;
}

static int count_in_terms(const tx_plan *plan, tx_op op) {
  only_pairing(plan);
  tx_exprs nodes =
      tx_kernel_nodes(plan->graph, &(tx_kernel){.reductions = lowered(plan->kernels.items[0])->reductions});
  int count = 0;
  TX_EACH (node, nodes)
    count += (*node)->op == op;
  return count;
}

static tx_plan *forces(const char *softening) {
  return plan_of(tx_format(&test_context,
                           "input p: f32[9001, 3]; d[i, j, c] = p[j, c] - p[i, c]\n"
                           "output f[c, i] = sum[j](d[i, j, c] * rsqrt(sum[e](d[i, j, e] ** 2) + %s))",
                           softening));
}

Test(pairs, components_share_their_distance) {
  tx_plan *plan = forces("0.5");
  cr_expect_eq(lowered(plan->kernels.items[0])->reductions.count, 3);
  cr_expect_eq(count_in_terms(plan, TX_OP_SUBTRACT), 3);
  cr_expect_eq(count_in_terms(plan, TX_OP_NORMAL_RSQRT), 1);
}

Test(pairs, keeps_the_full_root_of_what_may_be_subnormal) {
  cr_expect_eq(count_in_terms(forces("1e-40"), TX_OP_RSQRT), 1);
  cr_expect_eq(count_in_terms(forces("p[0, 0]"), TX_OP_RSQRT), 1);
}

static const char *nearest(int dimensions, const char *more) {
  return tx_format(&test_context,
                   "size D = %d; input x: f32[50001, D]; input c: f32[999, D]\n"
                   "far[i, k] = sqrt(sum[d]((x[i, d] - c[k, d]) ** 2))\n"
                   "output at[i] = argmin[k](far[i, k]); output least[i] = min[k](far[i, k]); %s",
                   dimensions, more);
}

Test(pairs, nests_a_short_sum_once_for_all_its_readers) {
  for (int dimensions = 11; dimensions <= 64; dimensions += 53)
    cr_expect_eq(count_in_terms(plan_of(nearest(dimensions, "")), TX_OP_SUBTRACT), dimensions);
}

Test(pairs, leaves_a_sum_that_is_long_or_is_stored_anyway) {
  cr_expect_eq(count_stages(PASSES_UNCOMPARED(nearest(65, ""), tx_unroll_all_pairs), TX_STAGE_REDUCE), 3);
  cr_expect_eq(
      count_stages(PASSES_UNCOMPARED(nearest(16, "output all = far"), tx_unroll_all_pairs), TX_STAGE_REDUCE),
      3);
}

Test(pairs, sorts_indices_by_the_loads_that_they_move) {
  const tx_pairing *pairing =
      only_pairing(plan_of("input a: i32[5, 70, 300, 3]; input b: i32[500, 5, 300]\n"
                           "output y[i, n, h, j] = min[k](a[n, i, k, h] + b[j, n, k])"));
  cr_expect(tx_equals(tx_extent(pairing->batch), 5));
  cr_expect(tx_equals(tx_extent(pairing->down), 210));
  cr_expect(tx_equals(tx_extent(pairing->across), 500));
}

Test(pairs, refuses_a_load_that_no_rows_share) {
  tx_plan *plan = plan_of("input x: f32[4096]; input w: f32[4096, 4096]\n"
                          "output y[i] = max[j](abs(x[i] - x[j]) * w[i, j])");
  cr_expect_str_neq(plan->kernels.items[0]->template->name, "pairs");
}
