// Kernels are tuned on integers that steer them as a run's would.
#include "runtime/tune/rehearsal.h"
#include "runtime/tune/tuner.h"
#include "tests/unit/api/client.h"
#include "tests/unit/passes/planning.h"
#include <string.h>

TestSuite(runtime_tuning_integers, .fini = client_finish);

static const int32_t *spread(const char *text, int count) {
  tx_integer_source source = {front_lower(text, NULL), .context = &test_context};
  tx_elements_at values = tx_spread_integers(&test_context, &source, NULL, 0, count * sizeof(int32_t));
  cr_assert_eq(values.bytes, count * sizeof(int32_t));
  return values.host;
}

Test(runtime_tuning_integers, pages_are_distinct_and_everywhere) {
  const int32_t *pages =
      spread("input page: i32[100]; input x: f32[1000, 8]; output y[p, d] = x[page[p] - 5, d]", 100);
  int uses[1000] = {0}, tenths[10] = {0};
  for (int k = 0; k < 100; k++) {
    cr_assert(pages[k] >= 5 && pages[k] < 1005);
    cr_expect_eq(uses[pages[k] - 5]++, 0);
    tenths[(pages[k] - 5) / 100]++;
  }
  for (int k = 0; k < 10; k++)
    cr_expect_geq(tenths[k], 5);
}

Test(runtime_tuning_integers, every_expert_has_tokens) {
  const int32_t *experts = spread("input e: i32[800]; input w: f32[8]; output y[t] = w[e[t]]", 800);
  int tokens[8] = {0};
  for (int k = 0; k < 800; k++) {
    cr_assert(experts[k] >= 0 && experts[k] < 8);
    tokens[experts[k]]++;
  }
  for (int k = 0; k < 8; k++)
    cr_expect_geq(tokens[k], 60);
}

#define SEGMENTS "input x: f32[100000]; output y[i < 1000] = "

Test(runtime_tuning_integers, segments_share_out_the_data) {
  static const char BY_OFFSETS[] = "input ptr: i32[1001]; " SEGMENTS "sum[ptr[i] <= k < ptr[i + 1]](x[k])";
  const int32_t *offsets = spread(BY_OFFSETS, 1001);
  for (int k = 0; k < 1000; k++)
    cr_expect_float_eq(offsets[k + 1] - offsets[k], 100, 1);

  const int32_t *lengths =
      spread("input n, at: i32[1000]; " SEGMENTS "sum[at[i] <= k < at[i] + n[i]](x[k])", 1000);
  double terms = 0;
  for (int k = 0; k < 1000; k++)
    terms += lengths[k];
  cr_expect_float_eq(terms, 100000, 20000);

  tx_integer_source source = {.graph = front_lower(BY_OFFSETS, NULL)};
  cr_expect(tx_are_plausible(&test_context, &source, 0, offsets, 4000));
  cr_expect_not(tx_are_plausible(&test_context, &source, 0, lengths, 4000), "they are in no order");
  cr_expect_not(tx_are_plausible(&test_context, &source, 0, (int32_t[9]){0}, 36));
}

static const char *last_rehearsal(const char *text) {
  const tx_plan *plan = plan_of(text);
  tx_kernel_numbers numbers = tx_find_rehearsal(&test_context, plan, plan->launches - 1);
  tx_writer names = {.context = &test_context};
  TX_EACH (number, numbers)
    tx_write(&names, "%s ", plan->kernels.items[*number]->name);
  return tx_written(&names);
}

Test(runtime_tuning_integers, what_computes_the_subscripts_is_rehearsed_and_no_more) {
  cr_expect_str_eq(last_rehearsal("input x, w: f32[512, 512]; h = x @ w\n"
                                  "best[i] = argmax[j](h[i, j]); place[i] = cumsum[i](best[i] % 2)\n"
                                  "output y[j] = sum[i](h[place[i] // 2, j])"),
                   "best place ");
  cr_expect_str_eq(last_rehearsal("input x, w: f32[512, 512]; output y = softmax(x @ w)"), "");
}

static void try_schedules(void *profile) {
  *(tx_profile *)profile = tx_inspect_prepared(&test_context, program);
  tx_inspect_trials(&test_context, profile);
}

// How many times each candidate of a program's one kernel was loaded to qualify.
static int qualifications(const int32_t *places) {
  static const float x[4] = {1, 2, 3, 4};
  tx_profile profile;
  client_compile("input place: i32[4]; input x: f32[4]; state y: f32[4]; y[place[i]] := x[i]");
  OK(tx_bind(program, "place", TX_DEVICE, TX_I32, 1, (int64_t[]){4},
             client_device_copy((const float *)places, 4)));
  OK(client_bind("x", TX_HOST, x, 4));
  OK(tx_prepare(program));
  int loads = tx_sim_call_count("cuModuleLoadData");
  test_must_succeed(try_schedules, &profile);
  const tx_kernel_profile *kernel = profile.kernels.items;
  for (int k = 0; k < kernel->schedules.count; k++)
    cr_expect_eq(kernel->trials[k].verdict, TX_TRIAL_TIMED, "%d: %s", k, kernel->trials[k].problem);
  return (tx_sim_call_count("cuModuleLoadData") - loads - 1) / kernel->schedules.count; // less the flush
}

Test(runtime_tuning_integers, bound_subscripts_are_used_unless_they_are_out_of_range) {
  cr_expect_eq(qualifications((int32_t[]){2, 2, 2, 1}), 1);
  cr_expect_eq(qualifications((int32_t[]){2, 0, 7, 1}), 2);
}
