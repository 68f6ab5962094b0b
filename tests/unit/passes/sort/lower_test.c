#include "tests/support/context.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(sort, .fini = test_release);

// The templates of a plan's kernels, in order.
static const char *kinds(const char *text) {
  const tx_plan *plan = plan_of(text);
  tx_writer names = {.context = &test_context};
  TX_EACH (kernel, plan->kernels)
    tx_write(&names, "%s%s", names.length ? " " : "", (*kernel)->template->name);
  return tx_written(&names);
}

static tx_ranking last_ranking(const char *text) {
  return stage_named(plan_of(text)->graph, "ranked")->ranking;
}

#define ROWS(length) "input x: f32[512, " #length "]\n"
#define SORTED "s[i, j] = sort[j](2 * x[i, j])\n"

Test(sort, the_length_picks_the_method_and_maps_join_the_kernel) {
  cr_expect_str_eq(kinds(ROWS(8192) SORTED "output y = s * x"), "network");
  cr_expect_str_eq(kinds(ROWS(8193) SORTED "output y = s * x"), "radix");
  cr_expect_str_eq(kinds(ROWS(25) "output m = median(x); output q = quantile(x, 0.3)"), "network");
  cr_expect_str_eq(kinds(ROWS(10000) "output m = median(x); output q = quantile(x, 0.3)"), "select");
}

Test(sort, a_rank_may_be_data_for_each_row) {
  cr_expect_str_eq(kinds(ROWS(10000) "input k: i32[512]\n" SORTED "output y[i] = s[i, k[i]]"), "select");
}

Test(sort, values_and_positions_share_one_sort) {
  cr_expect_str_eq(kinds(ROWS(10000) SORTED "output s; output at[i, j] = argsort[j](2 * x[i, j])"), "radix");
}

Test(sort, the_first_ranks_of_a_long_row_are_filtered) {
  cr_expect_str_eq(kinds(ROWS(100000) "value, at = topk(x, 50); output value, at"), "row network network");
  cr_expect_str_eq(kinds("size N <= 100000; input x: f32[8, N]; value, at = topk(x, 50); output at"),
                   "map row network network", "the first checks that there are 50");
  const char *chosen = ROWS(100000) "input k: i32[512]; value, at = topk(x, 50); output y[i] = at[i, k[i]]";
  cr_expect_lt(plan_of(chosen)->scratch_bytes, 8 << 20);
}

Test(sort, nearest_neighbours_store_no_distances) {
  const tx_plan *plan =
      plan_of("input p: f32[4096, 32]; input q: f32[65536, 32]\n"
              "d[i, j] = sum[c]((p[i, c] - q[j, c]) ** 2); near, at = topk(-d, 8); output near, at");
  cr_expect(takes(plan->kernels.items[0], "pairs"));
  cr_expect_lt(plan->scratch_bytes, 4096 * 65536 / 4);
}

Test(sort, keys_have_only_the_bits_that_they_need) {
  cr_expect_eq(last_ranking("input x: bf16[65536]; output y[i] = argsort[i](-x[i])").bits, 16 + 16);
  cr_expect_eq(last_ranking(ROWS(100) "e[i] = argmax[j](x[i, j]); output y[i] = argsort[i](e[i])").bits,
               7 + 9);
}

Test(sort, a_scatter_by_sorted_positions_needs_no_sort_of_its_own) {
  const char *text =
      ROWS(256) "input t: f32[512, 8]; value, at = topk(x, 8); output g = grad(total(value * t), x)";
  cr_expect_eq(count_stages(plan_of(text)->graph, TX_STAGE_RANKED), 1);
}

static bool keeps_adding(const char *update) {
  const tx_graph *graph = PASSES(tx_format(&test_context,
                                           "input x: f32[6, 8]; input y: f32[6, 8]\n"
                                           "at[i, j] = argsort[j](x[i, j]); %s; output z = y",
                                           update),
                                 tx_simplify);
  return graph->stages.items[graph->stages.count - 1]->combine == TX_COMBINE_SUM;
}

Test(sort, positions_are_distinct_only_along_one_row) {
  cr_expect_not(keeps_adding("y[i, 7 - at[i, j]] += x[i, j]"));
  cr_expect(keeps_adding("y[0, at[i, j]] += x[i, j]"));
  cr_expect(keeps_adding("y[j % 6, at[i, j]] += x[i, j]"));
  cr_expect(keeps_adding("y[i, at[i, j] // 2] += x[i, j]"));
  cr_expect(keeps_adding("y[i, at[i, j // 2]] += x[i, j]"));
  cr_expect(keeps_adding("y[i, at[j % 6, j]] += x[i, j]"));
  cr_expect(keeps_adding("y[i, at[i, j + 4] ?? 0] += x[i, j]"));
}
