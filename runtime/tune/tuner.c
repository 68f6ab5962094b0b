// Each kernel's candidates race. All are compiled at once, a module each, so that one may fail
// alone. A candidate qualifies by agreeing with the first that ran; then they are timed in rounds, and the
// clearly slower drop out. Nothing that goes wrong here fails the program, unless it ruins the GPU's context.
#include "runtime/tune/tuner.h"
#include "base/diagnostic.h"
#include "runtime/cache/keys.h"
#include "runtime/tune/buffers.h"
#include "runtime/tune/stopwatch.h"
#include <math.h>

// Times are in milliseconds. A budget is looked at between launches, which cannot be cut short.
typedef struct {
  bool every_schedule;
  double compiling, racing;     // all kernels together
  double qualifying, each_race; // one kernel
  double hopeless;              // how many times slower than the best a candidate must be to drop out
} tuning_effort;

static const tuning_effort QUICK = {false, 10e3, 5e3, 400, 120, 1.06};
static const tuning_effort FULL = {true, 120e3, 120e3, 5e3, 1500, 1.1};
static const tuning_effort EXHAUSTIVE = {true, INFINITY, INFINITY, INFINITY, 1500, INFINITY};

enum { ROUNDS_BEFORE_DROPPING = 6 };

// The ranking is good and measurements are noisy, so a later schedule must win by this much.
static const double MARGIN = 0.996;

typedef struct {
  const struct tuning_session *session;
  const tx_kernel *kernel;
  int number, count; // the kernel's in the plan, and how many candidates it has
  struct {
    const char *entry;
    const tx_unit *unit;
    tx_launcher launcher;
  } * candidates;
  const tx_code **codes; // by candidate, like the next two
  tx_trial *trials;
  tx_subject *subjects;
  // While it is under way:
  tx_stopwatch watch;
  tx_tuning_buffers *buffers;
  int current;
} kernel_race;

typedef struct tuning_session {
  const tx_tuner *tuner;
  const tuning_effort *effort;
  tx_context *context; // for what outlasts a race
  TX_VECTOR(kernel_race) races;
} tuning_session;

static int candidate_count(const tx_kernel *kernel, const tuning_effort *effort) {
  int all = kernel->schedules.count;
  return effort->every_schedule ? all : TX_MIN(all, TX_QUICK_SCHEDULES);
}

// ---- One race

static void judge(const kernel_race *race, int candidate, tx_trial_verdict verdict, const char *problem) {
  tx_trial *trial = &race->trials[candidate];
  trial->verdict = verdict;
  trial->problem = problem ? tx_format(race->session->context, "%s", problem) : NULL;
  race->subjects[candidate].retired = verdict != TX_TRIAL_TIMED;
}

static void qualify(void *argument) {
  kernel_race *race = argument;
  tx_context *context = race->watch.context;
  int k = race->current;
  tx_launcher *launcher = &race->candidates[k].launcher;
  CUmodule module =
      tx_gpu_load_module(context, race->watch.gpu, tx_unit_image(context, race->candidates[k].unit));
  *launcher = tx_launcher_load(context, race->watch.gpu, module, race->candidates[k].entry, race->codes[k]);
  tx_launcher_pack(context, race->watch.gpu, launcher, tx_tuning_buffers_places(race->buffers));
  race->subjects[k] = (tx_subject){launcher, 1, .bytes = race->kernel->bytes};
  tx_tuning_buffers_reset(race->buffers);
  tx_time_round(&race->watch, &race->subjects[k], 1);
  const char *problem = tx_tuning_buffers_compare(race->buffers);
  judge(race, k, problem ? TX_TRIAL_DISAGREED : TX_TRIAL_TIMED, problem);
}

// Gives how many qualified.
static int qualify_all(kernel_race *race) {
  tx_context *context = race->watch.context;
  double deadline = tx_now() + race->session->effort->qualifying;
  int qualified = 0;
  for (int k = 0; k < race->count; k++) {
    race->current = k;
    race->subjects[k].retired = true;
    const tx_unit *unit = race->candidates[k].unit;
    if ((!unit->image && !unit->problem) || (qualified > 0 && tx_now() > deadline))
      continue;
    if (tx_protect(context, qualify, race) != TX_OK) {
      judge(race, k, TX_TRIAL_FAILED, tx_reason(context));
      tx_gpu_finish(context, race->watch.gpu);
    }
    qualified += !race->subjects[k].retired;
  }
  return qualified;
}

