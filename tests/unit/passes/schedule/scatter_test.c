// Which updates get bins in shared memory, and of what kind.
#include "passes/schedule/scatter.h"
#include "tests/unit/passes/planning.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(scatter_schedules, .fini = test_release);

static const tx_kernel *update(const char *statements) {
  const tx_plan *plan =
      plan_of(tx_format(&test_context, "input x: f32[10000000]; input at: i32[10000000]\n%s", statements));
  return plan->kernels.items[plan->launches - 1];
}

static bool all_have(const tx_kernel *kernel, const char *words) {
  TX_EACH (schedule, kernel->schedules)
    if (!strstr(schedule->text, words))
      return false;
  return takes(kernel, "scatter");
}

// The tuner may see even data, so no schedule may depend on that.
Test(scatter_schedules, every_schedule_bears_any_skew) {
  cr_expect(all_have(update("state y: i64[256]; y[at[i]] += 1"), "bins 256 x 32"));
  cr_expect(all_have(update("state y: i64[256]; y[at[i]] += i64(at[i])"), "merged"));
  cr_expect(all_have(update("state y: i32[20000]; y[at[i]] += 1"), "merged"));
  cr_expect(all_have(update("state y: f32[256]; y[at[i]] max= x[i] if x[i] > 0"), "merged"));
  cr_expect(all_have(update("state y: f32[50000000]; y[at[i]] += x[i]"), "tagged, merged"));
}

// Whole tiles of 32,768 writes just fit, but the first block also takes the seven that make no vector.
Test(scatter_schedules, totals_of_32_bits_cannot_overflow) {
  const tx_kernel *kernel = update("input v: u16[528 * 32768 - 1]; state y: i64[9]; y[v[i] % 9] += v[i]");
  cr_assert(takes(kernel, "scatter"));
  TX_EACH (schedule, kernel->schedules) {
    const tx_scatter_params *params = schedule->params;
    cr_expect(params->total == TX_I64 ||
                  params->rounds * params->threads * params->vector * params->unroll < 32768,
              "%s", schedule->text);
  }
}

Test(scatter_schedules, writes_that_seldom_can_meet_stay_a_map) {
  cr_expect(takes(update("state y: i32[100000, 500]; y[i, reshape(at, -1, 100)[i, j]] += 1"), "map"));
  cr_expect(takes(update("state y: i32[256]; y[at[i]] := i"), "map"));
  cr_expect(takes(update("input few: i32[500]; state y: i32[9]; y[few[i]] += 1"), "map"));
}
