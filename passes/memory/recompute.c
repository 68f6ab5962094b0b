// Makes room in the scratch by launching kernels again. At the launch where most is live, the tensor that
// frees most for the least time is dropped, and computed anew just before its next use; and so on until the
// plan fits. So element-wise values go first and then products, and if that is not enough, whole runs of
// layers are recomputed from the checkpoints that are left.
//
// A tensor must come out with the same bits. Maps do in any kernel, so they are recomputed alone. A reduction
// depends on its schedule, so its whole kernel is repeated.
#include "passes/memory/arena.h"
#include "passes/memory/fit.h"
#include "passes/memory/recipe.h"
#include <string.h>

enum {
  LONGEST_CHAIN = 12,      // of launches that bring back one tensor
  MOST_GROWTH = 4,         // of the number of launches
  KEPT_SHARE = 8,          // an operand that is this much smaller than the tensor is kept and not recomputed
  NEGLIGIBLE_SHARE = 4096, // of the peak
  MARGIN_SHARE = 128,      // of the room, which is left for the kernels' own workspace, and again for gaps
  PACKING_ATTEMPTS = 4,
  DESCENT_SHARE = 4, // of the peak, in each step towards the lowest
};

typedef struct {
  const tx_recipe *recipe;
  int before; // the launch of the original plan that it is, or that it was added before
  bool is_added;
} launch;

typedef TX_VECTOR(launch) launch_list;

// As seen from the peak.
typedef struct {
  int previous, next; // the launches that use it: the last up to the peak and the first after it, or -1
  bool is_live;       // the next use is a read
  int chain;          // the last that has provided for it
} tensor_state;

typedef struct {
  tx_context *context;
  tx_recipe_book book;
  launch_list launches;
  tensor_state *tensors;
  double *pressure; // the live bytes, by launch
  int *crowded;     // how many launches before each have more than the aim
  int peak, chains;
} recomputer;

static double bytes_of(const recomputer *recomputer, int tensor) {
  return (double)tx_aligned_bytes(recomputer->book.arena.buffers.items[tensor]->bytes);
}

// ---- What is live

static double set_live(const recomputer *recomputer, tx_arena_tensors tensors, bool is_live) {
  double change = 0;
  TX_EACH (tensor, tensors) {
    change += (is_live - recomputer->tensors[*tensor].is_live) * bytes_of(recomputer, *tensor);
    recomputer->tensors[*tensor].is_live = is_live;
  }
  return change;
}

static void forget_tensors(const recomputer *recomputer) {
  for (int k = 0; k < recomputer->book.arena.buffers.count; k++)
    recomputer->tensors[k] = (tensor_state){.previous = -1, .next = -1};
}

// Finds the peak, and returns its bytes.
static double measure(recomputer *recomputer) {
  forget_tensors(recomputer);
  double live = 0, most = -1;
  for (int at = recomputer->launches.count - 1; at >= 0; at--) {
    tx_arena_use use = recomputer->launches.items[at].recipe->use;
    live += set_live(recomputer, use.writes, true);
    live += set_live(recomputer, use.reads, true);
    recomputer->pressure[at] = live;
    if (live > most) {
      most = live;
      recomputer->peak = at;
    }
    live += set_live(recomputer, use.writes, false);
    live += set_live(recomputer, use.reads, true);
  }
  return most;
}

static void note_use(const recomputer *recomputer, tx_arena_tensors tensors, int at, bool reads) {
  TX_EACH (tensor, tensors) {
    tensor_state *state = &recomputer->tensors[*tensor];
    if (at <= recomputer->peak)
      state->previous = at;
    else if (state->next < 0)
      *state = (tensor_state){state->previous, at, .is_live = reads};
  }
}

static void look_from_peak(const recomputer *recomputer, double aim) {
  forget_tensors(recomputer);
  for (int at = 0; at < recomputer->launches.count; at++) {
    note_use(recomputer, recomputer->launches.items[at].recipe->use.reads, at, true);
    note_use(recomputer, recomputer->launches.items[at].recipe->use.writes, at, false);
    recomputer->crowded[at + 1] = recomputer->crowded[at] + (recomputer->pressure[at] > aim);
  }
}

// ---- Choosing what to drop

