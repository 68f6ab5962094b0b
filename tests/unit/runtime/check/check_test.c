// The rules of --check, judged on results that are made up here.
#include "cli/tensor_text.h"
#include "frontend/frontend.h"
#include "runtime/check/check.h"
#include <criterion/criterion.h>
#include <string.h>

// A program with one input or none, and the values that are claimed for its first result.
typedef struct {
  const char *source, *input, *claimed;
  int steps;
  bool tf32;
  tx_context context;
  tx_comparison found;
} trial;

static void run_trial(void *argument) {
  trial *job = argument;
  tx_context *context = &job->context;
  const tx_graph *graph =
      tx_lower(context, tx_parse(context, "test.tx", job->source, strlen(job->source)), &(tx_bindings){0});
  const void **parameters = TX_NEW_ARRAY(context, const void *, graph->parameters.count);
  parameters[0] = tx_parse_literal(context, "x", graph->parameters.items[0].stage->type, job->input).data;
  tx_tensor *results = TX_NEW_ARRAY(context, tx_tensor, graph->results.count);
  for (int k = 0; k < graph->results.count; k++)
    results[k] = tx_tensor_for(context, graph->results.items[k].name, graph->results.items[k].stage, NULL);
  results[0] = tx_parse_literal(context, results[0].name, results[0].type, job->claimed);
  job->found = *tx_check_results(
      context, &(tx_reference){graph, NULL, parameters, TX_MAX(job->steps, 1), job->tf32, true}, results);
}

static tx_comparison compare(trial job) {
  cr_assert_eq(tx_protect(&job.context, run_trial, &job), TX_OK, "%s", job.context.message);
  tx_context_release(&job.context);
  return job.found;
}

#define COMPARE(...) compare((trial){.source = __VA_ARGS__})
#define EXPECT(wrong_count, tie_count, program, values, claim, ...)                                       \
  do {                                                                                                    \
    tx_comparison found = COMPARE(program, .input = values, .claimed = claim, __VA_ARGS__);               \
    cr_expect(found.wrong == wrong_count && found.near_ties == tie_count, "%s: %zu wrong, %zu near ties", \
              claim, found.wrong, found.near_ties);                                                       \
  } while (0)

static double tolerance_of(const char *source, int steps, bool tf32) {
  return COMPARE(source, .input = "1", .claimed = "1", .steps = steps, .tf32 = tf32).tolerance;
}

Test(cli_check, tolerance_is_that_of_the_narrowest_float_on_the_way) {
  cr_expect_eq(tolerance_of("input x: f64; output y = x * x; output z = bf16(x)", 1, false), 1e-10);
  cr_expect_eq(tolerance_of("input x: f64; output y = x * f32(x)", 1, false), 1e-4);
  cr_expect_eq(tolerance_of("input x: f32; output y = x * x", 1, true), 1e-2);
  cr_expect_eq(tolerance_of("input x: f16; output y = f32(x) * 2", 1, false), 1e-2);
  cr_expect_eq(tolerance_of("input x: f32; output y = f32(bf16(x)) * x", 1, false), 5e-2);
  cr_expect_eq(tolerance_of("input x: f32; output y = f8e4m3(x)", 1, false), 0.125);
  const char *carried = "input x: bf16; state s: f32; output y = s * s; s = s + x";
  cr_expect_eq(tolerance_of(carried, 1, false), 1e-4);
  cr_expect_eq(tolerance_of(carried, 2, false), 5e-2);
}

Test(cli_check, error_is_relative_to_the_element_or_the_root_mean_square) {
  const char *copy = "input x: f32[4]; output y = x";
  EXPECT(0, 0, copy, "[200,0,0,0]", "[200.019,0.009,0,0]");
  EXPECT(2, 0, copy, "[200,0,0,0]", "[200.021,0.011,0,0]");
  EXPECT(1, 0, copy, "[0,0,0,0]", "[0,1e-30,0,0]");
  EXPECT(1, 0, "input x: f64[2]; output y = x", "[1e300,1e300]", "[1e300,2e300]");
  const char *bytes = "input x: f8e4m3[2]; output y = x";
  EXPECT(1, 0, bytes, "[8,8]", "[9,10]");
  EXPECT(1, 0, bytes, "[0.002,0.002]", "[0.004,0.006]");
}

