// Horizontal fusion: like kernels, none of which needs another, become one batch. It runs where one of them
// did, and no other kernel moves. Memory is then planned for the batch as for any kernel.
#include "passes/batch/likeness.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include <limits.h>
#include <string.h>

enum {
  FEWEST_MEMBERS = 4,
  MOST_MEMBERS = 512, // these two keep the search linear
  MOST_MISSES = 16,
  LARGE_BYTES = 16 << 20, // beside a pass over such a tensor, a launch is not worth keeping it for
  SLACK_SHARE = 32,       // the scratch may grow by one part in so many, and by SLACK_BYTES
  SLACK_BYTES = 1 << 20,
};

typedef TX_VECTOR(struct launch_node *) launch_nodes;

typedef struct launch_node {
  tx_kernel *kernel;
  int position;               // among the kernels as they were; a batch's members share one
  launch_nodes before, after; // those that it must stay behind, and ahead of
  bool stays_late, stays_early;
  bool is_taken; // by a batch, or by the one that is being tried
} launch_node;

// A tensor in the scratch.
typedef struct {
  const launch_node *writer;
  launch_nodes readers;
  double bytes;
} scratch_tensor;

typedef struct {
  tx_plan *plan;
  tx_context *context;
  const tx_usage *usage;
  launch_node *nodes;
  launch_node **writers, **overwriters; // by stage id
  scratch_tensor *tensors;              // likewise; with no bytes for any other stage
  double *changes;                      // by position, of the live bytes
  double most_bytes;
} gatherer;

// ---- Dependences

static void keep_order(const gatherer *gatherer, launch_node *a, launch_node *b) {
  if (!a || a == b)
    return;
  launch_node *earlier = TX_MIN(a, b), *later = TX_MAX(a, b);
  TX_PUSH(gatherer->context, earlier->after, later);
  TX_PUSH(gatherer->context, later->before, earlier);
}

static void note_stores(const gatherer *gatherer, launch_node *node) {
  TX_EACH (store, node->kernel->stores) {
    const tx_stage *stage = store->stage;
    gatherer->writers[stage->id] = node;
    if (stage->base)
      gatherer->overwriters[stage->base->id] = node;
    if (!gatherer->usage[stage->id].is_result && !stage->prepacked)
      gatherer->tensors[stage->id] = (scratch_tensor){node, .bytes = tx_stage_size(stage)};
  }
}

// A state's new value may take its place as soon as it is begun, and before any updates of it.
static void note_states(const gatherer *gatherer) {
  const tx_graph *graph = gatherer->plan->graph;
  TX_EACH (result, graph->results)
    for (const tx_stage *stage = result->stage; result->state >= 0 && stage && !stage->loop;
         stage = stage->base)
      if (gatherer->writers[stage->id])
        gatherer->overwriters[graph->parameters.items[result->state].stage->id] =
            gatherer->writers[stage->id];
}

static void note_read(const gatherer *gatherer, launch_node *node, const tx_stage *stage) {
  keep_order(gatherer, gatherer->writers[stage->id], node);
  keep_order(gatherer, gatherer->overwriters[stage->id], node);
  TX_PUSH(gatherer->context, gatherer->tensors[stage->id].readers, node);
}

static void note_reads(const gatherer *gatherer, launch_node *node) {
  tx_graph *graph = gatherer->plan->graph;
  const tx_kernel *kernel = node->kernel;
  TX_EACH (stage, kernel->stages) {
    tx_stages inputs = tx_stage_inputs(graph, *stage);
    TX_EACH (input, inputs)
      note_read(gatherer, node, *input);
  }
  tx_exprs tested = tx_nodes(graph, kernel->conditions.items, kernel->conditions.count);
  TX_EACH (part, tested)
    if ((*part)->op == TX_OP_READ)
      note_read(gatherer, node, (*part)->stage);
}

// A large tensor is made no sooner, and freed no later.
static void pin_large_tensors(const gatherer *gatherer) {
  tx_graph *graph = gatherer->plan->graph;
  for (int id = 0; id < graph->stages.count; id++) {
    const scratch_tensor *tensor = &gatherer->tensors[id];
    if (tensor->readers.count > 0 && tx_is_at_least(graph, tensor->bytes, LARGE_BYTES)) {
      gatherer->writers[id]->stays_late = true;
      tensor->readers.items[tensor->readers.count - 1]->stays_early = true;
    }
  }
}

// ---- Memory

static double peak_bytes(const gatherer *gatherer) {
  int count = gatherer->plan->kernels.count;
  memset(gatherer->changes, 0, (size_t)(count + 1) * sizeof *gatherer->changes);
  for (int id = 0; id < gatherer->plan->graph->stages.count; id++) {
    const scratch_tensor *tensor = &gatherer->tensors[id];
    if (!tensor->writer)
      continue;
    int last = tensor->writer->position;
    TX_EACH (reader, tensor->readers)
      last = TX_MAX(last, (*reader)->position);
    gatherer->changes[tensor->writer->position] += tensor->bytes;
    gatherer->changes[last + 1] -= tensor->bytes;
  }
  double live = 0, peak = 0;
  for (int k = 0; k < count; k++) {
    live += gatherer->changes[k];
    peak = fmax(peak, live);
  }
  return peak;
}

// ---- Batches

// The positions at which all of some kernels may run.
typedef struct {
  int first, last;
} position_range;