// Launches that bring back a tensor, with those of its operands that are gone.
typedef struct {
  int at;              // the launch that it goes before
  double largest_kept; // in bytes; operands beyond that are recomputed if they can be
  const tx_recipe *recipes[LONGEST_CHAIN];
  int count, pending;
  double time, freed; // the bytes at the peak
} chain;

static tx_recipes recipes_at(const recomputer *recomputer, int tensor, int at) {
  return tx_recipes_before(&recomputer->book, tensor, recomputer->launches.items[at].before);
}

static void add_to_chain(recomputer *recomputer, chain *chain, const tx_recipe *recipe);

static void provide_operand(recomputer *recomputer, chain *chain, int tensor) {
  tensor_state *state = &recomputer->tensors[tensor];
  if (state->chain == recomputer->chains || state->is_live || state->previous == recomputer->peak ||
      (state->next >= 0 && state->next < chain->at))
    return;
  tx_recipes ways = recipes_at(recomputer, tensor, chain->at);
  const tx_recipe *recipe = ways.maps ? ways.maps : ways.kernel;
  if (recipe && bytes_of(recomputer, tensor) > chain->largest_kept &&
      chain->count + chain->pending < LONGEST_CHAIN)
    add_to_chain(recomputer, chain, recipe);
  else
    chain->freed -= bytes_of(recomputer, tensor);
  state->chain = recomputer->chains;
}

static void add_to_chain(recomputer *recomputer, chain *chain, const tx_recipe *recipe) {
  chain->pending++;
  TX_EACH (read, recipe->use.reads)
    provide_operand(recomputer, chain, *read);
  chain->pending--;
  TX_EACH (write, recipe->use.writes) {
    tensor_state *state = &recomputer->tensors[*write];
    if (state->is_live && state->next >= chain->at && state->previous < recomputer->peak &&
        state->chain != recomputer->chains)
      chain->freed += bytes_of(recomputer, *write);
    state->chain = recomputer->chains;
  }
  chain->recipes[chain->count++] = recipe;
  chain->time += recipe->microseconds;
}

// A tensor is worth more the longer it is gone while memory is short. The chain is empty if none helps.
static chain best_chain(recomputer *recomputer, double aim) {
  double peak = recomputer->pressure[recomputer->peak], most = 0;
  chain best = {0};
  for (int tensor = 0; tensor < recomputer->book.arena.buffers.count; tensor++) {
    tensor_state state = recomputer->tensors[tensor];
    double bytes = bytes_of(recomputer, tensor);
    if (!state.is_live || state.previous == recomputer->peak || bytes < peak / NEGLIGIBLE_SHARE)
      continue;
    int launches = recomputer->crowded[state.next] - recomputer->crowded[state.previous + 1];
    tx_recipes ways = recipes_at(recomputer, tensor, state.next);
    for (int way = 0; way < 4; way++) {
      const tx_recipe *recipe = way & 1 ? ways.kernel : ways.maps;
      if (!recipe)
        continue;
      chain trial = {state.next, .largest_kept = way & 2 ? bytes / KEPT_SHARE : INFINITY};
      recomputer->chains++;
      add_to_chain(recomputer, &trial, recipe);
      double worth = TX_MIN(trial.freed, peak - aim) * launches / trial.time;
      if (worth > most) {
        most = worth;
        best = trial;
      }
    }
  }
  return best;
}

// ---- Changing the launches

static void insert_launch(launch_list *launches, int at, launch added) {
  memmove(launches->items + at + 1, launches->items + at, (size_t)(launches->count++ - at) * sizeof added);
  launches->items[at] = added;
}

static void remove_launch(launch_list *launches, int at) {
  memmove(launches->items + at, launches->items + at + 1, (size_t)(--launches->count - at) * sizeof(launch));
}

static void copy_launches(launch_list *to, const launch_list *from) {
  memcpy(to->items, from->items, (size_t)from->count * sizeof(launch));
  to->count = from->count;
}

