// Merges stages into kernels, greedily: first producers with their consumers, then siblings that read the
// same tensor. A merge is made if the kernels stay acyclic, its stages line up, and the model says that it
// saves time.
#include "base/map.h"
#include "base/work.h"
#include "ir/analysis/logic.h"
#include "passes/batch/repeated.h"
#include "passes/cost.h"
#include "passes/graph/arguments.h"
#include "passes/passes.h"
#include "passes/plan/collectives.h"
#include "passes/plan/demand.h"
#include "passes/plan/kernel.h"
#include "passes/schedule/schedule.h"
#include <limits.h>
#include <stdlib.h>

// Keeping a kernel apart costs a launch, so its work beyond its own launch must be worth as much.
enum { LAUNCHES_WORTH_SKIPPING = 2 };

// These keep a kernel quick to compile, and the search linear.
enum { MOST_STAGES = 48, MOST_READS = 256, MOST_SIBLINGS = 8 };

typedef struct {
  tx_stages stages;
  const char *name;
  double time;
  int reads;           // of tensors, counted stage by stage
  int arguments;       // likewise, with one to store each
  const char *refusal; // of the last merge with a producer
  tx_map mismatches;   // by group, why a trial with it came to nothing
  int horizon;         // the highest id among its stages and those of all the groups that it needs
  tx_expr demand;      // that all its stages have
  int decides;         // the first stage that is worth skipping by what it computes, or INT_MAX
  int chunk;           // that any of its stages belong to
  const tx_loop *loop; // that it runs itself
  int visit;
} group;

typedef struct {
  tx_plan *plan;
  tx_graph *graph;
  const tx_usage *usage;
  const tx_expr *demands;     // by stage id
  const bool *repeated;       // likewise
  const int *waves;           // likewise
  tx_stages *inputs;          // likewise
  group **groups;             // likewise; NULL where nothing is computed
  TX_VECTOR(group *) pending; // of the search at hand
  int visits;
} fuser;

typedef struct {
  const fuser *fuser;
  group *group;
  const char *refusal;
} trial;

static void run_trial(tx_context *scratch, void *argument) {
  trial *trial = argument;
  tx_plan plan = *trial->fuser->plan;
  plan.graph = tx_graph_layer(scratch, plan.graph);
  tx_kernel *kernel = tx_build_kernel(plan.graph, trial->group->stages, trial->fuser->usage, &trial->refusal);
  if (!kernel)
    return;
  kernel->loop = trial->group->loop;
  trial->group->name = kernel->name;
  trial->group->time = tx_choose_template(&plan, kernel);
}

// Sets the name and time that the group has as a kernel, or returns why it cannot be one. Most trials come to
// nothing, so their memory is given back at once.
static const char *appraise(const fuser *fuser, group *group) {
  trial trial = {fuser, group, NULL};
  tx_scoped(fuser->graph->context, run_trial, &trial);
  return trial.refusal;
}

// Whether `to` needs `from` by way of a third group. Breadth first, since a detour is mostly short.
static bool has_detour(fuser *fuser, group *from, const group *to) {
  fuser->pending.count = 0;
  TX_PUSH(fuser->graph->context, fuser->pending, from);
  from->visit = ++fuser->visits;
  for (int at = 0; at < fuser->pending.count; at++) {
    const group *current = fuser->pending.items[at];
    TX_EACH (stage, current->stages)
      TX_EACH (use, fuser->usage[(*stage)->id].uses) {
        group *next = fuser->groups[use->reader->id];
        if (next == to && current != from)
          return true;
        if (next && next != to && next->horizon <= to->horizon && next->visit != fuser->visits) {
          next->visit = fuser->visits;
          TX_PUSH(fuser->graph->context, fuser->pending, next);
        }
      }
  }
  return false;
}

static void spread_horizon(fuser *fuser, group *from) {
  fuser->pending.count = 0;
  TX_PUSH(fuser->graph->context, fuser->pending, from);
  while (fuser->pending.count > 0) {
    const group *current = fuser->pending.items[--fuser->pending.count];
    TX_EACH (stage, current->stages)
      TX_EACH (use, fuser->usage[(*stage)->id].uses) {
        group *next = fuser->groups[use->reader->id];
        if (next && next->horizon < from->horizon) {
          next->horizon = from->horizon;
          TX_PUSH(fuser->graph->context, fuser->pending, next);
        }
      }
  }
}

static int by_id(const void *a, const void *b) {
  return (*(tx_stage *const *)a)->id - (*(tx_stage *const *)b)->id;
}