Test(cli_check, infinities_and_nan_must_be_in_the_same_places) {
  const char *copy = "input x: f32[4]; output y = x";
  EXPECT(0, 0, copy, "[nan,inf,-inf,1]", "[nan,inf,-inf,1]");
  EXPECT(4, 0, copy, "[nan,inf,-inf,1]", "[1,3e38,inf,nan]");
  EXPECT(1, 0, copy, "[nan,inf,-inf,1]", "[nan,inf,-inf,1.1]");
}

Test(cli_check, integers_must_be_equal) {
  EXPECT(1, 0, "input x: i64[2]; output y = x", "[9007199254740992,5]", "[9007199254740993,5]");
}

Test(cli_check, a_position_may_be_only_one_that_nearly_ties) {
  const char *computed = "input x: f32[4]; output y = argmin[i](x[i] * x[i])", *values = "[1,3,-1.00001,2]";
  EXPECT(0, 1, computed, values, "2");
  EXPECT(1, 0, computed, values, "1");
  EXPECT(1, 0, computed, values, "3");
  EXPECT(1, 0, "input x: f32[3]; output y = argmax[i](x[i])", "[7,7,1]", "1");
}

Test(cli_check, only_keys_that_nearly_tie_may_change_places) {
  const char *computed = "input x: f32[4]; output y[i] = argsort[i](x[i] * x[i])",
             *values = "[1,3,-1.00001,2]";
  EXPECT(0, 2, computed, values, "[2,0,3,1]");
  EXPECT(2, 0, computed, values, "[0,2,1,3]");
  EXPECT(1, 0, computed, values, "[3,2,3,1]");
  EXPECT(2, 0, "input x: f32[3]; output y[i] = argsort[i](x[i])", "[7,7,1]", "[2,1,0]");
}

Test(cli_check, rounding_may_go_only_to_the_other_side_of_a_near_tie) {
  const char *rounded = "input x: f32[3]; output y = i32(round(x * 10))",
             *values = "[0.250001,0.250001,0.28]";
  EXPECT(0, 1, rounded, values, "[2,3,3]");
  EXPECT(2, 0, rounded, values, "[3,1,2]");
  EXPECT(1, 1, "input x: f32[2]; output y = floor(x * 10) * 4", "[0.300001,0.35]", "[8,8]");
  EXPECT(1, 1, "input x: f32[2]; output y = x // 0.1", "[0.300001,0.35]", "[2,2]");
}

Test(cli_check, a_tie_tolerance_follows_a_decision_downstream) {
  const char *values = "[1.00001,0.99999,5,0]";
  const char *count = "input x: f32[4]; output y = sum[i](x[i] * x[i] > 1)";
  EXPECT(0, 1, count, values, "4");
  EXPECT(1, 0, count, values, "5");
  EXPECT(1, 0, "input x: f32[4]; output y = any[i](x[i] * x[i] > 1)", values, "false");
  EXPECT(0, 1, "input x: f32[4]; output y = any[i](x[i] * x[i] > 1)", "[1.00001,0,0,0]", "false");
  const char *bins = "input x: f32[4]; y[k < 2] = 0; y[i32(x[i] * x[i] > 1)] += 1; output y";
  EXPECT(0, 2, bins, values, "[1,3]");
  EXPECT(1, 0, bins, values, "[2,5]");
  const char *carried = "input x: f32; state n: i32; n = n + (x * x > 1)";
  EXPECT(0, 1, carried, "1.00001", "0", .steps = 3);
  EXPECT(1, 0, carried, "1.1", "2", .steps = 3);
}

Test(cli_check, a_near_tie_does_not_excuse_all_the_floats_after_it) {
  EXPECT(1, 0, "input x: f32[2]; output y = sum[i](exp(where(x[i] * 2 > 0, x[i], 0)))", "[1e-9,1]", "4");
}
