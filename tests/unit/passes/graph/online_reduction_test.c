#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(online_reduction, .fini = test_release);

// The rows of `masked` are all -inf, partly so, and with an inf and a NaN.
static tx_online_form online_form_in(const char *definitions) {
  const char *text = tx_format(&test_context,
                               "size N = 32; input x, w: f32[5, N]\n"
                               "masked[i, j] = where(i == 0 or (i == 1 and j < 9), -inf, where(j == 3 and i "
                               "> 2, where(i == 3, inf, nan), x[i, j]))\n"
                               "m[i] = max[j](x[i, j]); mu[i] = mean[j](x[i, j]); %s",
                               definitions);
  tx_graph *graph = PASSES(text, tx_simplify, tx_inline_single, tx_form_fmas, tx_inline, tx_simplify,
                           tx_form_online_reductions);
  TX_EACH (stage, graph->stages)
    if ((*stage)->online)
      return (*stage)->online;
  return TX_ONLINE_NONE;
}

static void expect_terms(tx_online_form form, const char *const *terms, int count) {
  for (int k = 0; k < count; k++)
    cr_expect_eq(online_form_in(tx_format(&test_context, "output y[i] = sum[j](%s)", terms[k])), form, "%s",
                 terms[k]);
}

Test(online_reduction, rescales_a_sum_of_exponentials_in_any_spelling) {
  static const char *const terms[] = {
      "exp(x[i, j] - m[i])",
      "exp(-m[i] + x[i, j])",
      "exp(x[i, j] - m[i] * 2)",
      "exp(x[i, j] * 0.3 - max[k](x[i, k] * 0.3))",
      "exp(x[i, j] * 0.3 + w[i, j] - max[k](x[i, k] * 0.3 + w[i, k]))",
      "w[i, j] * exp(x[i, j] - m[i])",
      "w[i, j] * exp(x[i, j] - m[i]) / (3 + x[i, j]) * 2",
      "softmax(x)[i, j] * w[i, j]",
  };
  expect_terms(TX_ONLINE_SOFTMAX, terms, TX_COUNT(terms));
}

Test(online_reduction, a_sum_of_deviations_needs_no_pass_of_its_own) {
  static const struct {
    const char *term;
    int sums;
  } cases[] = {{"x[i, j] - mu[i] * 0.5", 1}, {"mu[i] * 0.5 - x[i, j]", 2}, {"w[i, j] - mu[i]", 2}};
  for (int k = 0; k < TX_COUNT(cases); k++) {
    const char *text =
        tx_format(&test_context, "input x, w: f32[5, 32]; mu[i] = mean[j](x[i, j]); output y[i] = sum[j](%s)",
                  cases[k].term);
    cr_expect_eq(count_stages(PASSES(text, tx_simplify, tx_form_online_reductions), TX_STAGE_REDUCE),
                 cases[k].sums, "%s", text);
  }
}

Test(online_reduction, carries_a_variance_in_any_spelling) {
  static const char *const terms[] = {
      "(x[i, j] - mu[i]) ** 2",
      "(mu[i] - x[i, j]) * (mu[i] - x[i, j])",
      "abs(x[i, j] - mu[i]) ** 2",
      "(x[i, j] - mu[i]) ** 2 / (N - 1)",
      "0.5 * (x[i, j] - mu[i]) * (x[i, j] - mu[i])",
      "(x[i, j] - sum[k](x[i, k]) / N) ** 2",
      "(x[i, j] + -mu[i]) ** 2",
      "(x[i, j] - (mu[i] + 1)) ** 2",
  };
  expect_terms(TX_ONLINE_VARIANCE, terms, TX_COUNT(terms));
}

Test(online_reduction, refuses_what_only_looks_alike) {
  static const char *const terms[] = {
      "exp(m[i] - x[i, j])",
      "exp(w[i, j] - m[i])",
      "exp(x[i, j] - mu[i])",
      "exp(x[i, j] - max[k < 20](x[i, k]))",
      "w[i, j] / exp(x[i, j] - m[i])",
      "exp(x[i, j] - m[i]) * (x[i, j] - m[i])",
      "(x[i, j] - m[i]) ** 2",
      "(x[i, j] - mu[i]) ** 3",
      "(x[i, j] - mu[i]) ** 2 * w[i, j]",
      "(x[i, j] - mu[i]) / (x[i, j] - mu[i])",
      "(x[i, j] - mu[i] * w[i, j]) ** 2",
  };
  expect_terms(TX_ONLINE_NONE, terms, TX_COUNT(terms));
}

Test(online_reduction, keeps_infinities_and_nan_where_they_were) {
  cr_expect_eq(online_form_in("output y = softmax(masked)"), TX_ONLINE_SOFTMAX);
  cr_expect_eq(online_form_in("output y = logsumexp(masked)"), TX_ONLINE_SOFTMAX);
  cr_expect_eq(online_form_in(
                   "c[i] = max(max[j](masked[i, j]), -1e30); output y[i] = sum[j](exp(masked[i, j] - c[i]))"),
               TX_ONLINE_SOFTMAX);
  cr_expect_eq(online_form_in("output y[i] = mean[j]((masked[i, j] - mean[k](masked[i, k])) ** 2)"),
               TX_ONLINE_VARIANCE);
}
