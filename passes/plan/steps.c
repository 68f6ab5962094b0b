// Numbers the kernels, and arranges them as the steps of prepacking and of a run.
#include "passes/cost.h"
#include "passes/passes.h"
#include <math.h>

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

// ---- Strides

// In launches. A loop that the GPU repeats takes some microseconds between its strides, so short loops are
// laid out whole and strides are long. But unless the count is fixed, the rounds after the last are wasted.
enum { FEWEST_FIXED = 1024, FIXED_STRIDE = 128, FEWEST_GUARDED = 32, GUARDED_STRIDE = 16 };

typedef struct {
  double launches; // as they are laid out
  bool has_strides;
} layout;

// A round after the last leaves an inner loop's count and condition unset, so that loop might never end.
static int stride_of(const tx_graph *graph, const tx_loop *loop, layout round) {
  double rounds = (double)loop->bound->range.high;
  bool is_fixed = tx_is_fixed(loop);
  if (!is_fixed && round.has_strides)
    return 1;
  if (rounds <= 2 ||
      !tx_is_at_least(graph, rounds * round.launches, is_fixed ? FEWEST_FIXED : FEWEST_GUARDED))
    return 0;
  return (int)ceil((is_fixed ? FIXED_STRIDE * graph->threshold_scale : GUARDED_STRIDE) /
                   fmax(round.launches, 1));
}

static layout choose_strides(const tx_plan *plan, tx_steps steps) {
  layout all = {0};
  TX_EACH (step, steps) {
    layout own = step->kind == TX_STEP_KERNEL ? (layout){1, false} : choose_strides(plan, step->body);
    if (tx_has_rounds(plan, step)) {
      step->stride = stride_of(plan->graph, step->loop, own);
      own.launches *= (double)(step->stride + tx_rounds_laid_out(step));
    }
    all = (layout){all.launches + own.launches, all.has_strides || own.has_strides || step->stride > 0};
  }
  return all;
}

// ---- All together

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
  plan->has_strides = choose_strides(plan, plan->run).has_strides;
}
