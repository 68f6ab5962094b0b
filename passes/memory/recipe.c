#include "passes/memory/recipe.h"
#include "passes/passes.h"
#include "passes/plan/kernel.h"
#include "passes/plan/placement.h"
#include "passes/schedule/schedule.h"
#include <limits.h>

// A longer run of values in one place is a running total, which is never worth recomputing.
enum { MOST_VERSIONS = 3 };

// One of the values that a tensor has in turn, where kernels work in place.
typedef struct tx_value_version {
  const struct tx_value_version *older;
  int number, launch; // counted from 1; and the launch that stores it
  tx_recipes recipes;
  int others_last_chance; // that of `recipes.kernel`, but for the tensor itself
} tx_value_version;

typedef struct {
  tx_plan *plan;
  tx_graph *graph;
  tx_recipe_book book;
  const tx_usage *usage;
  tx_usage *no_usage; // under which a kernel stores nothing
  int *overwritten;   // by stage id, the launch that puts another value in its place, or INT_MAX
} recipe_finder;

static void find_overwrites(recipe_finder *finder) {
  const tx_plan *plan = finder->plan;
  tx_context *context = finder->graph->context;
  tx_map contents = {0}; // by buffer
  TX_EACH (stage, finder->graph->stages) {
    finder->overwritten[(*stage)->id] = INT_MAX;
    if (!(*stage)->body && plan->buffers[(*stage)->id])
      tx_map_put(context, &contents, plan->buffers[(*stage)->id], *stage);
  }
  for (int at = 0; at < plan->kernels.count; at++)
    TX_EACH (store, plan->kernels.items[at]->stores) {
      const tx_stage *old = tx_map_get(&contents, plan->buffers[store->stage->id]);
      if (old && old != store->stage)
        finder->overwritten[old->id] = at;
      tx_map_put(context, &contents, plan->buffers[store->stage->id], store->stage);
    }
}

// `ignored` may be NULL. A scatter is never repeated, since its writes may meet in another order; nor is a
// collective.
static int find_last_chance(const recipe_finder *finder, const tx_kernel *kernel, const tx_buffer *ignored) {
  int last = tx_is_one_time(kernel) || kernel->phases ? -1 : INT_MAX;
  tx_stages stages = tx_needed_stages(finder->graph, kernel);
  TX_EACH (store, kernel->stores) {
    TX_PUSH(finder->graph->context, stages, store->stage);
    last = store->stage->base || store->stage->operand ? -1 : last;
  }
  TX_EACH (stage, stages)
    if (finder->plan->buffers[(*stage)->id] != ignored)
      last = TX_MIN(last, finder->overwritten[(*stage)->id]);
  return last;
}

static tx_recipe recipe_of(recipe_finder *finder, tx_kernel *kernel) {
  return (tx_recipe){kernel, NULL,
                     tx_arena_use_of(&finder->book.arena, kernel, tx_needed_stages(finder->graph, kernel)),
                     kernel->microseconds, find_last_chance(finder, kernel, NULL)};
}

// ---- Maps alone

static bool has_stage(tx_stages stages, const tx_stage *stage) { return tx_find_stage(stages, stage) >= 0; }

// The kernel's stages from its stores to this one, in order; none unless all are maps. A kernel sees what
// other kernels read of it as they do, rounded.
static tx_stages maps_behind(const recipe_finder *finder, const tx_kernel *kernel, tx_stage *stored) {
  tx_context *context = finder->graph->context;
  tx_stages needed = {0}, maps = {0};
  if (kernel->phases) // their operands may never reach memory
    return maps;
  TX_PUSH(context, needed, stored);
  for (int k = 0; k < needed.count; k++) {
    if (needed.items[k]->kind != TX_STAGE_MAP || needed.items[k]->owner)
      return maps;
    tx_stages inputs = tx_stage_inputs(finder->graph, needed.items[k]);
    TX_EACH (input, inputs)
      if (has_stage(kernel->stages, *input) && !has_stage(needed, *input) &&
          !tx_is_read_outside(kernel, &finder->usage[(*input)->id]))
        TX_PUSH(context, needed, *input);
  }
  TX_EACH (stage, kernel->stages)
    if (has_stage(needed, *stage))
      TX_PUSH(context, maps, *stage);
  return maps;
}

// A multi-output epilogue may do without an operand that the same maps would load on their own.
static bool has_its_operands(tx_graph *graph, const tx_kernel *part, const tx_kernel *whole) {
  tx_stages needed = tx_loaded_stages(graph, part), loaded = tx_loaded_stages(graph, whole);
  TX_EACH (stage, needed)
    if (!has_stage(loaded, *stage) && !has_stage(whole->stages, *stage))
      return false;
  return true;
}

