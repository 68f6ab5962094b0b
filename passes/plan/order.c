// Kernels run in the program's order, with two exceptions that a training step needs. One that overwrites a
// state waits for all that read the old value, or the new one would have to be copied. And one that stores
// far less scratch than it reads, as an optimiser or a weight's gradient does, goes as early as it can, so
// that the tensors which it reads are free sooner. On several GPUs, kernels go wave by wave.
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include "passes/plan/collectives.h"
#include <stdlib.h>

enum { LARGE_BYTES = 1 << 20, LEAST_SAVING = 8 << 20, LEAST_SHRINKAGE = 4 };

typedef TX_VECTOR(struct kernel_node *) kernel_nodes;

typedef struct kernel_node {
  tx_kernel *kernel;
  int wave, place;                   // the second in the program
  kernel_nodes readers, overwriters; // of what it computes, and of the states that it reads
  int waits_for;                     // how many have it among those, and are not done
  bool is_done, frees;
} kernel_node;

typedef struct {
  tx_plan *plan;
  const tx_usage *usage;
  kernel_node **producers; // by stage id; for a state, that of its new value
  kernel_nodes freeing;    // that are ready
} list_scheduler;

static void note_producer(list_scheduler *scheduler, kernel_node *node) {
  TX_EACH (stage, node->kernel->stages) {
    const tx_stage *state = scheduler->usage[(*stage)->id].replaces;
    scheduler->producers[(*stage)->id] = node;
    if (state && !(*stage)->base)
      scheduler->producers[state->id] = node;
  }
}

static bool is_worth_hurrying(const list_scheduler *scheduler, const tx_kernel *kernel,
                              double largest_input) {
  const tx_graph *graph = scheduler->plan->graph;
  double stored = 0;
  TX_EACH (store, kernel->stores)
    if (!scheduler->usage[store->stage->id].is_result || store->stage == graph->requirement)
      stored += tx_stage_size(store->stage);
  return largest_input > LEAST_SHRINKAGE * stored &&
         tx_is_at_least(graph, largest_input, stored > 0 ? LEAST_SAVING : LARGE_BYTES);
}

static void find_dependences(list_scheduler *scheduler, kernel_node *own) {
  tx_graph *graph = scheduler->plan->graph;
  double largest_input = 0; // in the scratch
  TX_EACH (stage, own->kernel->stages) {
    tx_stages inputs = tx_stage_inputs(graph, *stage);
    TX_EACH (input, inputs) {
      kernel_node *producer = scheduler->producers[(*input)->id];
      if (!producer || producer == own)
        continue;
      if ((*input)->body || (*input)->operand) {
        TX_PUSH(graph->context, producer->readers, own);
        own->waits_for++;
        largest_input = TX_MAX(largest_input, (*input)->prepacked ? 0 : tx_stage_size(*input));
      } else {
        TX_PUSH(graph->context, own->overwriters, producer);
        producer->waits_for++;
      }
    }
  }
  // A sum over the ranks starts early, so that other kernels run beside it.
  const tx_stage *first = own->kernel->stages.items[0];
  own->frees = first->operand ? first->collective.kind != TX_ALL_GATHER
                              : own->wave == 0 && is_worth_hurrying(scheduler, own->kernel, largest_input);
}

static void release(list_scheduler *scheduler, kernel_nodes waiting) {
  TX_EACH (node, waiting)
    if (--(*node)->waits_for == 0 && (*node)->frees && !(*node)->is_done)
      TX_PUSH(scheduler->plan->graph->context, scheduler->freeing, *node);
}

static void run(list_scheduler *scheduler, kernel_node *node) {
  node->is_done = true;
  TX_PUSH(scheduler->plan->graph->context, scheduler->plan->kernels, node->kernel);
  release(scheduler, node->readers);
  release(scheduler, node->overwriters);
}

// No kernel leaves its basic block. The first that is left has all its inputs. If every other needs it, it
// cannot wait for them.
static kernel_node *next_node(list_scheduler *scheduler, kernel_node *first, const kernel_node *end) {
  if (tx_is_one_time(first->kernel))
    return first;
  while (scheduler->freeing.count > 0) {
    kernel_node *node = scheduler->freeing.items[--scheduler->freeing.count];
    if (tx_block_of(node->kernel) == tx_block_of(first->kernel))
      return node;
  }
  for (kernel_node *node = first; node < end && tx_block_of(node->kernel) == tx_block_of(first->kernel);
       node++)
    if (!node->is_done && node->waits_for == 0)
      return node;
  return first;
}

static int by_wave(const void *left, const void *right) {
  const kernel_node *a = left, *b = right;
  return a->wave != b->wave ? a->wave - b->wave : a->place - b->place;
}

static kernel_node *nodes_by_wave(tx_plan *plan) {
  int count = plan->kernels.count;
  kernel_node *nodes = TX_NEW_ARRAY(plan->graph->context, kernel_node, count);
  const int *waves = tx_find_waves(plan->graph);
  for (int k = 0, first = 0; k < count; k++) {
    tx_kernel *kernel = plan->kernels.items[k];
    nodes[k] = (kernel_node){kernel, waves[kernel->stages.items[0]->id], .place = k};
    if (k + 1 < count && tx_block_of(plan->kernels.items[k + 1]) == tx_block_of(kernel))
      continue;
    qsort(nodes + first, (size_t)(k + 1 - first), sizeof *nodes, by_wave);
    first = k + 1;
  }
  return nodes;
}

void tx_order_kernels(tx_plan *plan) {
  tx_graph *graph = plan->graph;
  int count = plan->kernels.count;
  kernel_node *nodes = nodes_by_wave(plan);
  list_scheduler scheduler = {plan, tx_find_uses(graph),
                              .producers = TX_NEW_ARRAY(graph->context, kernel_node *, graph->stages.count)};
  for (int k = 0; k < count; k++)
    note_producer(&scheduler, &nodes[k]);
  for (int k = 0; k < count; k++)
    find_dependences(&scheduler, &nodes[k]);
  plan->kernels.count = 0;
  for (kernel_node *first = nodes, *end = first + count; first < end; first++)
    while (!first->is_done)
      run(&scheduler, next_node(&scheduler, first, end));
}
