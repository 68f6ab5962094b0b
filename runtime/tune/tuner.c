// Each kernel's candidates hold a contest. All are compiled at once, a module each, so that one may fail
// alone. A candidate qualifies by agreeing with the first that ran; then they race in rounds, and the clearly
// slower drop out. Nothing that goes wrong here fails the program, unless it ruins the GPU's context.
#include "runtime/tune/tuner.h"
#include "base/diagnostic.h"
#include "base/work.h"
#include "runtime/program/host.h"
#include "runtime/tune/buffers.h"
#include "runtime/tune/stopwatch.h"
#include <math.h>
#include <string.h>

// Times are in milliseconds. A budget is looked at between launches, which cannot be cut short.
typedef struct {
  bool every_schedule;
  double compiling, racing;     // all kernels together
  double qualifying, each_race; // one kernel
  double hopeless;              // how many times slower than the best a candidate must be to drop out
} effort;

static const effort QUICK = {false, 10e3, 5e3, 400, 120, 1.06};
static const effort FULL = {true, 120e3, 120e3, 5e3, 1500, 1.1};
static const effort SURVEY = {true, INFINITY, INFINITY, INFINITY, 1500, INFINITY};

enum { ROUNDS_BEFORE_DROPPING = 6 };

// The ranking is good and measurements are noisy, so a later schedule must win by this much.
static const double MARGIN = 0.996;

typedef struct {
  const tx_tuner *tuner;
  const effort *effort;
  const tx_kernel *kernel;
  int count;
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
  tx_context *results;
  const contest *contest;
  tx_stopwatch watch;
  tx_tuning_buffers *buffers;
  tx_launcher *launchers;
  tx_subject *subjects;
  int current;
} race;

static const effort *effort_of(const tx_tuner *tuner) {
  return tuner->options->tune == TX_TUNE_FULL ? &FULL : &QUICK;
}

static int candidate_count(const tx_kernel *kernel, const effort *effort) {
  int all = kernel->schedules.count;
  return effort->every_schedule ? all : TX_MIN(all, TX_QUICK_SCHEDULES);
}

// ---- One race

static void judge(const race *race, int candidate, tx_verdict verdict, const char *problem) {
  tx_trial *trial = &race->contest->trials[candidate];
  trial->verdict = verdict;
  trial->problem = problem ? tx_format(race->results, "%s", problem) : NULL;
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
  double deadline = tx_now() + contest->effort->qualifying;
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
    subjects[k].retired |= subjects[k].samples[0] > best * race->contest->effort->hopeless;
    left += !subjects[k].retired;
  }
  return left;
}

static void run_race(tx_context *context, void *argument) {
  race *race = argument;
  const contest *contest = race->contest;
  const tx_tuner *tuner = contest->tuner;
  race->watch = (tx_stopwatch){.context = context, .gpu = tuner->gpu, .compiler = tuner->compiler};
  race->buffers = tx_tuning_buffers_new(context, tuner->gpu, tuner->plan, contest->kernel, contest->codes,
                                        contest->count);
  race->launchers = TX_NEW_ARRAY(context, tx_launcher, contest->count);
  race->subjects = TX_NEW_ARRAY(context, tx_subject, contest->count);
  tx_stopwatch_prepare(&race->watch, contest->kernel->bytes);
  int left = qualify_all(race), fewest = contest->effort == &SURVEY ? 1 : 2;
  double deadline = tx_now() + contest->effort->each_race;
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
  contest contest = {.tuner = tournament->tuner,
                     .effort = tournament->effort,
                     .kernel = kernel,
                     .count = count,
                     .codes = TX_NEW_ARRAY(context, const tx_code *, count),
                     .entries = TX_NEW_ARRAY(context, const char *, count),
                     .units = TX_NEW_ARRAY(context, const tx_unit *, count),
                     .trials = TX_NEW_ARRAY(context, tx_trial, count)};
  for (int k = 0; k < count; k++) {
    const tx_schedule *schedule = &kernel->schedules.items[k];
    contest.codes[k] = tx_emit_kernel(plan, kernel, schedule);
    contest.trials[k] = (tx_trial){number, k, schedule->text, TX_TRIAL_SKIPPED, "time ran out", 0};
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
                   tx_now() + tournament->effort->compiling, tournament->tuner->options);
}