static const tx_recipe *recipe_of_maps(recipe_finder *finder, const tx_kernel *whole, tx_stage *stored) {
  tx_stages maps = maps_behind(finder, whole, stored);
  if (maps.count == 0 || maps.count == whole->stages.count || tx_is_one_time(whole))
    return NULL;
  finder->no_usage[stored->id].is_result = true;
  tx_kernel *kernel = tx_build_kernel(finder->graph, maps, finder->no_usage, &(const char *){NULL});
  finder->no_usage[stored->id].is_result = false;
  if (!kernel || !has_its_operands(finder->graph, kernel, whole))
    return NULL;
  tx_choose_template(finder->plan, kernel);
  tx_recipe recipe = recipe_of(finder, kernel);
  return tx_duplicate(finder->graph->context, &recipe, 1, sizeof recipe);
}

// ---- Values that overwrite another

static bool has_tensor(tx_arena_tensors tensors, int wanted) {
  TX_EACH (tensor, tensors)
    if (*tensor == wanted)
      return true;
  return false;
}

static const tx_recipe *after(tx_context *context, const tx_recipe *prior, const tx_recipe *own,
                              int last_chance) {
  tx_recipe both = {own->kernel, prior, prior->use, prior->microseconds + own->microseconds, last_chance};
  TX_UNSHARE(context, both.use.reads);
  TX_UNSHARE(context, both.use.writes);
  TX_EACH (read, own->use.reads)
    if (!has_tensor(prior->use.writes, *read))
      TX_PUSH(context, both.use.reads, *read);
  TX_EACH (write, own->use.writes)
    TX_PUSH(context, both.use.writes, *write);
  return tx_duplicate(context, &both, 1, sizeof both);
}

static void add_version(recipe_finder *finder, int launch, tx_stage *stored, int tensor) {
  tx_context *context = finder->graph->context;
  const tx_recipe *original = &finder->book.originals[launch];
  const tx_value_version *older = finder->book.newest[tensor];
  if (older && (older->launch == launch || older->number == MOST_VERSIONS))
    return;
  tx_value_version version = {older,
                              older ? older->number + 1 : 1,
                              launch,
                              {original, recipe_of_maps(finder, original->kernel, stored)},
                              find_last_chance(finder, original->kernel, finder->plan->buffers[stored->id])};
  if (older) {
    version.others_last_chance = TX_MIN(version.others_last_chance, older->others_last_chance);
    version.recipes.kernel = after(context, older->recipes.kernel, original,
                                   TX_MIN(version.others_last_chance, finder->overwritten[stored->id]));
  }
  finder->book.newest[tensor] = tx_duplicate(context, &version, 1, sizeof version);
}

tx_recipe_book tx_find_recipes(tx_plan *plan) {
  tx_graph *graph = plan->graph;
  tx_context *context = graph->context;
  int count = plan->kernels.count;
  recipe_finder finder = {plan,
                          graph,
                          {{.plan = plan}, count, .originals = TX_NEW_ARRAY(context, tx_recipe, count)},
                          tx_find_uses(graph),
                          TX_NEW_ARRAY(context, tx_usage, graph->stages.count),
                          TX_NEW_ARRAY(context, int, graph->stages.count)};
  tx_recipe_book *book = &finder.book;
  find_overwrites(&finder);
  for (int at = 0; at < count; at++)
    book->originals[at] = recipe_of(&finder, plan->kernels.items[at]);
  book->newest = TX_NEW_ARRAY(context, tx_value_version *, book->arena.buffers.count);
  for (int at = 0; at < count; at++)
    TX_EACH (store, plan->kernels.items[at]->stores) {
      int tensor = tx_arena_tensor(&book->arena, store->stage);
      if (tensor >= 0)
        add_version(&finder, at, store->stage, tensor);
    }
  return *book;
}

static const tx_recipe *if_in_time(const tx_recipe *recipe, int launch) {
  return recipe && launch <= recipe->last_chance ? recipe : NULL;
}

tx_recipes tx_recipes_before(const tx_recipe_book *book, int tensor, int launch) {
  const tx_value_version *version = book->newest[tensor];
  while (version && version->launch >= launch)
    version = version->older;
  tx_recipes all = version ? version->recipes : (tx_recipes){0};
  return (tx_recipes){if_in_time(all.kernel, launch), if_in_time(all.maps, launch)};
}

void tx_add_recipe(tx_plan *plan, const tx_recipe *recipe) {
  if (recipe->prior)
    tx_add_recipe(plan, recipe->prior);
  if (recipe->kernel->schedules.count == 0) {
    tx_plan alone = *plan;
    alone.kernels.items = (tx_kernel *[]){recipe->kernel};
    alone.kernels.count = 1;
    tx_share_divisors(&alone);
    tx_schedule_kernels(&alone);
  }
  tx_kernel *repeat = tx_duplicate(plan->graph->context, recipe->kernel, 1, sizeof *repeat);
  repeat->recomputes = true;
  repeat->reason = "it recomputes what there was no room to keep";
  TX_PUSH(plan->graph->context, plan->kernels, repeat);
}