// Gives how many are left.
static int drop_the_hopeless(const kernel_race *race) {
  tx_subject *subjects = race->subjects;
  double best = INFINITY;
  for (int k = 0; k < race->count; k++)
    if (!subjects[k].retired)
      best = fmin(best, tx_typical_time(&subjects[k]));
  int left = 0;
  for (int k = 0; k < race->count; k++) {
    subjects[k].retired |= subjects[k].samples[0] > best * race->session->effort->hopeless;
    left += !subjects[k].retired;
  }
  return left;
}

static void run_race(tx_context *context, void *argument) {
  kernel_race *race = argument;
  const tx_tuner *tuner = race->session->tuner;
  race->watch = (tx_stopwatch){.context = context, .gpu = tuner->gpu, .compiler = tuner->compiler};
  race->buffers =
      tx_tuning_buffers_new(context, tuner->gpu, tuner->plan, race->kernel, race->codes, race->count);
  tx_stopwatch_prepare(&race->watch, race->kernel->bytes);
  int left = qualify_all(race), fewest = race->session->effort == &EXHAUSTIVE ? 1 : 2;
  double deadline = tx_now() + race->session->effort->each_race;
  for (int round = 1; round < TX_MOST_SAMPLES && left >= fewest && tx_now() < deadline; round++) {
    tx_time_round(&race->watch, race->subjects, race->count);
    if (round >= ROUNDS_BEFORE_DROPPING)
      left = drop_the_hopeless(race);
  }
  for (int k = 0; k < race->count; k++)
    if (race->trials[k].verdict == TX_TRIAL_TIMED)
      race->trials[k].microseconds = tx_typical_time(&race->subjects[k]);
}

// ---- All the races

static void enter_kernel(tuning_session *session, int number) {
  tx_context *context = session->context;
  const tx_plan *plan = session->tuner->plan;
  tx_kernel *kernel = tx_duplicate(context, plan->kernels.items[number], 1, sizeof *kernel);
  kernel->conditions.count = 0; // scratch data would not meet them
  int count = candidate_count(kernel, session->effort);
  kernel_race race = {session,
                      kernel,
                      number,
                      count,
                      .candidates = tx_allocate(context, (size_t)count, sizeof *race.candidates),
                      .codes = TX_NEW_ARRAY(context, const tx_code *, count),
                      .trials = TX_NEW_ARRAY(context, tx_trial, count),
                      .subjects = TX_NEW_ARRAY(context, tx_subject, count)};
  for (int k = 0; k < count; k++) {
    race.codes[k] = tx_emit_kernel(plan, kernel, &kernel->schedules.items[k]);
    race.trials[k] = (tx_trial){TX_TRIAL_SKIPPED, "time ran out", 0};
  }
  TX_PUSH(context, session->races, race);
}

// By rank, so that it is the least promising that miss out if time does run out.
static void compile_candidates(const tuning_session *session) {
  tx_context *context = session->context;
  int total = 0, count = 0;
  TX_EACH (race, session->races)
    total += race->count;
  tx_unit *units = TX_NEW_ARRAY(context, tx_unit, total);
  for (int rank = 0; count < total; rank++)
    TX_EACH (race, session->races)
      if (rank < race->count) {
        units[count].source = tx_emit_module(context, &race->codes[rank], 1, &race->candidates[rank].entry);
        race->candidates[rank].unit = &units[count++];
      }
  tx_compile_units(context, session->tuner->compiler, units, total, tx_now() + session->effort->compiling,
                   session->tuner->host);
}

static void call_off(tx_context *context, const kernel_race *race) {
  const tx_gpu *gpu = race->session->tuner->gpu;
  const char *problem = tx_reason(context);
  // An error that stays is the end of CUDA in this process.
  if (gpu->driver.cuStreamSynchronize(gpu->stream) != CUDA_SUCCESS)
    TX_REFUSE(context, TX_ERROR_DEVICE, "while tuning the kernel %s, %s", race->kernel->name, problem);
  for (int k = 0; k < race->count; k++) {
    race->trials[k].verdict = TX_TRIAL_SKIPPED;
    race->trials[k].problem = problem;
  }
  tx_remark_add(context,
                tx_format(context, "note: the kernel %s is not tuned: %s", race->kernel->name, problem));
}

