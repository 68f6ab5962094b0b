// The schedules of several templates for one kernel are listed, emitted and tuned side by side.
#include "codegen/codegen.h"
#include "passes/schedule/schedule.h"
#include "runtime/program/program.h"
#include "runtime/tune/tuner.h"
#include "tests/unit/api/client.h"
#include "tests/unit/passes/planning.h"
#include <string.h>

TestSuite(racing, .fini = client_finish);

// For gemv, lowering makes the two rows of x one; the other templates see 128 rows.
static const char PRODUCT[] = "input x: f32[2, 128]; input w: f32[64, 128]; output y = x @ transpose(w)";

static const tx_template *template_named(const char *name) {
  const tx_template *const *each = tx_templates;
  while (strcmp((*each)->name, name) != 0)
    each++;
  return *each;
}

static void expect_same_lists(void *argument) {
  const tx_plan *plan = argument;
  TX_EACH (at, plan->kernels) {
    const tx_kernel *kernel = *at;
    tx_kernel before;
    memcpy(&before, kernel, sizeof before);
    tx_exprs nodes = tx_kernel_nodes(plan->graph, kernel);
    tx_schedules again = tx_list_schedules(plan, kernel, kernel->template);
    cr_expect_arr_eq(&before, kernel, sizeof before);
    cr_expect_arr_eq(tx_kernel_nodes(plan->graph, kernel).items, nodes.items, nodes.count * sizeof(tx_expr));
    cr_assert_eq(again.count, kernel->schedules.count);
    for (int k = 0; k < again.count; k++)
      cr_expect_str_eq(again.items[k].text, kernel->schedules.items[k].text);
    cr_expect_str_eq(tx_emit_kernel(plan, kernel, again.items)->tail,
                     tx_emit_kernel(plan, kernel, kernel->schedules.items)->tail);
  }
}

Test(racing, listing_twice_gives_the_same) {
  static const char *const programs[] = {
      PRODUCT,
      "input x: f32[512, 512]; output y = transpose(x) + 1",
      "input x: f32[512, 515]; output y = softmax(x); output z[i, j] = cumsum[j](x[i, j])",
      "input x: f32[4096, 512]; output y[j] = max[i](x[i, j])",
      "input p: f32[9001, 3]; output f[i, c] = sum[j](abs(p[j, c] - p[i, c]))",
      "input a: bf16[8192, 4096]; input b: bf16[4096, 4096]; z = a @ b; output c = z * a",
      "input q, k, v: bf16[8, 1024, 64]; output o = softmax(q @ transpose(k)) @ v"};
  for (int k = 0; k < TX_COUNT(programs); k++)
    test_must_succeed(expect_same_lists, plan_of(programs[k]));
}

static void race_templates(tx_program *running, void *argument) {
  static const char *const rivals[] = {"row", "generic"};
  tx_compute_device *device = &running->device;
  tx_plan *plan = argument;
  tx_kernel *kernel = plan->kernels.items[0];
  cr_assert(takes(kernel, "gemv"));
  kernel->schedules.count = 1;
  for (int k = 0; k < TX_COUNT(rivals); k++) {
    tx_schedule best = tx_list_schedules(plan, kernel, template_named(rivals[k])).items[0];
    TX_PUSH(&test_context, kernel->schedules, best);
    cr_expect(strstr(tx_emit_kernel(plan, kernel, &best)->name, rivals[k]));
  }

  int winner = -1;
  tx_use_device(device);
  tx_tuner tuner = {&running->host, &device->gpu, &device->compiler, plan, &winner, {.graph = plan->graph}};
  // Only a candidate whose results agree with the first's is timed.
  const tx_trial *trials = tx_try_all_schedules(&test_context, &tuner)[0];
  for (int k = 0; k < kernel->schedules.count; k++)
    cr_expect_eq(trials[k].verdict, TX_TRIAL_TIMED, "%d: %s", k, trials[k].problem);

  tx_tune_schedules(&test_context, &tuner);
  int first_winner = winner, launches = tx_sim_call_count("cuLaunchKernel");
  tx_tune_schedules(&test_context, &tuner);
  cr_expect(winner >= 0 && winner == first_winner);
  cr_expect_eq(tx_sim_call_count("cuLaunchKernel"), launches, "the winner is not in the cache");
}

static void race(void *plan) { tx_perform_or_fail(&test_context, program, race_templates, plan); }

Test(racing, tunes_three_templates_for_one_kernel) {
  client_use_new_cache();
  client_compile(PRODUCT);
  test_must_succeed(race, plan_of(PRODUCT));
}
