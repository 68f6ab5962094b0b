#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(memory, .fini = test_release);

Test(memory, needs_no_scratch_for_what_is_fused) {
  const tx_plan *plan =
      plan_of("input x: f32[64, 64]; m[i] = max[j](x[i, j]); output y[i, j] = x[i, j] - m[i]");
  cr_expect_eq(plan->scratch_bytes, 0);
  cr_expect_null(plan->buffers[stage_named(plan->graph, "m")->id]);
}

Test(memory, takes_turns_between_two_places_in_a_chain) {
  cr_expect_eq(plan_of("input x, w: f32[64, 64]; for l < 9 { x = x @ w }; output x")->scratch_bytes,
               sizeof(float[2][64][64]));
}

static bool overlap(const tx_buffer *a, const tx_buffer *b) {
  return a->home == TX_HOME_SCRATCH && b->home == TX_HOME_SCRATCH && a->offset < b->offset + b->bytes &&
         b->offset < a->offset + a->bytes;
}

// Runs the plan in thought: a store spoils all other stages that lie where it writes.
Test(memory, overwrites_nothing_that_is_still_to_be_read) {
  const tx_plan *plan = plan_of(
      "size T <= 37; input x: f32[T, 50]; input u: f32[50, 171]; input v: f32[171, 50]; first = x @ u\n"
      "for l < 4 { h = softmax(x @ u + first); x = x + h @ v + (h @ transpose(h)) @ x }; output x");
  bool *intact = TX_NEW_ARRAY(&test_context, bool, plan->graph->stages.count);
  TX_EACH (kernel, plan->kernels) {
    TX_EACH (store, (*kernel)->stores) {
      const tx_buffer *buffer = plan->buffers[store->stage->id];
      cr_expect(buffer->home != TX_HOME_SCRATCH ||
                (buffer->offset % 256 == 0 && buffer->offset + buffer->bytes <= plan->scratch_bytes));
      for (int id = 0; id < plan->graph->stages.count; id++)
        intact[id] = id == store->stage->id || (intact[id] && !overlap(plan->buffers[id], buffer));
    }
    tx_exprs nodes = tx_kernel_nodes(plan->graph, *kernel);
    TX_EACH (node, nodes)
      if ((*node)->op == TX_OP_LOAD && (*node)->stage->body)
        cr_expect(intact[(*node)->stage->id], "%s reads stage %d", (*kernel)->name, (*node)->stage->id);
  }
}

Test(memory, puts_tables_among_the_constants) {
  const tx_plan *plan =
      plan_of("input t: i32[9]; a = [1.5, 2.5, 3.5]; b = [7, 8, 9]; output y[i] = a[t[i]] + b[t[i]]");
  cr_assert_eq(count_stages(plan->graph, TX_STAGE_TABLE), 2);
  TX_EACH (stage, plan->graph->stages) {
    if ((*stage)->kind != TX_STAGE_TABLE)
      continue;
    const tx_buffer *buffer = plan->buffers[(*stage)->id];
    cr_assert(buffer->home == TX_HOME_CONSTANTS && buffer->offset + buffer->bytes <= plan->constant_bytes);
    tx_scalar last = tx_load_scalar(buffer->type, (const char *)plan->constants + buffer->offset, 2);
    cr_expect(tx_is_float(buffer->type) ? last.real == 3.5 : last.integer == 9);
  }
}
