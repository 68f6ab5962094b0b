#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>

TestSuite(lookup, .fini = test_release);

static void plan_as_if_large(tx_graph *graph) { graph->threshold_scale = 1e-6; }

static int count_tables(const char *type, const char *value) {
  const char *text = tx_format(
      &test_context, "input x, z: %s[900]; input t: i64[256]; input s: f32; output y[i] = %s", type, value);
  return count_stages(PASSES(text, plan_as_if_large, tx_tabulate_lookups), TX_STAGE_MAP) - 1;
}

Test(lookup, tabulates_the_work_on_what_one_byte_picks) {
  cr_expect_eq(count_tables("u8", "u8(t[x[i]] * 255 // 7)"), 1);
  cr_expect_eq(count_tables("i8", "sin(f32(t[i64(x[i]) + 128]) * s + x[i]) * i"), 1);
  cr_expect_eq(count_tables("u8", "t[x[i]] // 3 + t[z[i]] // 5"), 2);
}

Test(lookup, leaves_what_gathers_nothing_or_needs_more_than_the_byte) {
  cr_expect_eq(count_tables("u8", "sin(x[i] * s)"), 0);
  cr_expect_eq(count_tables("u8", "t[x[i] ^ z[i]] // 3"), 0);
  cr_expect_eq(count_tables("u8", "(t[x[i]] + i) // 3"), 0);
  const char *checked = "input x: u8[900]; input t: i64[200]; output y[i] = t[x[i]] // 3";
  cr_expect_eq(count_stages(PASSES_UNCOMPARED(checked, plan_as_if_large, tx_tabulate_lookups), TX_STAGE_MAP),
               1, "a check must fail only for the bytes that there are");
}