static group *unite(tx_graph *graph, const group *later, const group *earlier) {
  tx_context *context = graph->context;
  group *united = TX_NEW(context, group);
  *united = (group){.stages = later->stages,
                    .reads = later->reads + earlier->reads,
                    .arguments = later->arguments + earlier->arguments,
                    .horizon = TX_MAX(later->horizon, earlier->horizon),
                    .demand = tx_common_conjuncts(graph, later->demand, earlier->demand),
                    .decides = TX_MIN(later->decides, earlier->decides),
                    .chunk = TX_MAX(later->chunk, earlier->chunk)};
  TX_UNSHARE(context, united->stages);
  TX_EACH (stage, earlier->stages)
    TX_PUSH(context, united->stages, *stage);
  qsort(united->stages.items, (size_t)united->stages.count, sizeof *united->stages.items, by_id);
  return united;
}

// Sets `merged`, or returns why the two are better apart. A pair comes up once for each tensor that they
// share, and a group's stages never change, so a refusal is kept.
static const char *try_together(const fuser *fuser, group *later, const group *earlier, group **merged) {
  const char *refusal = tx_map_get(&later->mismatches, earlier);
  if (refusal)
    return refusal;
  *merged = unite(fuser->graph, later, earlier);
  refusal = appraise(fuser, *merged);
  if (!refusal && (*merged)->time >= later->time + earlier->time)
    refusal = "together they would be slower";
  if (refusal)
    tx_map_put(fuser->graph->context, &later->mismatches, earlier, refusal);
  return refusal;
}

static bool is_worth_skipping(const fuser *fuser, const group *group) {
  return !tx_equals(group->demand, 1) && group->time > LAUNCHES_WORTH_SKIPPING * tx_launch_time(fuser->graph);
}

// Together, `own` would be needed more often, or its condition would come too late.
static bool spoils_skipping(const fuser *fuser, const group *own, const group *other) {
  return other->horizon >= own->decides ||
         (is_worth_skipping(fuser, own) &&
          tx_common_conjuncts(fuser->graph, own->demand, other->demand) != own->demand);
}

// Returns why not, or NULL once it is done. The cheapest tests come first.
static const char *merge(fuser *fuser, group *later, group *earlier) {
  static const char between[] = "another kernel has to run between them";
  tx_stages stages = later->stages;
  if (stages.items[0]->operand || earlier->stages.items[0]->operand)
    return "that passes between the ranks";
  if (fuser->waves[stages.items[0]->id] != fuser->waves[earlier->stages.items[0]->id])
    return "one of them can wait for the other ranks";
  if (stages.items[0]->prepacked != earlier->stages.items[0]->prepacked)
    return "that is computed only once";
  if (stages.items[0]->block != earlier->stages.items[0]->block)
    return "a loop begins or ends between them";
  if (stages.items[0]->runs_alone || earlier->stages.items[0]->runs_alone)
    return "a gather is to come before its tensor is overwritten";
  if (later->chunk && earlier->chunk && later->chunk != earlier->chunk)
    return "that is another chunk";
  if (stages.count + earlier->stages.count > MOST_STAGES || later->reads + earlier->reads > MOST_READS ||
      later->arguments + earlier->arguments > TX_MOST_KERNEL_ARGUMENTS)
    return "the kernel would be too large";
  if (spoils_skipping(fuser, later, earlier) || spoils_skipping(fuser, earlier, later))
    return "a branch that is not taken could then not be skipped";
  if (has_detour(fuser, earlier, later))
    return between;
  group *merged = NULL;
  const char *refusal = try_together(fuser, later, earlier, &merged);
  if (refusal)
    return refusal;
  if (has_detour(fuser, later, earlier))
    return between;
  TX_EACH (stage, merged->stages)
    fuser->groups[(*stage)->id] = merged;
  spread_horizon(fuser, merged);
  return NULL;
}

// A scalar that joins one stage to many.
static bool spoils_batch(const fuser *fuser, const tx_stage *reader, const tx_stage *input) {
  return tx_stage_elements(input) == 1 && fuser->repeated[reader->id] != fuser->repeated[input->id];
}

// The group of a use that could gain by sharing what it reads, or NULL.
static group *sharing_group(const fuser *fuser, const tx_use *use) {
  bool is_uniform = use->read && !use->read->indices;
  return is_uniform && fuser->repeated[use->reader->id] ? NULL : fuser->groups[use->reader->id];
}

