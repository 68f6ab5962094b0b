// Each kernel's candidates race. All are compiled at once, a module each, so that one may fail
// alone. A candidate qualifies by agreeing with the first that ran; then they are timed in rounds, and the
// clearly slower drop out. Nothing that goes wrong here fails the program, unless it ruins the GPU's context.
#include "runtime/tune/tuner.h"
#include "base/diagnostic.h"
#include "passes/cost.h"
#include "runtime/cache/keys.h"
#include "runtime/tune/budget.h"
#include "runtime/tune/buffers.h"
#include "runtime/tune/rehearsal.h"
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

// One kernel under one schedule, in a module of its own.
typedef struct {
  const tx_code *code;
  const char *entry;
  const tx_unit *unit;
  tx_launcher launcher;
} race_entry;

typedef struct {
  struct tuning_session *session;
  const tx_kernel *kernel;
  int number, count;                // the kernel's in the plan, and how many candidates it has
  int rehearsed;                    // how many kernels lead up to it
  race_entry *entries, *candidates; // those kernels, and after them these
  tx_trial *trials;                 // by candidate, like the next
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
  tx_integer_source integers;
  TX_VECTOR(kernel_race) races;
  tx_kernel_numbers unraced; // those that are only compiled, while there are threads to spare
  double racing;             // the time that they have taken
} tuning_session;

// ---- One race

static void judge(const kernel_race *race, int candidate, tx_trial_verdict verdict, const char *problem) {
  tx_trial *trial = &race->trials[candidate];
  trial->verdict = verdict;
  trial->problem = problem ? tx_format(race->session->context, "%s", problem) : NULL;
  race->subjects[candidate].retired = verdict != TX_TRIAL_TIMED;
}

static tx_launcher *load_entry(const kernel_race *race, race_entry *entry) {
  tx_context *context = race->watch.context;
  tx_gpu *gpu = race->watch.gpu;
  CUmodule module = tx_gpu_load_module(context, gpu, tx_unit_image(context, entry->unit));
  entry->launcher = tx_launcher_load(context, gpu, module, entry->entry, entry->code);
  tx_launcher_pack(context, gpu, &entry->launcher, tx_tuning_buffers_places(race->buffers));
  return &entry->launcher;
}

