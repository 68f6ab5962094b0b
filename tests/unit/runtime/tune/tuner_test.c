#include "runtime/cuda/compiler.h"
#include "runtime/tune/stopwatch.h"
#include "tests/unit/api/client.h"
#include <math.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { COUNT = 8192 };

static float ones[COUNT];
static int64_t last_done, last_total;

static void keep_progress(void *user, const char *activity, int64_t done, int64_t total) {
  (void)user;
  if (strcmp(activity, "tuning") == 0)
    last_done = done, last_total = total;
}

static void start(void) {
  for (int i = 0; i < COUNT; i++)
    ones[i] = 1;
  client_use_new_cache();
  client_options.tune = TX_TUNE_QUICK;
  client_options.progress = keep_progress;
}

TestSuite(runtime_tuner, .init = start, .fini = client_finish);

static void compile_adding(const char *factor) {
  client_compile(
      tx_format(&test_context, "input x: f32[N]\nstate total: f32[N]\ntotal = total + x * %s", factor));
  OK(client_bind("x", TX_HOST, ones, COUNT));
}

static void run_once(void) {
  static float threes[COUNT];
  for (int i = 0; i < COUNT; i++)
    threes[i] = 3;
  OK(tx_run(program));
  client_expect("total", threes, COUNT);
}

static void try_schedules(void *profile) {
  *(tx_profile *)profile = tx_inspect_prepared(&test_context, program);
  tx_inspect_trials(&test_context, profile);
}

static void find_choice(void *choice) {
  *(int *)choice = tx_inspect_prepared(&test_context, program).kernels.items[0].chosen;
}

static int choice(void) {
  int schedule;
  test_must_succeed(find_choice, &schedule);
  return schedule;
}

static const char *source_of(const char *factor, int schedule) {
  tx_writer source = {.context = &test_context};
  compile_adding(factor);
  tx_inspect_force_schedule(program, schedule);
  tx_inspect_emit(&source, program, TX_EMIT_CUDA, 0);
  return tx_written(&source);
}

// The second candidate is found in the cache with the code of another program.
static void plant_wrong_candidate(void *argument) {
  (void)argument;
  const char *cache = client_options.cache_directory;
  tx_compiler compiler = tx_compiler_for(&test_context, TX_NEWEST_NVRTC, cache, 90, TX_IMAGE_LOADABLE);
  tx_unit wrong = {.source = source_of("5", 1)};
  tx_compile_units(&test_context, &compiler, &wrong, 1, INFINITY, NULL);
  tx_key_add_text(&compiler.key, source_of("3", 1));
  tx_cache_put(&test_context, cache, compiler.key, tx_unit_image(&test_context, &wrong), wrong.bytes);
}

// One test, since compiling the candidates is most of what each would cost.
Test(runtime_tuner, tunes_once_and_survives_its_candidates) {
  test_must_succeed(plant_wrong_candidate, NULL);

  // There is room for the program's two tensors, but not for tuning.
  tx_sim_configuration()->memory_bytes = 3 * sizeof ones;
  compile_adding("3");
  run_once();
  cr_assert(strstr(client_notes, "is not tuned: the GPU is out of memory"), "%s", client_notes);
  cr_assert_eq(choice(), 0);

  // Each candidate follows a flush, so the sixth launch is that of the third.
  compile_adding("3");
  tx_sim_configuration()->memory_bytes = 1 << 30;
  tx_sim_fail_call("cuLaunchKernel", 6, 701);
  run_once();
  int winner = choice();
  cr_assert(winner != 1 && winner != 2, "%d won", winner);
  cr_assert(tx_inspect_costs(program).tune_ms > 0 && last_done == 1 && last_total == 1);

  compile_adding("3");
  int launches = tx_sim_call_count("cuLaunchKernel");
  run_once();
  cr_assert_eq(choice(), winner);
  cr_assert_eq(tx_sim_call_count("cuLaunchKernel"), launches + 1);
  cr_assert(tx_inspect_costs(program).tune_ms == 0 && tx_inspect_costs(program).compilations == 0);

  tx_profile profile;
  tx_sim_fail_call("cuModuleLoadData", 4, 0); // the flush's comes first
  test_must_succeed(try_schedules, &profile);
  const tx_trial *trials = profile.kernels.items[0].trials;
  int count = profile.kernels.items[0].schedules.count;
  cr_assert_geq(count, 3);
  cr_assert(trials[1].verdict == TX_TRIAL_DISAGREED && strstr(trials[1].problem, "where the first"));
  cr_assert(trials[2].verdict == TX_TRIAL_FAILED && strstr(trials[2].problem, "cuModuleLoadData"));
  for (int k = 0; k < count; k++)
    cr_assert(k == 1 || k == 2 || (trials[k].verdict == TX_TRIAL_TIMED && trials[k].microseconds > 0));
  tx_free(program);
  program = NULL;
  cr_assert_eq(tx_sim_live_resources(), 0);
}

Test(runtime_tuner, survives_a_candidate_that_does_not_compile) {
  compile_adding("3");
  tx_sim_fail_call("nvrtcCompileProgram", 1, 0);
  run_once();
  cr_assert_gt(tx_inspect_costs(program).compilations, 2);
}

static int launches_while_compiling;

static void count_launches_so_far(void *user, const char *activity, int64_t done, int64_t total) {
  (void)user;
  if (strcmp(activity, "compiling") == 0 && done == total && total > TX_QUICK_SCHEDULES)
    launches_while_compiling = tx_sim_call_count("cuLaunchKernel");
}

// On one core, so that the first kernel's candidates are done before the last of the second's is begun.
Test(runtime_tuner, races_while_it_compiles_and_compiles_no_winner_again) {
  cpu_set_t one = {0};
  CPU_SET(sched_getcpu(), &one);
  cr_assert_eq(sched_setaffinity(0, sizeof one, &one), 0);
  setenv("TX_THRESHOLD_DIVISOR", "1000000", 1);
  client_options.progress = count_launches_so_far;
  client_compile("input x: f32[N]; state total: f32[N]; state other: f32[N - 1]\n"
                 "total = total + x * 3; other[i] = other[i] - x[i + 1]");
  OK(client_bind("x", TX_HOST, ones, COUNT));
  run_once();
  cr_expect_gt(launches_while_compiling, 0);
  cr_expect_leq(tx_inspect_costs(program).compilations, 2 * TX_QUICK_SCHEDULES + 1); // with the flush
}

Test(runtime_tuner, a_forced_schedule_wraps_around_and_is_not_tuned) {
  compile_adding("3");
  tx_inspect_force_schedule(program, 1001);
  run_once();
  int count = tx_inspect_prepared(&test_context, program).kernels.items[0].schedules.count;
  cr_assert_eq(choice(), 1001 % count);
  cr_assert_eq(tx_inspect_costs(program).compilations, 1);
}

Test(runtime_tuner, the_typical_time_ignores_outliers_and_refines_a_coarse_timer) {
  static const float samples[] = {900, 61, 60, 61, 2, 60, 61, 60};
  tx_subject subject = {0};
  tx_add_sample(&subject, samples[0]);
  cr_assert_eq(tx_typical_time(&subject), 900);
  for (int k = 1; k < TX_COUNT(samples); k++)
    tx_add_sample(&subject, samples[k]);
  cr_assert_eq(tx_typical_time(&subject), 60.5);
}