// The latest producer goes first, since an earlier one may reach this stage only through it.
static void merge_with_producers(fuser *fuser, const tx_stage *stage) {
  tx_stages inputs = fuser->inputs[stage->id];
  const group *refused = NULL;
  for (int k = inputs.count - 1; k >= 0; k--) {
    group *own = fuser->groups[stage->id], *producer = fuser->groups[inputs.items[k]->id];
    bool only_precedes = stage->is_part && inputs.items[k] == stage->base;
    if (!producer || producer == own || producer == refused || only_precedes)
      continue;
    const char *refusal = spoils_batch(fuser, stage, inputs.items[k])
                              ? "one of them is to stay like many others"
                              : merge(fuser, own, producer);
    refused = refusal ? producer : NULL;
    if (refusal)
      own->refusal = tx_format(fuser->graph->context, "not fused with %s: %s", producer->name, refusal);
    else
      k = inputs.count;
  }
}

// Where an earlier reduction runs down the same columns in a kernel of its own, joining that one is free. To
// join the producer or a later map instead would make that a reduction too.
static void merge_with_like_reduction(fuser *fuser, const tx_stage *stage) {
  TX_EACH (input, fuser->inputs[stage->id])
    TX_EACH (use, fuser->usage[(*input)->id].uses) {
      group *sibling = fuser->groups[use->reader->id];
      if (use->reader->id < stage->id && sibling && sibling != fuser->groups[(*input)->id] &&
          tx_stage_elements(*input) > tx_stage_elements(stage) &&
          tx_reduce_alike(fuser->graph, use->reader, stage) &&
          !merge(fuser, fuser->groups[stage->id], sibling))
        return;
    }
}

static void merge_readers(fuser *fuser, const tx_usage *usage) {
  for (int k = 1; k < usage->uses.count; k++) {
    const group *refused = NULL;
    for (int other = k - 1; other >= TX_MAX(k - MOST_SIBLINGS, 0); other--) {
      group *own = sharing_group(fuser, &usage->uses.items[k]),
            *sibling = sharing_group(fuser, &usage->uses.items[other]);
      if (own && own == sibling)
        break;
      if (own && sibling && sibling != refused && merge(fuser, own, sibling))
        refused = sibling;
    }
  }
}

static void add_kernel(const fuser *fuser, const group *group) {
  if (group->stages.items[0]->operand) {
    TX_PUSH(fuser->graph->context, fuser->plan->kernels, tx_collective_kernel(fuser->graph, group->stages));
    return;
  }
  const char *refusal = NULL;
  tx_kernel *kernel = tx_build_kernel(fuser->graph, group->stages, fuser->usage, &refusal);
  if (!kernel)
    TX_BUG(fuser->graph->context, "the stages of %s no longer make a kernel: %s", group->name, refusal);
  if (group->loop)
    tx_take_rounds(fuser->graph, kernel, group->loop, fuser->usage);
  tx_choose_template(fuser->plan, kernel);
  kernel->conditions = tx_conjuncts(fuser->graph, group->demand);
  if (group->refusal)
    kernel->reason = tx_format(fuser->graph->context, "%s; %s", kernel->reason, group->refusal);
  TX_PUSH(fuser->graph->context, fuser->plan->kernels, kernel);
}

// Appends each kernel after all that it reads, and otherwise in the order of the program.
static void order_kernels(fuser *fuser, bool prepacked, int done) {
  tx_context *context = fuser->graph->context;
  TX_VECTOR(group *) pending = {0};
  TX_EACH (first, fuser->graph->stages) {
    if (fuser->groups[(*first)->id] && (*first)->prepacked == prepacked)
      TX_PUSH(context, pending, fuser->groups[(*first)->id]);
    while (pending.count > 0) {
      int before = pending.count;
      group *top = pending.items[before - 1];
      TX_EACH (stage, top->stages)
        TX_EACH (input, fuser->inputs[(*stage)->id]) {
          group *producer = fuser->groups[(*input)->id];
          if (producer && producer != top && producer->visit != done)
            TX_PUSH(context, pending, producer);
        }
      if (pending.count > before)
        continue;
      pending.count--;
      if (top->visit == done)
        continue;
      top->visit = done;
      add_kernel(fuser, top);
    }
  }
}

static void add_stage(tx_graph *graph, group *group, tx_stage *stage) {
  TX_PUSH(graph->context, group->stages, stage);
  group->chunk = TX_MAX(group->chunk, stage->chunk);
  group->reads += tx_stage_reads(graph, stage).count;
  group->arguments += tx_count_arguments(graph, stage) + 1;
}