static void call_off(tx_context *context, const contest *contest) {
  const char *problem = tx_reason(context);
  // An error that stays is the end of CUDA in this process.
  if (contest->tuner->gpu->driver.cuStreamSynchronize(contest->tuner->gpu->stream) != CUDA_SUCCESS)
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
    tx_report_progress(tournament->tuner->options, "tuning", k, total);
    race race = {.results = tournament->context, .contest = &tournament->contests.items[k]};
    if (!tx_try_scoped(tournament->context, run_race, &race))
      call_off(tournament->context, race.contest);
  }
  tx_report_progress(tournament->tuner->options, "tuning", total, total);
}

// -1 if none was timed.
static int winner_of(const contest *contest) {
  const tx_trial *best = NULL;
  for (const tx_trial *trial = contest->trials; trial < contest->trials + contest->count; trial++)
    if (trial->verdict == TX_TRIAL_TIMED && (!best || trial->microseconds < MARGIN * best->microseconds))
      best = trial;
  return best ? best->schedule : -1;
}

const tx_trial *tx_try_all_schedules(tx_context *context, const tx_tuner *tuner, int *count) {
  tournament tournament = {tuner, &SURVEY, context, {0}};
  for (int k = 0; k < tuner->plan->launches; k++)
    enter_kernel(&tournament, k);
  hold(&tournament);
  TX_VECTOR(tx_trial) trials = {0};
  TX_EACH (contest, tournament.contests)
    for (int k = 0; k < contest->count; k++)
      TX_PUSH(context, trials, contest->trials[k]);
  *count = trials.count;
  return trials.items;
}

// ---- Remembering winners

// The text under the first schedule stands for the kernel, so that a hit emits no other candidate.
static tx_key key_of(const tx_tuner *tuner, const tx_kernel *kernel) {
  const tx_schedule *schedules = kernel->schedules.items;
  tx_key key = tx_code_key(tx_emit_kernel(tuner->plan, kernel, schedules));
  const tx_gpu_facts *facts = &tuner->gpu->facts;
  const double numbers[] = {kernel->bytes, kernel->flops, facts->target.multiprocessors,
                            tuner->options->tune};
  for (int k = 0; k < candidate_count(kernel, effort_of(tuner)); k++)
    tx_key_add_text(&key, schedules[k].text);
  tx_key_add(&key, numbers, sizeof numbers);
  tx_key_add_text(&key, facts->name);
  tx_key_add(&key, &tuner->compiler->key, sizeof(tx_key));
  return key;
}

static int recall(tx_context *context, const tx_tuner *tuner, const tx_kernel *kernel) {
  int count = candidate_count(kernel, effort_of(tuner));
  if (count == 1)
    return 0;
  size_t bytes;
  const int *winner = tx_cache_get(context, tuner->compiler->cache, key_of(tuner, kernel), &bytes);
  return winner && bytes == sizeof *winner && *winner >= 0 && *winner < count ? *winner : -1;
}

bool tx_recall_schedules(tx_context *context, const tx_tuner *tuner, int *schedules) {
  bool all = true;
  for (int k = 0; k < tuner->plan->kernels.count; k++) {
    schedules[k] = recall(context, tuner, tuner->plan->kernels.items[k]);
    all &= schedules[k] >= 0;
  }
  return all;
}

void tx_tune_schedules(tx_context *context, const tx_tuner *tuner, int *schedules) {
  int count = tuner->plan->kernels.count;
  tx_key *keys = TX_NEW_ARRAY(context, tx_key, count);
  for (int k = 0; k < count; k++)
    if (schedules[k] < 0)
      keys[k] = key_of(tuner, tuner->plan->kernels.items[k]);
  const int *firsts = tx_first_equals(context, keys, count);
  tournament tournament = {tuner, effort_of(tuner), context, {0}};
  for (int k = 0; k < count; k++)
    if (schedules[k] < 0 && firsts[k] == k)
      enter_kernel(&tournament, k);
  hold(&tournament);
  TX_EACH (contest, tournament.contests) {
    int number = contest->trials->kernel, winner = winner_of(contest);
    if (winner >= 0)
      tx_cache_put(context, tuner->compiler->cache, keys[number], &winner, sizeof winner);
    schedules[number] = TX_MAX(winner, 0);
  }
  for (int k = 0; k < count; k++)
    if (schedules[k] < 0)
      schedules[k] = schedules[firsts[k]];
}
