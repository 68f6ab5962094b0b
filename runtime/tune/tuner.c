// Each kernel's candidates hold a contest. All are compiled at once, a module each, so that one may fail
// alone. A candidate qualifies by agreeing with the first that ran; then they race in rounds, and the clearly
// slower drop out. Nothing that goes wrong here fails the program, unless it ruins the GPU's context.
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
} effort;

static const effort QUICK = {false, 10e3, 5e3, 400, 120, 1.06};
static const effort FULL = {true, 120e3, 120e3, 5e3, 1500, 1.1};
static const effort EXHAUSTIVE = {true, INFINITY, INFINITY, INFINITY, 1500, INFINITY};

enum { ROUNDS_BEFORE_DROPPING = 6 };

// The ranking is good and measurements are noisy, so a later schedule must win by this much.
static const double MARGIN = 0.996;

typedef struct {
  const tx_kernel *kernel;
  int number, count; // its own in the plan, and how many candidates it has
  // One of each for each candidate:
  const tx_code **codes;
  const char **entries;
  const tx_unit **units;
  tx_trial *trials;
} contest;

typedef struct {
  const tx_tuner *tuner;
  const effort *effort;
  tx_context *context; // for what outlasts a race
  TX_VECTOR(contest) contests;
} tournament;

typedef struct {
  const tournament *tournament;
  const contest *contest;
  tx_stopwatch watch;
  tx_tuning_buffers *buffers;
  tx_launcher *launchers;
  tx_subject *subjects;
  int current;
} race;

static int candidate_count(const tx_kernel *kernel, const effort *effort) {
  int all = kernel->schedules.count;
  return effort->every_schedule ? all : TX_MIN(all, TX_QUICK_SCHEDULES);
}

// ---- One race

static void judge(const race *race, int candidate, tx_verdict verdict, const char *problem) {
  tx_trial *trial = &race->contest->trials[candidate];
  trial->verdict = verdict;
  trial->problem = problem ? tx_format(race->tournament->context, "%s", problem) : NULL;
  race->subjects[candidate].retired = verdict != TX_TRIAL_TIMED;
}

static void qualify(void *argument) {
  race *race = argument;
  const contest *contest = race->contest;
  tx_context *context = race->watch.context;
  int k = race->current;
  CUmodule module = tx_gpu_load_module(context, race->watch.gpu, tx_unit_image(context, contest->units[k]));
  race->launchers[k] =
      tx_launcher_load(context, race->watch.gpu, module, contest->entries[k], contest->codes[k]);
  tx_launcher_pack(context, race->watch.gpu, &race->launchers[k], tx_tuning_buffers_places(race->buffers));
  race->subjects[k] =
      (tx_subject){.launchers = &race->launchers[k], .launcher_count = 1, .bytes = contest->kernel->bytes};
  tx_tuning_buffers_reset(race->buffers);
  tx_time_round(&race->watch, &race->subjects[k], 1);
  const char *problem = tx_tuning_buffers_compare(race->buffers);
  judge(race, k, problem ? TX_TRIAL_DISAGREED : TX_TRIAL_TIMED, problem);
}

