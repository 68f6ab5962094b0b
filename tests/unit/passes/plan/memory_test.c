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

// The plan's verifier sees that nothing is overwritten too soon.
Test(memory, aligns_tensors_of_odd_sizes) {
  const tx_plan *plan = plan_of(
      "size T <= 37; input x: f32[T, 50]; input u: f32[50, 171]; input v: f32[171, 50]; first = x @ u\n"
      "for l < 4 { h = softmax(x @ u + first); x = x + h @ v + (h @ transpose(h)) @ x }; output x");
  TX_EACH (kernel, plan->kernels)
    TX_EACH (store, (*kernel)->stores)
      cr_expect_eq(plan->buffers[store->stage->id]->offset % 256, 0);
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
