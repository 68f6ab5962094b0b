// Kernels run in the program's order, with two exceptions that a training step needs. One that overwrites a
// state waits for all that read the old value, or the new one would have to be copied. And one that makes
// nothing but results goes as early as it can, so that the tensors which it reads are free sooner.
#include "passes/cost.h"
#include "passes/passes.h"

enum { LARGE_BYTES = 1 << 20 };

typedef struct kernel_node {
  tx_kernel *kernel;
  TX_VECTOR(struct kernel_node *)
  readers, overwriters;    // of what it computes, and of the states that it reads
  int missing, in_the_way; // how many have it among those, and are not done
  bool is_done, frees;
} kernel_node;

typedef struct {
  tx_plan *plan;
  kernel_node *nodes;
  kernel_node **producers;          // by stage id; for a state, that of its new value
  TX_VECTOR(kernel_node *) freeing; // that are ready
} list_scheduler;

static void find_producers(list_scheduler *scheduler, int count) {
  const tx_graph *graph = scheduler->plan->graph;
  for (kernel_node *node = scheduler->nodes; node < scheduler->nodes + count; node++)
    TX_EACH (stage, node->kernel->stages)
      scheduler->producers[(*stage)->id] = node;
  TX_EACH (result, graph->results)
    if (result->state >= 0)
      scheduler->producers[graph->parameters.items[result->state].stage->id] =
          result->stage->body && !result->stage->base ? scheduler->producers[result->stage->id] : NULL;
}

static void find_dependences(list_scheduler *scheduler, kernel_node *own, const tx_map *results) {
  tx_graph *graph = scheduler->plan->graph;
  TX_EACH (stage, own->kernel->stages) {
    tx_stages inputs = tx_stage_inputs(graph, *stage);
    TX_EACH (input, inputs) {
      kernel_node *producer = scheduler->producers[(*input)->id];
      if (!producer || producer == own)
        continue;
      if ((*input)->body) {
        TX_PUSH(graph->context, producer->readers, own);
        own->missing++;
        own->frees |= !(*input)->prepacked && tx_is_at_least(graph, tx_stage_size(*input), LARGE_BYTES);
      } else {
        TX_PUSH(graph->context, own->overwriters, producer);
        producer->in_the_way++;
      }
    }
  }
  TX_EACH (store, own->kernel->stores)
    own->frees = own->frees && tx_map_get(results, store->stage);
}

static void release(list_scheduler *scheduler, kernel_node *node, int *count) {
  if (--*count == 0 && node->missing + node->in_the_way == 0 && node->frees && !node->is_done)
    TX_PUSH(scheduler->plan->graph->context, scheduler->freeing, node);
}

static void run(list_scheduler *scheduler, kernel_node *node) {
  node->is_done = true;
  TX_PUSH(scheduler->plan->graph->context, scheduler->plan->kernels, node->kernel);
  TX_EACH (reader, node->readers)
    release(scheduler, *reader, &(*reader)->missing);
  TX_EACH (overwriter, node->overwriters)
    release(scheduler, *overwriter, &(*overwriter)->in_the_way);
}

// The first that is left has all its inputs. If every other needs it, it cannot wait for them.
static kernel_node *next_node(list_scheduler *scheduler, kernel_node *first, const kernel_node *end) {
  if (tx_is_one_time(first->kernel))
    return first;
  if (scheduler->freeing.count > 0)
    return scheduler->freeing.items[--scheduler->freeing.count];
  for (kernel_node *node = first; node < end; node++)
    if (!node->is_done && node->missing + node->in_the_way == 0)
      return node;
  return first;
}

void tx_order_kernels(tx_plan *plan) {
  tx_graph *graph = plan->graph;
  int count = plan->kernels.count;
  list_scheduler scheduler = {plan,
                              TX_NEW_ARRAY(graph->context, kernel_node, count),
                              TX_NEW_ARRAY(graph->context, kernel_node *, graph->stages.count),
                              {0}};
  tx_map results = {0};
  TX_EACH (result, graph->results)
    tx_map_put(graph->context, &results, result->stage, result);
  for (int k = 0; k < count; k++)
    scheduler.nodes[k].kernel = plan->kernels.items[k];
  find_producers(&scheduler, count);
  for (int k = 0; k < count; k++)
    find_dependences(&scheduler, &scheduler.nodes[k], &results);
  plan->kernels.count = 0;
  for (kernel_node *first = scheduler.nodes, *end = first + count; first < end; first++)
    while (!first->is_done)
      run(&scheduler, next_node(&scheduler, first, end));
}