static void run_races(const tuning_session *session) {
  compile_candidates(session);
  int total = session->races.count;
  double deadline = tx_now() + session->effort->racing;
  for (int k = 0; k < total && tx_now() < deadline; k++) {
    tx_report_progress(session->tuner->host, "tuning", k, total);
    if (!tx_try_scoped(session->context, run_race, &session->races.items[k]))
      call_off(session->context, &session->races.items[k]);
  }
  tx_report_progress(session->tuner->host, "tuning", total, total);
}

// -1 if none was timed.
static int winner_of(const kernel_race *race) {
  const tx_trial *best = NULL;
  for (const tx_trial *trial = race->trials; trial < race->trials + race->count; trial++)
    if (trial->verdict == TX_TRIAL_TIMED && (!best || trial->microseconds < MARGIN * best->microseconds))
      best = trial;
  return best ? (int)(best - race->trials) : -1;
}

const tx_trial **tx_try_all_schedules(tx_context *context, const tx_tuner *tuner) {
  tuning_session session = {tuner, &EXHAUSTIVE, context, {0}};
  const tx_trial **trials = TX_NEW_ARRAY(context, const tx_trial *, tuner->plan->launches);
  for (int k = 0; k < tuner->plan->launches; k++) {
    enter_kernel(&session, k);
    trials[k] = session.races.items[k].trials;
  }
  run_races(&session);
  return trials;
}

// ---- Remembering winners

// Gives the winner in the cache, or -1. A kernel with one candidate needs no key.
static int recall(const tuning_session *session, const tx_kernel *kernel, tx_key *key) {
  const tx_tuner *tuner = session->tuner;
  int count = candidate_count(kernel, session->effort);
  if (count == 1)
    return 0;
  const tx_gpu_facts *facts = &tuner->gpu->facts;
  const double numbers[] = {kernel->bytes, kernel->flops, facts->target.multiprocessors,
                            tuner->host->options.tune};
  *key = tuner->compiler->key;
  tx_key_add_kernel(key, tuner->plan, kernel, count);
  tx_key_add(key, numbers, sizeof numbers);
  tx_key_add_text(key, facts->name);
  size_t bytes;
  const int *winner = tx_cache_get(session->context, tuner->compiler->cache, *key, &bytes);
  return winner && bytes == sizeof *winner && *winner >= 0 && *winner < count ? *winner : -1;
}

static void tune_the_rest(tuning_session *session, const tx_key *keys) {
  const tx_tuner *tuner = session->tuner;
  int count = tuner->plan->kernels.count, *schedules = tuner->schedules;
  const int *firsts = tx_first_equals(session->context, keys, count);
  for (int k = 0; k < count; k++)
    if (schedules[k] < 0 && firsts[k] == k)
      enter_kernel(session, k);
  run_races(session);
  TX_EACH (race, session->races) {
    int winner = winner_of(race);
    if (winner >= 0)
      tx_cache_put(session->context, tuner->compiler->cache, keys[race->number], &winner, sizeof winner);
    schedules[race->number] = TX_MAX(winner, 0);
  }
  for (int k = 0; k < count; k++)
    if (schedules[k] < 0)
      schedules[k] = schedules[firsts[k]];
}

void tx_tune_schedules(tx_context *context, void *argument) {
  const tx_tuner *tuner = argument;
  tx_host *host = tuner->host;
  tuning_session session = {tuner, host->options.tune == TX_TUNE_FULL ? &FULL : &QUICK, context, {0}};
  tx_key *keys = TX_NEW_ARRAY(context, tx_key, tuner->plan->kernels.count);
  bool all_known = true;
  for (int k = 0; k < tuner->plan->kernels.count; k++) {
    tuner->schedules[k] = recall(&session, tuner->plan->kernels.items[k], &keys[k]);
    all_known &= tuner->schedules[k] >= 0;
  }
  if (all_known)
    return;
  double *account = tx_charge(host, &host->costs.tune_ms);
  tx_range_open(&host->profiler, "tuning");
  tune_the_rest(&session, keys);
  tx_range_close(&host->profiler);
  tx_pass_remarks(host, context);
  tx_charge(host, account);
}
