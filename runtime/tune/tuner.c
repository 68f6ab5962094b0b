// Each kernel's candidates race. All are compiled at once, a module each, so that one may fail
// alone. A candidate qualifies by agreeing with the first that ran; then they are timed in rounds, and the
// clearly slower drop out. Nothing that goes wrong here fails the program, unless it ruins the GPU's context.
#include "runtime/tune/tuner.h"
#include "base/diagnostic.h"
#include "passes/cost.h"
#include "runtime/cache/keys.h"
#include "runtime/tune/budget.h"
#include "runtime/tune/buffers.h"
#include "runtime/tune/stopwatch.h"
#include <math.h>

// Times are in milliseconds. A budget is looked at between launches, which cannot be cut short.
typedef struct {
  bool every_schedule;
  double compiling, racing;     // all kernels together
  double qualifying, each_race; // one kernel
  double all_rounds;            // which the races share, if there are too many to have their own time each
  double hopeless;              // how many times slower than the best a candidate must be to drop out
} tuning_effort;

static const tuning_effort QUICK = {false, 10e3, 5e3, 400, 120, 2.5e3, 1.06};
static const tuning_effort FULL = {true, 120e3, 120e3, 5e3, 1500, INFINITY, 1.1};
static const tuning_effort EXHAUSTIVE = {true, INFINITY, INFINITY, INFINITY, 1500, INFINITY, INFINITY};

enum {
  ROUNDS_BEFORE_DROPPING = 6,
  // The GPU stays behind the host with a kernel of this length, even while other threads compile.
  LONG_MICROSECONDS = 40,
};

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
  bool is_over;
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
  TX_VECTOR(const tx_kernel *) unraced; // those that are only compiled, while there are threads to spare
  double racing;                        // the time that they have taken
} tuning_session;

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
    if (!unit->is_done || (qualified > 0 && tx_now() > deadline))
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
  const tuning_effort *effort = race->session->effort;
  int left = qualify_all(race), fewest = effort == &EXHAUSTIVE ? 1 : 2;
  double deadline = tx_now() + fmin(effort->each_race, effort->all_rounds / race->session->races.count);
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

