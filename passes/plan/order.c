// Kernels run in the program's order, with two exceptions that a training step needs. One that overwrites a
// state waits for all that read the old value, or the new one would have to be copied. And one that makes
// nothing but results goes as early as it can, so that the tensors which it reads are free sooner.
#include "passes/cost.h"
#include "passes/passes.h"

enum { LARGE_BYTES = 1 << 20 };

typedef struct job {
  tx_kernel *kernel;
  TX_VECTOR(struct job *) readers, overwriters; // of what it computes, and of the states that it reads
  int missing, in_the_way;                      // how many have it among those, and are not done
  bool is_done, frees;
} job;

typedef struct {
  tx_plan *plan;
  job *jobs;
  job **makers;             // by stage id; for a state, that of its new value
  TX_VECTOR(job *) freeing; // that are ready
} scheduler;

static void find_makers(scheduler *scheduler, int count) {
  const tx_graph *graph = scheduler->plan->graph;
  for (job *job = scheduler->jobs; job < scheduler->jobs + count; job++)
    TX_EACH (stage, job->kernel->stages)
      scheduler->makers[(*stage)->id] = job;
  TX_EACH (result, graph->results)
    if (result->state >= 0)
      scheduler->makers[graph->parameters.items[result->state].stage->id] =
          result->stage->body && !result->stage->base ? scheduler->makers[result->stage->id] : NULL;
}

static void find_links(scheduler *scheduler, job *own, const tx_map *results) {
  tx_graph *graph = scheduler->plan->graph;
  TX_EACH (stage, own->kernel->stages) {
    tx_stages inputs = tx_stage_inputs(graph, *stage);
    TX_EACH (input, inputs) {
      job *maker = scheduler->makers[(*input)->id];
      if (!maker || maker == own)
        continue;
      if ((*input)->body) {
        TX_PUSH(graph->context, maker->readers, own);
        own->missing++;
        own->frees |= !(*input)->prepacked && tx_is_at_least(graph, tx_stage_size(*input), LARGE_BYTES);
      } else {
        TX_PUSH(graph->context, own->overwriters, maker);
        maker->in_the_way++;
      }
    }
  }
  TX_EACH (store, own->kernel->stores)
    own->frees = own->frees && tx_map_get(results, store->stage);
}

static void release(scheduler *scheduler, job *job, int *count) {
  if (--*count == 0 && job->missing + job->in_the_way == 0 && job->frees && !job->is_done)
    TX_PUSH(scheduler->plan->graph->context, scheduler->freeing, job);
}

static void run(scheduler *scheduler, job *job) {
  job->is_done = true;
  TX_PUSH(scheduler->plan->graph->context, scheduler->plan->kernels, job->kernel);
  TX_EACH (reader, job->readers)
    release(scheduler, *reader, &(*reader)->missing);
  TX_EACH (overwriter, job->overwriters)
    release(scheduler, *overwriter, &(*overwriter)->in_the_way);
}

// The first that is left has all its inputs. If every other needs it, it cannot wait for them.
static job *next_job(scheduler *scheduler, job *first, const job *end) {
  if (tx_is_one_time(first->kernel))
    return first;
  if (scheduler->freeing.count > 0)
    return scheduler->freeing.items[--scheduler->freeing.count];
  for (job *job = first; job < end; job++)
    if (!job->is_done && job->missing + job->in_the_way == 0)
      return job;
  return first;
}

void tx_order_kernels(tx_plan *plan) {
  tx_graph *graph = plan->graph;
  int count = plan->kernels.count;
  scheduler scheduler = {plan,
                         TX_NEW_ARRAY(graph->context, job, count),
                         TX_NEW_ARRAY(graph->context, job *, graph->stages.count),
                         {0}};
  tx_map results = {0};
  TX_EACH (result, graph->results)
    tx_map_put(graph->context, &results, result->stage, result);
  for (int k = 0; k < count; k++)
    scheduler.jobs[k].kernel = plan->kernels.items[k];
  find_makers(&scheduler, count);
  for (int k = 0; k < count; k++)
    find_links(&scheduler, &scheduler.jobs[k], &results);
  plan->kernels.count = 0;
  for (job *first = scheduler.jobs, *end = first + count; first < end; first++)
    while (!first->is_done)
      run(&scheduler, next_job(&scheduler, first, end));
}