static void qualify(void *argument) {
  kernel_race *race = argument;
  int k = race->current;
  race->subjects[k] = (tx_subject){load_entry(race, &race->candidates[k]), .bytes = race->kernel->bytes,
                                   .rewind = tx_tuning_buffers_rewind, .argument = race->buffers};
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

// The next choice of integers is taken if these fail a range check, after which results mean nothing. Gives
// how many candidates qualified.
static int rehearse_and_qualify(kernel_race *race, tx_integer_choice choice) {
  const tx_gpu *gpu = race->watch.gpu;
  bool matters = tx_tuning_buffers_fill(race->buffers, &race->session->integers, choice);
  for (race_entry *entry = race->entries; entry < race->candidates; entry++)
    tx_launch_kernel(race->watch.context, gpu, load_entry(race, entry), gpu->stream, false);
  tx_tuning_buffers_keep(race->buffers);
  int qualified = qualify_all(race);
  return matters && choice != TX_ZERO_INTEGERS && tx_tuning_buffers_faulted(race->buffers)
             ? rehearse_and_qualify(race, choice + 1)
             : qualified;
}

static tx_tuning_buffers *make_buffers(tx_context *context, const kernel_race *race) {
  const tx_tuner *tuner = race->session->tuner;
  int count = race->rehearsed + race->count;
  const tx_code **codes = TX_NEW_ARRAY(context, const tx_code *, count);
  for (int k = 0; k < count; k++)
    codes[k] = race->entries[k].code;
  return tx_tuning_buffers_new(context, tuner->gpu, tuner->plan, race->kernel, codes, race->rehearsed, count);
}

static void run_race(tx_context *context, void *argument) {
  kernel_race *race = argument;
  const tx_tuner *tuner = race->session->tuner;
  race->watch = (tx_stopwatch){.context = context, .gpu = tuner->gpu, .compiler = tuner->compiler};
  race->buffers = make_buffers(context, race);
  tx_stopwatch_prepare(&race->watch, race->kernel->bytes);
  const tuning_effort *effort = race->session->effort;
  int left = rehearse_and_qualify(race, TX_BOUND_INTEGERS), fewest = effort == &EXHAUSTIVE ? 1 : 2;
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

static tuning_session new_session(tx_context *context, const tx_tuner *tuner, const tuning_effort *effort) {
  tuning_session session = {tuner, effort, context, .integers = tuner->integers};
  session.integers.context = context;
  return session;
}

// Made-up data would not meet its conditions.
static const tx_kernel *unconditional(const tuning_session *session, int number) {
  tx_kernel *kernel =
      tx_duplicate(session->context, session->tuner->plan->kernels.items[number], 1, sizeof *kernel);
  kernel->conditions.count = 0;
  return kernel;
}

static void enter_kernel(tuning_session *session, int number, int count) {
  tx_context *context = session->context;
  const tx_plan *plan = session->tuner->plan;
  tx_kernel_numbers rehearsal = tx_find_rehearsal(context, plan, number);
  kernel_race race = {session,
                      unconditional(session, number),
                      number,
                      count,
                      rehearsal.count,
                      .entries = TX_NEW_ARRAY(context, race_entry, rehearsal.count + count),
                      .trials = TX_NEW_ARRAY(context, tx_trial, count),
                      .subjects = TX_NEW_ARRAY(context, tx_subject, count)};
  race.candidates = race.entries + rehearsal.count;
  for (int k = 0; k < rehearsal.count; k++) {
    const tx_kernel *earlier = unconditional(session, rehearsal.items[k]);
    race.entries[k].code = tx_emit_kernel(plan, earlier, earlier->schedules.items);
  }
  for (int k = 0; k < count; k++) {
    race.candidates[k].code = tx_emit_kernel(plan, race.kernel, &race.kernel->schedules.items[k]);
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

static bool are_compiled(const race_entry *entries, int count) {
  for (int k = 0; k < count; k++)
    if (!entries[k].unit->is_done)
      return false;
  return true;
}

// Unless time has run out for it.
static void hold_race(tuning_session *session, kernel_race *race) {
  double start = tx_now();
  if (!race->is_over && are_compiled(race->entries, race->rehearsed + 1) &&
      session->racing < session->effort->racing && !tx_try_scoped(session->context, run_race, race))
    call_off(session->context, race);
  race->is_over = true;
  session->racing += tx_now() - start;
}

static void hold_early_races(void *argument) {
  tuning_session *session = argument;
  TX_EACH (race, session->races)
    if (tx_is_at_least(session->tuner->plan->graph, race->kernel->microseconds, LONG_MICROSECONDS) &&
        are_compiled(race->entries, race->rehearsed + race->count))
      hold_race(session, race);
}

typedef struct {
  tx_unit *items; // with room for all
  int count;
  tx_map by_source;
} unit_list;

// A kernel that is rehearsed may race too, or be rehearsed for several races.
static void give_unit(tx_context *context, unit_list *units, race_entry *entry) {
  const char *source = tx_emit_module(context, &entry->code, 1, &entry->entry);
  entry->unit = tx_map_get_text(&units->by_source, source);
  if (entry->unit)
    return;
  units->items[units->count].source = source;
  entry->unit = &units->items[units->count++];
  tx_map_put_text(context, &units->by_source, source, entry->unit);
}

// Race by race, so that the first are held while the later are compiled.
static void compile_candidates(tuning_session *session) {
  tx_context *context = session->context;
  const tx_plan *plan = session->tuner->plan;
  int most = session->unraced.count;
  TX_EACH (race, session->races)
    most += race->rehearsed + race->count;
  unit_list units = {.items = TX_NEW_ARRAY(context, tx_unit, most)};
  TX_EACH (number, session->unraced) {
    const tx_kernel *kernel = plan->kernels.items[*number];
    give_unit(context, &units, &(race_entry){.code = tx_emit_kernel(plan, kernel, kernel->schedules.items)});
  }
  TX_EACH (race, session->races)
    for (int k = 0; k < race->rehearsed + race->count; k++)
      give_unit(context, &units, &race->entries[k]);
  tx_compile_units_while(context, session->tuner->compiler, units.items, units.count,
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
  tuning_session session = new_session(context, tuner, &EXHAUSTIVE);
  const tx_trial **trials = TX_NEW_ARRAY(context, const tx_trial *, tuner->plan->launches);
  for (int k = 0; k < tuner->plan->launches; k++) {
    static const tx_trial collective = {TX_TRIAL_SKIPPED, "it is NCCL's", 0};
    const tx_kernel *kernel = tuner->plan->kernels.items[k];
    if (!tx_is_collective(kernel))
      enter_kernel(&session, k, kernel->schedules.count);
    trials[k] = tx_is_collective(kernel) ? &collective : session.races.items[session.races.count - 1].trials;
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
  tuning_session session =
      new_session(context, tuner, tuner->host->options.tune == TX_TUNE_FULL ? &FULL : &QUICK);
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
      TX_PUSH(context, session.unraced, k);
  }
  if (unknown.count > 0)
    tune_the_rest(&session, unknown, keys);
  for (int k = 0; k < plan->launches; k++)
    tuner->schedules[k] = tuner->schedules[firsts[k]];
}