// Gives how many qualified.
static int qualify_all(race *race) {
  const contest *contest = race->contest;
  tx_context *context = race->watch.context;
  double deadline = tx_now() + race->tournament->effort->qualifying;
  int qualified = 0;
  for (int k = 0; k < contest->count; k++) {
    race->current = k;
    race->subjects[k].retired = true;
    const tx_unit *unit = contest->units[k];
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
static int drop_the_hopeless(const race *race) {
  tx_subject *subjects = race->subjects;
  double best = INFINITY;
  for (int k = 0; k < race->contest->count; k++)
    if (!subjects[k].retired)
      best = fmin(best, tx_typical_time(&subjects[k]));
  int left = 0;
  for (int k = 0; k < race->contest->count; k++) {
    subjects[k].retired |= subjects[k].samples[0] > best * race->tournament->effort->hopeless;
    left += !subjects[k].retired;
  }
  return left;
}

static void run_race(tx_context *context, void *argument) {
  race *race = argument;
  const contest *contest = race->contest;
  const tx_tuner *tuner = race->tournament->tuner;
  race->watch = (tx_stopwatch){.context = context, .gpu = tuner->gpu, .compiler = tuner->compiler};
  race->buffers = tx_tuning_buffers_new(context, tuner->gpu, tuner->plan, contest->kernel, contest->codes,
                                        contest->count);
  race->launchers = TX_NEW_ARRAY(context, tx_launcher, contest->count);
  race->subjects = TX_NEW_ARRAY(context, tx_subject, contest->count);
  tx_stopwatch_prepare(&race->watch, contest->kernel->bytes);
  int left = qualify_all(race), fewest = race->tournament->effort == &EXHAUSTIVE ? 1 : 2;
  double deadline = tx_now() + race->tournament->effort->each_race;
  for (int round = 1; round < TX_MOST_SAMPLES && left >= fewest && tx_now() < deadline; round++) {
    tx_time_round(&race->watch, race->subjects, contest->count);
    if (round >= ROUNDS_BEFORE_DROPPING)
      left = drop_the_hopeless(race);
  }
  for (int k = 0; k < contest->count; k++)
    if (contest->trials[k].verdict == TX_TRIAL_TIMED)
      contest->trials[k].microseconds = tx_typical_time(&race->subjects[k]);
}

// ---- All the races

static void enter_kernel(tournament *tournament, int number) {
  tx_context *context = tournament->context;
  const tx_plan *plan = tournament->tuner->plan;
  tx_kernel *kernel = tx_duplicate(context, plan->kernels.items[number], 1, sizeof *kernel);
  kernel->conditions.count = 0; // scratch data would not meet them
  int count = candidate_count(kernel, tournament->effort);
  contest contest = {.number = number,
                     .kernel = kernel,
                     .count = count,
                     .codes = TX_NEW_ARRAY(context, const tx_code *, count),
                     .entries = TX_NEW_ARRAY(context, const char *, count),
                     .units = TX_NEW_ARRAY(context, const tx_unit *, count),
                     .trials = TX_NEW_ARRAY(context, tx_trial, count)};
  for (int k = 0; k < count; k++) {
    contest.codes[k] = tx_emit_kernel(plan, kernel, &kernel->schedules.items[k]);
    contest.trials[k] = (tx_trial){TX_TRIAL_SKIPPED, "time ran out", 0};
  }
  TX_PUSH(context, tournament->contests, contest);
}

// By rank, so that it is the least promising that miss out if time does run out.
static void compile_candidates(const tournament *tournament) {
  tx_context *context = tournament->context;
  int total = 0, count = 0;
  TX_EACH (contest, tournament->contests)
    total += contest->count;
  tx_unit *units = TX_NEW_ARRAY(context, tx_unit, total);
  for (int rank = 0; count < total; rank++)
    TX_EACH (contest, tournament->contests)
      if (rank < contest->count) {
        units[count].source = tx_emit_module(context, &contest->codes[rank], 1, &contest->entries[rank]);
        contest->units[rank] = &units[count++];
      }
  tx_compile_units(context, tournament->tuner->compiler, units, total,
                   tx_now() + tournament->effort->compiling, tournament->tuner->host);
}

static void call_off(tx_context *context, const tx_gpu *gpu, const contest *contest) {
  const char *problem = tx_reason(context);
  // An error that stays is the end of CUDA in this process.
  if (gpu->driver.cuStreamSynchronize(gpu->stream) != CUDA_SUCCESS)
    TX_REFUSE(context, TX_ERROR_DEVICE, "while tuning the kernel %s, %s", contest->kernel->name, problem);
  for (int k = 0; k < contest->count; k++) {
    contest->trials[k].verdict = TX_TRIAL_SKIPPED;
    contest->trials[k].problem = problem;
  }
  tx_remark_add(context,
                tx_format(context, "note: the kernel %s is not tuned: %s", contest->kernel->name, problem));
}

static void hold(const tournament *tournament) {
  compile_candidates(tournament);
  int total = tournament->contests.count;
  double deadline = tx_now() + tournament->effort->racing;
  for (int k = 0; k < total && tx_now() < deadline; k++) {
    tx_report_progress(tournament->tuner->host, "tuning", k, total);
    race race = {.tournament = tournament, .contest = &tournament->contests.items[k]};
    if (!tx_try_scoped(tournament->context, run_race, &race))
      call_off(tournament->context, tournament->tuner->gpu, race.contest);
  }
  tx_report_progress(tournament->tuner->host, "tuning", total, total);
}

// -1 if none was timed.
static int winner_of(const contest *contest) {
  const tx_trial *best = NULL;
  for (const tx_trial *trial = contest->trials; trial < contest->trials + contest->count; trial++)
    if (trial->verdict == TX_TRIAL_TIMED && (!best || trial->microseconds < MARGIN * best->microseconds))
      best = trial;
  return best ? (int)(best - contest->trials) : -1;
}

const tx_trial **tx_try_all_schedules(tx_context *context, const tx_tuner *tuner) {
  tournament tournament = {tuner, &EXHAUSTIVE, context, {0}};
  const tx_trial **trials = TX_NEW_ARRAY(context, const tx_trial *, tuner->plan->launches);
  for (int k = 0; k < tuner->plan->launches; k++) {
    enter_kernel(&tournament, k);
    trials[k] = tournament.contests.items[k].trials;
  }
  hold(&tournament);
  return trials;
}

// ---- Remembering winners

// Gives the winner in the cache, or -1. A kernel with one candidate needs no key.
static int recall(const tournament *tournament, const tx_kernel *kernel, tx_key *key) {
  const tx_tuner *tuner = tournament->tuner;
  int count = candidate_count(kernel, tournament->effort);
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
  const int *winner = tx_cache_get(tournament->context, tuner->compiler->cache, *key, &bytes);
  return winner && bytes == sizeof *winner && *winner >= 0 && *winner < count ? *winner : -1;
}

static void tune_the_rest(tournament *tournament, const tx_key *keys) {
  const tx_tuner *tuner = tournament->tuner;
  int count = tuner->plan->kernels.count, *schedules = tuner->schedules;
  const int *firsts = tx_first_equals(tournament->context, keys, count);
  for (int k = 0; k < count; k++)
    if (schedules[k] < 0 && firsts[k] == k)
      enter_kernel(tournament, k);
  hold(tournament);
  TX_EACH (contest, tournament->contests) {
    int winner = winner_of(contest);
    if (winner >= 0)
      tx_cache_put(tournament->context, tuner->compiler->cache, keys[contest->number], &winner,
                   sizeof winner);
    schedules[contest->number] = TX_MAX(winner, 0);
  }
  for (int k = 0; k < count; k++)
    if (schedules[k] < 0)
      schedules[k] = schedules[firsts[k]];
}

void tx_tune_schedules(tx_context *context, void *argument) {
  const tx_tuner *tuner = argument;
  tx_host *host = tuner->host;
  tournament tournament = {tuner, host->options.tune == TX_TUNE_FULL ? &FULL : &QUICK, context, {0}};
  tx_key *keys = TX_NEW_ARRAY(context, tx_key, tuner->plan->kernels.count);
  bool all_known = true;
  for (int k = 0; k < tuner->plan->kernels.count; k++) {
    tuner->schedules[k] = recall(&tournament, tuner->plan->kernels.items[k], &keys[k]);
    all_known &= tuner->schedules[k] >= 0;
  }
  if (all_known)
    return;
  double *account = tx_charge(host, &host->costs.tune_ms);
  tx_range_open(&host->profiler, "tuning");
  tune_the_rest(&tournament, keys);
  tx_range_close(&host->profiler);
  tx_pass_remarks(host, context);
  tx_charge(host, account);
}