static void mark_deciders(const fuser *fuser, const group *skippable) {
  tx_exprs reads = tx_find_nodes(fuser->graph, skippable->demand, TX_OP_READ);
  TX_EACH (read, reads) {
    group *decider = fuser->groups[(*read)->stage->id];
    if (decider)
      decider->decides = TX_MIN(decider->decides, skippable->horizon);
  }
}

static void start_group(fuser *fuser, tx_stage *stage) {
  tx_graph *graph = fuser->graph;
  group *started = TX_NEW(graph->context, group);
  *started = (group){.horizon = stage->id, .demand = fuser->demands[stage->id], .decides = INT_MAX};
  tx_stages members = tx_is_composite(stage) ? stage->inner : (tx_stages){&stage, 1, 1};
  TX_EACH (member, members) {
    fuser->groups[(*member)->id] = started;
    started->demand = tx_common_conjuncts(graph, started->demand, fuser->demands[(*member)->id]);
    add_stage(graph, started, *member);
  }
  started->name = stage->operand ? tx_collective_name(stage->collective.kind) : NULL;
  const char *refusal = stage->operand ? NULL : appraise(fuser, started);
  if (refusal)
    TX_BUG(graph->context, "no kernel takes a single stage: %s", refusal);
  if (is_worth_skipping(fuser, started))
    mark_deciders(fuser, started);
}

// If a template takes all of a loop's body and its rounds, that is faster than any launches.
static void fuse_loop(fuser *fuser, const tx_loop *loop) {
  tx_graph *graph = fuser->graph;
  group *whole = TX_NEW(graph->context, group);
  *whole = (group){.horizon = loop->exits.items[0]->id,
                   .demand = tx_boolean(graph, true),
                   .decides = INT_MAX,
                   .loop = loop};
  for (int id = loop->counter->id; id < whole->horizon; id++) {
    if (graph->stages.items[id]->operand)
      return;
    if (fuser->groups[id])
      add_stage(graph, whole, graph->stages.items[id]);
  }
  if (loop->first_block != loop->last_block || whole->stages.count == 0 || whole->reads > MOST_READS ||
      whole->arguments > TX_MOST_KERNEL_ARGUMENTS || appraise(fuser, whole) || isinf(whole->time))
    return;
  TX_EACH (stage, whole->stages)
    fuser->groups[(*stage)->id] = whole;
  TX_EACH (exit, loop->exits) { // the kernel computes a first value that would have one to itself
    tx_stage *first = (*exit)->twin->base;
    const group *own = fuser->groups[first->id];
    if (own && own->stages.count == 1 && first->kind == TX_STAGE_MAP && !(*exit)->base->target &&
        (whole->arguments += own->arguments) <= TX_MOST_KERNEL_ARGUMENTS) {
      first->is_blank = true;
      fuser->groups[first->id] = NULL;
    }
  }
}

void tx_fuse(tx_plan *plan) {
  tx_graph *graph = plan->graph;
  fuser fuser = {.plan = plan,
                 .graph = graph,
                 .usage = tx_find_uses(graph),
                 .demands = tx_find_demands(graph),
                 .waves = tx_find_waves(graph),
                 .inputs = TX_NEW_ARRAY(graph->context, tx_stages, graph->stages.count),
                 .groups = TX_NEW_ARRAY(graph->context, group *, graph->stages.count)};
  fuser.repeated = tx_find_repeated(graph, fuser.usage);
  TX_EACH (stage, graph->stages) {
    tx_stages *inputs = &fuser.inputs[(*stage)->id];
    *inputs = tx_stage_inputs(graph, *stage);
    if (inputs->count > 1)
      qsort(inputs->items, (size_t)inputs->count, sizeof *inputs->items, by_id);
  }
  // Later stages have no group yet, so the search for a detour stops at this one.
  tx_stages stages = tx_outer_stages(graph);
  TX_EACH (stage, stages)
    if (tx_is_composite(*stage) ||
        ((*stage)->operand && tx_stage_elements(*stage) > 0)) { // it takes its operands from memory
      start_group(&fuser, *stage);
    } else if ((*stage)->body && !(*stage)->is_blank && tx_stage_elements(*stage) > 0) {
      start_group(&fuser, *stage);
      if ((*stage)->kind == TX_STAGE_REDUCE)
        merge_with_like_reduction(&fuser, *stage);
      merge_with_producers(&fuser, *stage);
    }
  TX_EACH (stage, graph->stages)
    merge_readers(&fuser, &fuser.usage[(*stage)->id]);
  TX_EACH (loop, graph->loops)
    fuse_loop(&fuser, *loop);
  int done = ++fuser.visits;
  order_kernels(&fuser, true, done);
  order_kernels(&fuser, false, done);
}