// Goes as far towards the aim as it can, and returns the peak that is left.
static double lower_peak(recomputer *recomputer, double aim) {
  launch_list *launches = &recomputer->launches;
  launch_list best = {TX_NEW_ARRAY(recomputer->context, launch, launches->capacity), 0, launches->capacity};
  double lowest = INFINITY;
  for (;;) {
    double peak = measure(recomputer);
    if (peak < lowest) {
      lowest = peak;
      copy_launches(&best, launches);
    }
    look_from_peak(recomputer, aim);
    chain chain = best_chain(recomputer, aim);
    if (chain.count == 0 || launches->count + chain.count > launches->capacity)
      break;
    int before = launches->items[chain.at].before;
    for (int k = 0; k < chain.count; k++)
      insert_launch(launches, chain.at + k, (launch){chain.recipes[k], before, true});
  }
  copy_launches(launches, &best);
  return lowest;
}

// Tries to do without each added launch that takes this time. Returns the next shorter time, or 0.
static double remove_of_time(recomputer *recomputer, double aim, double wanted) {
  launch_list *launches = &recomputer->launches;
  double next = 0;
  for (int at = launches->count - 1; at >= 0; at--) {
    launch tried = launches->items[at];
    double time = tried.is_added ? tried.recipe->microseconds : 0;
    next = time < wanted ? TX_MAX(next, time) : next;
    if (time != wanted)
      continue;
    remove_launch(launches, at);
    if (measure(recomputer) > aim)
      insert_launch(launches, at, tried);
  }
  return next;
}

// Later choices may have made room for what an earlier one dropped. The slowest launches are tried first.
static void remove_needless(recomputer *recomputer, double aim) {
  double time = INFINITY;
  while (time > 0)
    time = remove_of_time(recomputer, aim, time);
}

static size_t pack(const recomputer *recomputer) {
  int count = recomputer->launches.count;
  tx_arena_use *uses = TX_NEW_ARRAY(recomputer->context, tx_arena_use, count);
  for (int at = 0; at < count; at++)
    uses[at] = recomputer->launches.items[at].recipe->use;
  return tx_arena_pack(recomputer->context, &recomputer->book.arena, uses, count);
}

static void start_over(recomputer *recomputer) {
  recomputer->launches.count = recomputer->book.count;
  for (int at = 0; at < recomputer->book.count; at++)
    recomputer->launches.items[at] = (launch){&recomputer->book.originals[at], at, false};
}

// The arena has gaps, so it may need a lower peak than its size.
static bool try_to_fit(recomputer *recomputer, double room) {
  double margin = room / MARGIN_SHARE, aim = room - 2 * margin;
  for (int attempt = 0; attempt < PACKING_ATTEMPTS && lower_peak(recomputer, aim) <= aim; attempt++) {
    remove_needless(recomputer, aim);
    double excess = (double)pack(recomputer) - (room - margin);
    if (excess <= 0)
      return true;
    aim = measure(recomputer) - excess - margin;
  }
  return false;
}

// This does not depend on the room, so a plan fits in as much as it was said to need.
static void shrink_all_it_can(recomputer *recomputer, size_t original_bytes) {
  start_over(recomputer);
  for (double aim = INFINITY, peak = measure(recomputer); peak <= aim && peak > 0;) {
    aim = peak - peak / DESCENT_SHARE;
    peak = lower_peak(recomputer, aim);
    remove_needless(recomputer, TX_MAX(aim, peak));
  }
  if (pack(recomputer) >= original_bytes)
    start_over(recomputer);
}

void tx_recompute(tx_plan *plan, double room) {
  tx_context *context = plan->graph->context;
  int most = MOST_GROWTH * plan->kernels.count + LONGEST_CHAIN;
  recomputer recomputer = {context,
                           tx_find_recipes(plan),
                           {TX_NEW_ARRAY(context, launch, most), 0, most},
                           .pressure = TX_NEW_ARRAY(context, double, most),
                           .crowded = TX_NEW_ARRAY(context, int, most + 1)};
  recomputer.tensors = TX_NEW_ARRAY(context, tensor_state, recomputer.book.arena.buffers.count);
  start_over(&recomputer);
  if (!try_to_fit(&recomputer, room))
    shrink_all_it_can(&recomputer, plan->scratch_bytes);
  plan->scratch_bytes = pack(&recomputer);
  plan->kernels.count = 0;
  TX_EACH (launch, recomputer.launches)
    if (launch->is_added)
      tx_add_recipe(plan, launch->recipe);
    else
      TX_PUSH(context, plan->kernels, launch->recipe->kernel);
}
