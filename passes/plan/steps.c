// Numbers the kernels, and arranges them as the steps of prepacking and of a run.
#include "passes/passes.h"

static bool are_equal(tx_exprs a, tx_exprs b) {
  return a.count == b.count && tx_are_same(a.items, b.items, a.count);
}

// The body of a loop, which may be NULL, among the steps so far.
static tx_steps *enter(tx_context *context, tx_steps *steps, const tx_loop *loop) {
  if (!loop)
    return steps;
  steps = enter(context, steps, loop->parent);
  if (steps->count == 0 || steps->items[steps->count - 1].loop != loop)
    TX_PUSH(context, *steps, (tx_step){TX_STEP_LOOP, .loop = loop});
  return &steps->items[steps->count - 1].body;
}

// Neighbouring kernels under the same conditions make one branch.
static void add_step(tx_plan *plan, tx_steps *steps, int number) {
  tx_context *context = plan->graph->context;
  steps = enter(context, steps, tx_loop_around(plan->kernels.items[number]));
  tx_exprs conditions = plan->kernels.items[number]->conditions;
  if (conditions.count > 0) {
    if (steps->count == 0 || !are_equal(conditions, steps->items[steps->count - 1].conditions))
      TX_PUSH(context, *steps, (tx_step){TX_STEP_BRANCH, .conditions = conditions});
    steps = &steps->items[steps->count - 1].body;
  }
  TX_PUSH(context, *steps, (tx_step){TX_STEP_KERNEL, .kernel = number});
}

// The one-time kernels come first in the order of the earlier passes, and last in the numbering.
void tx_arrange_steps(tx_plan *plan) {
  int count = plan->kernels.count, one_time = 0;
  tx_kernel **ordered =
      tx_duplicate(plan->graph->context, plan->kernels.items, (size_t)count, sizeof *ordered);
  for (; one_time < count && tx_is_one_time(ordered[one_time]); one_time++) // tuning would not pay
    ordered[one_time]->schedules.count = 1;
  plan->launches = count - one_time;
  for (int k = 0; k < count; k++) {
    plan->kernels.items[k] = ordered[(k + one_time) % count];
    add_step(plan, k < plan->launches ? &plan->run : &plan->prepack, k);
  }
}