static position_range narrow_for(position_range range, const launch_node *node) {
  TX_EACH (other, node->before)
    range.first = TX_MAX(range.first, (*other)->position + 1);
  TX_EACH (other, node->after)
    range.last = TX_MIN(range.last, (*other)->position - 1);
  range.first = node->stays_late ? TX_MAX(range.first, node->position) : range.first;
  range.last = node->stays_early ? TX_MIN(range.last, node->position) : range.last;
  return range;
}

// The first position of theirs that is in the range, or -1.
static int meeting_place(launch_nodes members, position_range range) {
  TX_EACH (member, members)
    if ((*member)->position >= range.first)
      return (*member)->position <= range.last ? (*member)->position : -1;
  return -1;
}

static bool needs_any(const launch_node *node, launch_nodes members) {
  TX_EACH (other, node->before)
    TX_EACH (member, members)
      if (*other == *member)
        return true;
  return false;
}

// Chunks are there to run one after another.
static int chunk_of(const launch_node *node) {
  int chunk = 0;
  TX_EACH (stage, node->kernel->stages)
    chunk = TX_MAX(chunk, (*stage)->chunk);
  return chunk;
}

// Takes up to `most` of a family from its kernel `first` on, and gives where they can meet.
static int choose_members(const gatherer *gatherer, const tx_family *family, int first, int most,
                          launch_nodes *members) {
  position_range range = {0, INT_MAX};
  members->count = 0;
  for (int k = first, misses = 0; k < family->count && members->count < most && misses < MOST_MISSES; k++) {
    launch_node *node = &gatherer->nodes[family->items[k]];
    if (node->is_taken)
      continue;
    position_range narrowed = narrow_for(range, node);
    TX_PUSH(gatherer->context, *members, node);
    bool joins = meeting_place(*members, narrowed) >= 0 && !needs_any(node, *members) &&
                 chunk_of(node) == chunk_of(members->items[0]) && !node->kernel->loop &&
                 tx_block_of(node->kernel) == tx_block_of(members->items[0]->kernel);
    members->count -= !joins;
    range = joins ? narrowed : range;
    misses = joins ? 0 : misses + 1;
  }
  return meeting_place(*members, range);
}

// Moves them there, unless that takes too much memory.
static bool try_meeting(const gatherer *gatherer, launch_nodes members, int position) {
  TX_EACH (member, members)
    (*member)->position = position;
  if (peak_bytes(gatherer) <= gatherer->most_bytes)
    return true;
  TX_EACH (member, members)
    (*member)->position = (int)(*member - gatherer->nodes);
  return false;
}

// The batch takes the place of the member that has not moved.
static void form_batch(const gatherer *gatherer, launch_nodes nodes, int position) {
  tx_members members = {0};
  TX_EACH (node, nodes) {
    TX_PUSH(gatherer->context, members, (tx_member){.kernel = (*node)->kernel});
    (*node)->kernel = NULL;
    (*node)->is_taken = true;
  }
  gatherer->nodes[position].kernel = tx_join_kernels(gatherer->plan->graph, members);
}

static void gather_family(const gatherer *gatherer, const tx_family *family) {
  launch_nodes members = {0};
  for (int first = 0; first + FEWEST_MEMBERS <= family->count; first++)
    for (int most = MOST_MEMBERS; most >= FEWEST_MEMBERS && !gatherer->nodes[family->items[first]].is_taken;
         most = members.count / 2) {
      int position = choose_members(gatherer, family, first, most, &members);
      if (members.count >= FEWEST_MEMBERS && try_meeting(gatherer, members, position))
        form_batch(gatherer, members, position);
    }
}

static gatherer start_gathering(tx_plan *plan) {
  tx_context *context = plan->graph->context;
  int count = plan->kernels.count, stages = plan->graph->stages.count;
  gatherer gatherer = {plan,
                       context,
                       tx_find_uses(plan->graph),
                       .nodes = TX_NEW_ARRAY(context, launch_node, count),
                       .writers = TX_NEW_ARRAY(context, launch_node *, stages),
                       .overwriters = TX_NEW_ARRAY(context, launch_node *, stages),
                       .tensors = TX_NEW_ARRAY(context, scratch_tensor, stages),
                       .changes = TX_NEW_ARRAY(context, double, count + 1)};
  for (int k = 0; k < count; k++) {
    gatherer.nodes[k] = (launch_node){plan->kernels.items[k], .position = k};
    note_stores(&gatherer, &gatherer.nodes[k]);
  }
  note_states(&gatherer);
  for (int k = 0; k < count; k++)
    note_reads(&gatherer, &gatherer.nodes[k]);
  pin_large_tensors(&gatherer);
  gatherer.most_bytes = peak_bytes(&gatherer) * (1 + 1.0 / SLACK_SHARE) + SLACK_BYTES;
  return gatherer;
}

void tx_gather_batches(tx_plan *plan) {
  tx_context *context = plan->graph->context;
  int count = plan->kernels.count;
  if (count < FEWEST_MEMBERS)
    return;
  tx_likeness *likenesses = TX_NEW_ARRAY(context, tx_likeness, count);
  for (int k = 0; k < count; k++)
    likenesses[k] = tx_find_likeness(plan, plan->kernels.items[k]);
  tx_families families = tx_find_families(context, likenesses, count);
  gatherer gatherer = start_gathering(plan);
  TX_EACH (family, families)
    gather_family(&gatherer, *family);
  plan->kernels.count = 0;
  for (int k = 0; k < count; k++)
    if (gatherer.nodes[k].kernel)
      TX_PUSH(context, plan->kernels, gatherer.nodes[k].kernel);
}
