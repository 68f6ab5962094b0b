#include "ir/analysis/rounding.h"
#include "ir/verify.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(rounding, .fini = test_release);

static tx_graph *lower(const char *statements) {
  return front_lower(tx_format(&test_context, "input a, b, c: f16[32, 32]\n%s", statements), NULL);
}

static bool may_round_v(const char *statements) { return tx_may_round(stage_named(lower(statements), "v")); }

static bool may_round_first_sum(const char *statements) {
  tx_graph *graph = lower(statements);
  tx_stage **stage = graph->stages.items;
  while ((*stage)->kind != TX_STAGE_REDUCE)
    stage++;
  return tx_may_round(*stage);
}

Test(rounding, a_product_is_rounded_only_where_it_is_named_or_an_operand) {
  cr_expect(may_round_first_sum("v = a @ b; output y = v + c"));
  cr_expect(may_round_first_sum("output y = gelu(a @ b)"));
  cr_expect(may_round_first_sum("output y = gelu(reshape(a @ b, 16, 64))"));
  cr_expect(may_round_first_sum("c[i, j] := (a @ b)[j, i]; output c"));
  cr_expect(may_round_first_sum("output y = a @ b @ c"));
  cr_expect(may_round_first_sum("output y = reshape(a @ b, 16, 64)"));
  cr_expect_not(may_round_first_sum("output y = a @ b + c"));
  cr_expect_not(may_round_first_sum("output y = gelu(a @ b / 3)"));
  cr_expect_not(may_round_first_sum("output y = f32(a @ b)"));
  cr_expect_not(may_round_first_sum("output y = reshape(a @ b, 16, 64) / 3"));
  cr_expect_not(may_round_first_sum("output y = transpose(a @ b) + c"));
  cr_expect_not(may_round_first_sum("def f(x, w) = x @ w\noutput y = f(a, b) - f(a, c)"));
}

Test(rounding, a_statistic_is_never_rounded) {
  cr_expect_not(may_round_v("v[i] = sum[j](a[i, j] * b[i, j]); output y = c * v"));
  cr_expect_not(may_round_v("v[i] = rsqrt(mean[j](a[i, j]) + b[i, 0]); output y = c * v"));
  cr_expect_not(may_round_v("v[i, j] = cumsum[j](a[i, j]); output y = v @ c"));
  cr_expect_not(may_round_v("v[i] = sum[j](a[i, j]); v[0] := 1; output y = c * v"));
  cr_expect(may_round_v("v[i, j] = a[i, j] - mean[k](a[i, k]); output y = c * v"));
  cr_expect(may_round_v("s[i, j] = cumsum[j](a[i, j]); v = s + a @ b; output y = c * v"));
}

Test(rounding, an_extreme_is_rounded_only_if_nothing_can_tell) {
  cr_expect(may_round_v("h = a * 0.3; v[i] = max[j](h[i, j]); output y = c * v"));
  cr_expect_not(may_round_v("h = a * 0.3; v[i] = max[j](h[i, j]); output y = h == v"));
  cr_expect_not(may_round_v("h = a * 0.3; v = max(h, b); output y = h == v"));
}

Test(rounding, scores_are_not_rounded_but_logits_may_be) {
  cr_expect_not(may_round_v("v = a @ b; output y = softmax(v / 4) @ c"));
  cr_expect_not(may_round_v("v = a @ b; output y = exp(log_softmax(v)) @ c"));
  cr_expect_not(may_round_v("v = a @ b; w = exp(v); output y[i, j] = (w @ c)[i, j] / sum[k](w[i, k]); "
                            "output z = y @ c"));
  cr_expect_not(may_round_v("v = a @ b; output g = grad(sum[...]((softmax(v) @ c)[...]), a)"));
  cr_expect(may_round_v("v = a @ b; output g = grad(sum[i](logsumexp(v)[i]), a)"));
  cr_expect(may_round_v("v = a @ b; output y = rms_norm(silu(v), 1) @ c"));
}

static bool is_within_f16(const char *value) {
  tx_graph *graph = lower(tx_format(&test_context, "output v[i, j] = %s", value));
  return tx_is_within_f16(graph, stage_named(graph, "v")->body);
}

Test(rounding, a_factor_takes_f16_only_if_it_cannot_overflow) {
  cr_expect(is_within_f16("silu(a[i, j])"));
  cr_expect(is_within_f16("gelu(a[i, j]) * tanh(b[i, j])"));
  cr_expect(is_within_f16("(relu(a[i, j]) - b[i, j]) / 2"));
  cr_expect(is_within_f16("mean[k < 7](a[i, k]) * tanh(b[i, j])"));
  cr_expect_not(is_within_f16("sum[k < 7](a[i, k]) * tanh(b[i, j])"));
  cr_expect_not(is_within_f16("exp(a[i, j])"));
  cr_expect_not(is_within_f16("a[i, j] + b[i, j]"));
  cr_expect_not(is_within_f16("a[i, j] / b[i, j]"));
}

static void verify_storage(void *graph) { tx_verify_storage(graph); }

Test(rounding, the_verifier_refuses_a_rounding_that_is_not_allowed_or_not_shared) {
  cr_expect_eq(tx_protect(&test_context, verify_storage, lower("output y = a @ b + c")), TX_ERROR_INTERNAL);
  tx_graph *graph = lower("v = a * 3; output y = v + c");
  cr_expect_eq(tx_protect(&test_context, verify_storage, graph), TX_OK);
  TX_PUSH(&test_context, graph->recomputed, stage_named(graph, "v"));
  cr_expect_eq(tx_protect(&test_context, verify_storage, graph), TX_ERROR_INTERNAL);
}