static void enter_kernel(tuning_session *session, int number, int count) {
  tx_context *context = session->context;
  const tx_plan *plan = session->tuner->plan;
  tx_kernel *kernel = tx_duplicate(context, plan->kernels.items[number], 1, sizeof *kernel);
  kernel->conditions.count = 0; // scratch data would not meet them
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

// Unless time has run out for it.
static void hold_race(tuning_session *session, kernel_race *race) {
  double start = tx_now();
  if (!race->is_over && race->candidates[0].unit->is_done && session->racing < session->effort->racing &&
      !tx_try_scoped(session->context, run_race, race))
    call_off(session->context, race);
  race->is_over = true;
  session->racing += tx_now() - start;
}

static void hold_early_races(void *argument) {
  tuning_session *session = argument;
  TX_EACH (race, session->races) {
    bool is_ready =
        tx_is_at_least(session->tuner->plan->graph, race->kernel->microseconds, LONG_MICROSECONDS);
    for (int k = 0; k < race->count; k++)
      is_ready &= race->candidates[k].unit->is_done;
    if (is_ready)
      hold_race(session, race);
  }
}

// Race by race, so that the first are held while the later are compiled.
static void compile_candidates(tuning_session *session) {
  tx_context *context = session->context;
  int total = session->unraced.count, count = 0;
  TX_EACH (race, session->races)
    total += race->count;
  tx_unit *units = TX_NEW_ARRAY(context, tx_unit, total);
  TX_EACH (kernel, session->unraced) {
    const tx_code *code = tx_emit_kernel(session->tuner->plan, *kernel, (*kernel)->schedules.items);
    units[count++].source = tx_emit_module(context, &code, 1, (const char *[1]){0});
  }
  TX_EACH (race, session->races)
    for (int k = 0; k < race->count; k++) {
      units[count].source = tx_emit_module(context, &race->codes[k], 1, &race->candidates[k].entry);
      race->candidates[k].unit = &units[count++];
    }
  tx_compile_units_while(context, session->tuner->compiler, units, total,
                         tx_now() + session->effort->compiling, session->tuner->host, hold_early_races,
                         session);
}

static void run_races(tuning_session *session) {
  compile_candidates(session);
  int total = session->races.count;
  for (int k = 0; k < total; k++) {
    tx_report_progress(session->tuner->host, "tuning", k, total);
    hold_race(session, &session->races.items[k]);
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
  tuning_session session = {tuner, &EXHAUSTIVE, .context = context};
  const tx_trial **trials = TX_NEW_ARRAY(context, const tx_trial *, tuner->plan->launches);
  for (int k = 0; k < tuner->plan->launches; k++) {
    enter_kernel(&session, k, tuner->plan->kernels.items[k]->schedules.count);
    trials[k] = session.races.items[k].trials;
  }
  run_races(&session);
  return trials;
}

// ---- Remembering winners

// Of a kernel's text and candidates; zeros if it has only one. The launches of a batch have the same.
static tx_key kernel_key(const tx_tuner *tuner, const tx_kernel *kernel, const tuning_effort *effort) {
  int all = kernel->schedules.count;
  if (all == 1)
    return (tx_key){0};
  const tx_gpu_facts *facts = &tuner->gpu->facts;
  const tx_pattern *pattern = kernel->pattern;
  const double numbers[] = {pattern ? pattern->breadth : kernel->bytes,
                            (pattern ? pattern->kernel : kernel)->flops, facts->target.multiprocessors,
                            tuner->host->options.tune};
  tx_key key = tuner->compiler->key;
  tx_key_add_kernel(&key, tuner->plan, kernel,
                    effort->every_schedule ? all : TX_MIN(all, TX_QUICK_SCHEDULES));
  tx_key_add(&key, numbers, sizeof numbers);
  tx_key_add_text(&key, facts->name);
  return key;
}

// Gives the winner in the cache, or -1.
static int recall(const tuning_session *session, tx_key key, int count) {
  size_t bytes;
  const int *winner = tx_cache_get(session->context, session->tuner->compiler->cache, key, &bytes);
  return winner && bytes == sizeof *winner && *winner >= 0 && *winner < count ? *winner : -1;
}

static void tune_the_rest(tuning_session *session, tx_entrants entrants, const tx_key *keys) {
  const tx_tuner *tuner = session->tuner;
  tx_host *host = tuner->host;
  double *account = tx_charge(host, &host->costs.tune_ms);
  tx_range_open(&host->profiler, "tuning");
  TX_EACH (entrant, entrants)
    enter_kernel(session, entrant->number, entrant->candidates);
  run_races(session);
  TX_EACH (race, session->races) {
    int winner = winner_of(race);
    if (winner >= 0)
      tx_cache_put(session->context, tuner->compiler->cache, keys[race->number], &winner, sizeof winner);
    tuner->schedules[race->number] = TX_MAX(winner, 0);
  }
  tx_range_close(&host->profiler);
  tx_pass_remarks(host, session->context);
  tx_charge(host, account);
}

void tx_tune_schedules(tx_context *context, void *argument) {
  const tx_tuner *tuner = argument;
  const tx_plan *plan = tuner->plan;
  tuning_session session = {tuner, tuner->host->options.tune == TX_TUNE_FULL ? &FULL : &QUICK,
                            .context = context};
  tx_key *keys = TX_NEW_ARRAY(context, tx_key, plan->launches);
  for (int k = 0; k < plan->launches; k++)
    keys[k] = kernel_key(tuner, plan->kernels.items[k], session.effort);
  const int *firsts = tx_first_equals(context, keys, plan->launches);
  tx_entrants entrants = tx_list_entrants(context, plan, firsts), unknown = {0};
  if (!session.effort->every_schedule)
    tx_ration_candidates(plan, entrants, tx_compiler_threads());
  TX_EACH (entrant, entrants) {
    int k = entrant->number, count = entrant->candidates;
    tx_key_add(&keys[k], &count, sizeof count);
    tuner->schedules[k] = count == 1 ? 0 : recall(&session, keys[k], count);
    if (tuner->schedules[k] < 0)
      TX_PUSH(context, unknown, *entrant);
    if (count == 1 && tuner->compiler->cache && entrants.count <= TX_MOST_TUNED_MODULES)
      TX_PUSH(context, session.unraced, plan->kernels.items[k]);
  }
  if (unknown.count > 0)
    tune_the_rest(&session, unknown, keys);
  for (int k = 0; k < plan->launches; k++)
    tuner->schedules[k] = tuner->schedules[firsts[k]];
}
