#include "runtime/tune/budget.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(tuning_budget, .fini = test_release);

// Products of growing size, each a kernel of its own, and then a small map.
static const tx_plan *plan_products(int count) {
  tx_writer text = {.context = &test_context};
  for (int k = 0; k < count; k++)
    tx_write(&text, "input a%d: bf16[%d, 4096]; input b%d: bf16[4096, 4096]; output c%d = a%d @ b%d\n", k,
             1024 * (k + 2), k, k, k, k);
  tx_write(&text, "input x: f32[999]; output y = -x");
  return plan_of(tx_written(&text));
}

// The kernels before `equal` count as equal.
static tx_entrants rationed(const tx_plan *plan, int equal, int threads) {
  int *firsts = TX_NEW_ARRAY(&test_context, int, plan->launches);
  for (int k = equal; k < plan->launches; k++)
    firsts[k] = k;
  tx_entrants entrants = tx_list_entrants(&test_context, plan, firsts);
  tx_ration_candidates(plan, entrants, threads);
  return entrants;
}

static int count_candidates(tx_entrants entrants) {
  int count = 0;
  TX_EACH (entrant, entrants)
    count += entrant->candidates;
  return count;
}

Test(tuning_budget, spares_a_small_program_only_what_cannot_matter) {
  tx_entrants entrants = rationed(plan_products(8), 0, 16);
  cr_assert_eq(entrants.count, 9);
  for (int k = 0; k < 9; k++)
    cr_expect_eq(entrants.items[k].candidates, k < 8 ? TX_QUICK_SCHEDULES : 1);
}

Test(tuning_budget, goes_to_the_longest_kernels_and_shrinks_with_the_machine) {
  const tx_plan *plan = plan_products(30);
  tx_entrants entrants = rationed(plan, 0, 16);
  cr_expect_eq(entrants.items[0].number, 29);
  cr_expect_gt(entrants.items[0].candidates, entrants.items[20].candidates);
  for (int k = 1; k < entrants.count; k++)
    cr_expect_leq(entrants.items[k].candidates, entrants.items[k - 1].candidates);
  cr_expect_lt(count_candidates(entrants), 30 * TX_QUICK_SCHEDULES / 2);
  cr_expect_lt(count_candidates(rationed(plan, 0, 2)), count_candidates(entrants));
}

Test(tuning_budget, weighs_equal_kernels_together) {
  tx_entrants entrants = rationed(plan_products(30), 12, 16);
  cr_expect_eq(entrants.count, 20);
  cr_expect_eq(entrants.items[0].number, 0);
}
