// Merges stages into kernels, greedily: first producers with their consumers, then siblings that read the same
// tensor. A merge is made if the kernels stay acyclic, its stages line up, and the model says that it saves time.
#include "passes/kernel.h"
#include "passes/passes.h"
#include "passes/schedule/schedule.h"
#include <stdlib.h>

// These keep a kernel quick to compile, and the search linear.
enum { MOST_STAGES = 48, MOST_SIBLINGS = 8 };

typedef struct {
  tx_kernel *kernel;
  double time;
  const char *refusal; // of the last merge with a producer
  int visit;
} group;

typedef struct {
  tx_plan *plan;
  tx_graph *graph;
  const tx_usage *usage;
  tx_stages *inputs; // by stage id
  group **groups;    // likewise; NULL where nothing is computed
  int visits;
} fuser;

static group *make_group(const fuser *fuser, tx_stages stages, const char **refusal) {
  tx_kernel *kernel = tx_build_kernel(fuser->graph, stages, fuser->usage, refusal);
  if (!kernel)
    return NULL;
  group *made = TX_NEW(fuser->graph->context, group);
  *made = (group){.kernel = kernel, .time = tx_choose_skeleton(fuser->plan, kernel)};
  return made;
}

// Whether `to` needs `from` by way of a third group.
static bool has_detour(fuser *fuser, group *from, const group *to) {
  TX_VECTOR(group *) pending = {0};
  TX_PUSH(fuser->graph->context, pending, from);
  from->visit = ++fuser->visits;
  while (pending.count > 0) {
    const group *current = pending.items[--pending.count];
    TX_EACH (stage, current->kernel->stages)
      TX_EACH (use, fuser->usage[(*stage)->id].uses) {
        group *next = fuser->groups[use->reader->id];
        if (next == to && current != from)
          return true;
        if (next && next != to && next->visit != fuser->visits) {
          next->visit = fuser->visits;
          TX_PUSH(fuser->graph->context, pending, next);
        }
      }
  }
  return false;
}

static int by_id(const void *a, const void *b) { return (*(tx_stage *const *)a)->id - (*(tx_stage *const *)b)->id; }

// Returns why not, or NULL once it is done.
static const char *merge(fuser *fuser, group *a, group *b) {
  tx_stages stages = a->kernel->stages;
  if (stages.count + b->kernel->stages.count > MOST_STAGES)
    return "the kernel would be too large";
  TX_UNSHARE(fuser->graph->context, stages);
  TX_EACH (stage, b->kernel->stages)
    TX_PUSH(fuser->graph->context, stages, *stage);
  qsort(stages.items, (size_t)stages.count, sizeof *stages.items, by_id);
  const char *refusal = NULL;
  group *merged = make_group(fuser, stages, &refusal);
  if (!merged)
    return refusal;
  if (merged->time >= a->time + b->time)
    return "together they would be slower";
  if (has_detour(fuser, a, b) || has_detour(fuser, b, a))
    return "another kernel has to run between them";
  TX_EACH (stage, stages)
    fuser->groups[(*stage)->id] = merged;
  return NULL;
}

// The latest producer goes first, since an earlier one may reach this stage only through it.
static void merge_with_producers(fuser *fuser, const tx_stage *stage) {
  tx_stages inputs = fuser->inputs[stage->id];
  const group *refused = NULL;
  for (int k = inputs.count - 1; k >= 0; k--) {
    group *own = fuser->groups[stage->id], *producer = fuser->groups[inputs.items[k]->id];
    if (!producer || producer == own || producer == refused)
      continue;
    const char *refusal = merge(fuser, own, producer);
    refused = refusal ? producer : NULL;
    if (refusal)
      own->refusal = tx_format(fuser->graph->context, "not fused with %s: %s", producer->kernel->name, refusal);
    else
      k = inputs.count;
  }
}

static void merge_readers(fuser *fuser, const tx_usage *usage) {
  for (int k = 1; k < usage->uses.count; k++) {
    const group *refused = NULL;
    for (int other = k - 1; other >= TX_MAX(k - MOST_SIBLINGS, 0); other--) {
      group *own = fuser->groups[usage->uses.items[k].reader->id], *sibling = fuser->groups[usage->uses.items[other].reader->id];
      if (own && own == sibling)
        break;
      if (own && sibling && sibling != refused && merge(fuser, own, sibling))
        refused = sibling;
    }
  }
}

// Appends each kernel after all that it reads, and otherwise in the order of the program.
static void order_kernels(fuser *fuser) {
  tx_context *context = fuser->graph->context;
  TX_VECTOR(group *) pending = {0};
  int done = ++fuser->visits;
  TX_EACH (first, fuser->graph->stages) {
    if (fuser->groups[(*first)->id])
      TX_PUSH(context, pending, fuser->groups[(*first)->id]);
    while (pending.count > 0) {
      int before = pending.count;
      group *top = pending.items[before - 1];
      TX_EACH (stage, top->kernel->stages)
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
      if (top->refusal)
        top->kernel->reason = tx_format(context, "%s; %s", top->kernel->reason, top->refusal);
      TX_PUSH(context, fuser->plan->kernels, top->kernel);
    }
  }
}

void tx_fuse(tx_plan *plan) {
  tx_graph *graph = plan->graph;
  fuser fuser = {plan, graph, tx_find_uses(graph), TX_NEW_ARRAY(graph->context, tx_stages, graph->stages.count),
                 TX_NEW_ARRAY(graph->context, group *, graph->stages.count), 0};
  // Later stages have no group yet, so the search for a detour stops at this one.
  TX_EACH (stage, graph->stages) {
    tx_stages *inputs = &fuser.inputs[(*stage)->id];
    *inputs = tx_stage_inputs(graph, *stage);
    if (inputs->count > 1)
      qsort(inputs->items, (size_t)inputs->count, sizeof *inputs->items, by_id);
    if (!(*stage)->body || tx_stage_elements(*stage) == 0)
      continue;
    const char *refusal = NULL;
    tx_stages alone = {tx_duplicate(graph->context, stage, 1, sizeof *stage), 1, 1};
    if (!(fuser.groups[(*stage)->id] = make_group(&fuser, alone, &refusal)))
      TX_BUG(graph->context, "no kernel takes a single stage: %s", refusal);
    merge_with_producers(&fuser, *stage);
  }
  TX_EACH (stage, graph->stages)
    merge_readers(&fuser, &fuser.usage[(*stage)->id]);
  order_kernels(&fuser);
}
