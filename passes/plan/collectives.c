#include "passes/plan/collectives.h"
#include "passes/cost.h"
#include "passes/memory/arena.h"

// A bucket leaves once it is as large as PyTorch's. Its members are few enough for a group of NCCL's.
static const double BUCKET_BYTES = 25e6;
enum { MOST_IN_BUCKET = 256 };

enum { LARGE_BYTES = 1 << 20 };

// For the cost models, which have no better guess at what joins the GPUs.
enum { LATENCY_MICROSECONDS = 10, BYTES_PER_MICROSECOND = 100000 };

static const tx_template templates[] = {
    [TX_ALL_REDUCE] = {"all_reduce", .reason = "each rank has a part of a sum that all need"},
    [TX_REDUCE_SCATTER] = {"reduce_scatter",
                           .reason = "each rank has a part of a sum, and needs a block of it"},
    [TX_ALL_GATHER] = {"all_gather", .reason = "each rank needs what all have"},
    [TX_FROM_PREVIOUS] = {"from_previous", .reason = "a stencil reads the edge of the block before"},
    [TX_FROM_NEXT] = {"from_next", .reason = "a stencil reads the edge of the block after"},
};

// As a copy, which is all that the passes over kernels need to know of it.
static void add_member(tx_graph *graph, tx_kernel *kernel, tx_stage *stage) {
  tx_expr always = tx_boolean(graph, true), zero = tx_integer(graph, 0);
  TX_PUSH(graph->context, kernel->stages, stage);
  TX_PUSH(
      graph->context, kernel->stores,
      (tx_kernel_store){stage, zero, always, .value = tx_load(graph, stage->operand, zero, always, 1, zero)});
  kernel->bytes += tx_collective_bytes(stage);
  kernel->name = kernel->name ? kernel->name : stage->name;
}

tx_kernel *tx_collective_kernel(tx_graph *graph, tx_stages stages) {
  const tx_stage *first = stages.items[0];
  const tx_template *template = &templates[first->collective.kind];
  tx_kernel *kernel = TX_NEW(graph->context, tx_kernel);
  tx_expr one = tx_integer(graph, 1);
  *kernel = (tx_kernel){.template = template,
                        .reason = template->reason,
                        .span = first->span,
                        .row = tx_fresh_index(graph, one),
                        .column = tx_fresh_index(graph, one)};
  TX_EACH (stage, stages)
    add_member(graph, kernel, *stage);
  kernel->name = kernel->name ? kernel->name : template->name;
  kernel->microseconds = LATENCY_MICROSECONDS + kernel->bytes / BYTES_PER_MICROSECOND;
  const char *text = tx_format(graph->context, "along %s", graph->mesh.axes[first->collective.axis].name);
  TX_PUSH(graph->context, kernel->schedules, (tx_schedule){kernel, .text = text});
  return kernel;
}

static bool needs_any(tx_graph *graph, const tx_kernel *kernel, tx_stages values) {
  tx_stages needs = tx_needed_stages(graph, kernel);
  TX_EACH (stage, needs)
    if ((*stage)->operand && tx_find_stage(values, *stage) >= 0)
      return true;
  return false;
}

// ---- Waves

static bool is_sum(const tx_stage *stage) { return stage->operand && tx_is_sum(stage->collective); }

// To wait, it would have to keep a large operand in memory, or keep a large sum from starting.
static int earliest_wave(tx_graph *graph, const tx_stage *stage, tx_stages inputs, const int *waves) {
  if (is_sum(stage) && tx_stage_elements(stage) > 1)
    return 0;
  int wave = 0;
  TX_EACH (each, inputs) {
    const tx_stage *input = *each;
    int own = waves[input->id] + (is_sum(input) || (input->operand && waves[input->id] > 0));
    if (own == 0 && input->body && tx_is_at_least(graph, tx_stage_size(input), LARGE_BYTES))
      return 0;
    wave = input->block == stage->block ? TX_MAX(wave, own) : wave;
  }
  return wave;
}

const int *tx_find_waves(tx_graph *graph) {
  int *waves = TX_NEW_ARRAY(graph->context, int, graph->stages.count);
  if (tx_mesh_stride(&graph->mesh, -1) == 1)
    return waves;
  tx_stages outer = tx_outer_stages(graph);
  TX_EACH (stage, outer)
    if (!tx_is_composite(*stage))
      waves[(*stage)->id] = earliest_wave(graph, *stage, tx_stage_inputs(graph, *stage), waves);
  for (int id = graph->stages.count - 1; id >= 0; id--) {
    tx_stages inputs = tx_stage_inputs(graph, graph->stages.items[id]);
    TX_EACH (input, inputs)
      if ((*input)->block == graph->stages.items[id]->block)
        waves[(*input)->id] = TX_MIN(waves[(*input)->id], waves[id]);
  }
  return waves;
}

// ---- Buckets

typedef struct {
  tx_stages stages;
  double bytes;
} bucket;

typedef struct {
  tx_plan *plan;
  bucket buckets[TX_MOST_MESH_AXES][TX_COUNT(templates)];
} bucketer;

static void send(const bucketer *b, bucket *full) {
  if (full->stages.count > 0)
    TX_PUSH(b->plan->graph->context, b->plan->kernels, tx_collective_kernel(b->plan->graph, full->stages));
  *full = (bucket){0};
}

// An operand that was still to travel would have to be copied first.
static bool overwrites_an_operand(const tx_kernel *kernel, tx_stages waiting) {
  TX_EACH (store, kernel->stores)
    TX_EACH (stage, waiting)
      if (store->stage->base == (*stage)->operand || (*stage)->operand->kind == TX_STAGE_PARAMETER)
        return true;
  return false;
}

// No collective leaves its basic block. `next` is NULL at the end.
static bool is_due(tx_graph *graph, tx_stages waiting, const tx_kernel *next) {
  return waiting.count > 0 && (!next || tx_block_of(next) != waiting.items[0]->block ||
                               tx_is_one_time(next) || needs_any(graph, next, waiting) ||
                               (!tx_is_collective(next) && overwrites_an_operand(next, waiting)));
}

// Once kernels have to wait along an axis, nothing is gained by keeping its other buckets back.
static void send_before(bucketer *b, const tx_kernel *next) {
  for (int axis = 0; axis < b->plan->graph->mesh.count; axis++) {
    bool any = false;
    for (int kind = 0; kind < TX_COUNT(templates); kind++)
      any |= is_due(b->plan->graph, b->buckets[axis][kind].stages, next);
    for (int kind = 0; any && kind < TX_COUNT(templates); kind++)
      send(b, &b->buckets[axis][kind]);
  }
}

static void add_to_bucket(bucketer *b, tx_stage *stage) {
  tx_graph *graph = b->plan->graph;
  bucket *own = &b->buckets[stage->collective.axis][stage->collective.kind];
  TX_PUSH(graph->context, own->stages, stage);
  own->bytes += tx_collective_bytes(stage);
  if (tx_is_at_least(graph, own->bytes, BUCKET_BYTES) || own->stages.count == MOST_IN_BUCKET)
    send(b, own);
}

void tx_bucket_collectives(tx_plan *plan) {
  int count = plan->kernels.count;
  tx_kernel **kernels =
      tx_duplicate(plan->graph->context, plan->kernels.items, (size_t)count, sizeof *kernels);
  bucketer b = {.plan = plan};
  plan->kernels.count = 0;
  for (int k = 0; k < count; k++) {
    send_before(&b, kernels[k]);
    if (tx_is_collective(kernels[k]))
      add_to_bucket(&b, kernels[k]->stages.items[0]);
    else
      TX_PUSH(plan->graph->context, plan->kernels, kernels[k]);
  }
  send_before(&b, NULL);
}

// ---- Overlap

// Two may be under way, so that the memory which they hold is bounded.
int tx_end_of_overlap(const tx_plan *plan, int collective) {
  const tx_kernel *own = plan->kernels.items[collective];
  int end = collective;
  for (int later = 0; end + 1 < plan->kernels.count && later < 2; end++) {
    const tx_kernel *next = plan->kernels.items[end + 1];
    if (tx_block_of(next) != tx_block_of(own) || needs_any(plan->graph, next, own->stages))
      break;
    later += tx_is_collective(next);
  }
  return end;
}

static bool overlap(const tx_buffer *a, const tx_buffer *b) {
  return a == b || (a->home == TX_HOME_SCRATCH && b->home == TX_HOME_SCRATCH &&
                    TX_MAX(a->offset, b->offset) < TX_MIN(a->offset + a->bytes, b->offset + b->bytes));
}

static bool conflicts(const tx_plan *plan, const tx_kernel *kernel, tx_stages needs, const tx_stage *sent) {
  const tx_buffer *from = plan->buffers[sent->operand->id], *to = plan->buffers[sent->id];
  TX_EACH (stage, needs)
    if (overlap(plan->buffers[(*stage)->id], to))
      return true;
  TX_EACH (store, kernel->stores)
    if (overlap(plan->buffers[store->stage->id], to) || overlap(plan->buffers[store->stage->id], from))
      return true;
  return false;
}

// The collectives among the kernels from `first` to `last` may be under way.
typedef struct {
  tx_plan *plan;
  int first, last;
} waiter;

// Collectives run in order, so waiting for one is waiting for all before it.
static int last_conflict(const waiter *w, const tx_kernel *kernel) {
  tx_stages needs = w->first <= w->last ? tx_needed_stages(w->plan->graph, kernel) : (tx_stages){0};
  for (int k = w->last; k >= w->first; k--)
    TX_EACH (stage, w->plan->kernels.items[k]->stages)
      if ((*stage)->operand && conflicts(w->plan, kernel, needs, *stage))
        return k;
  return -1;
}

static void await(waiter *w, tx_steps *steps, int collective) {
  if (collective < w->first)
    return;
  TX_PUSH(w->plan->graph->context, *steps, (tx_step){TX_STEP_AWAIT, .kernel = collective});
  w->first = collective + 1;
}

static tx_steps with_waits(waiter *w, tx_steps steps) {
  tx_steps all = {0};
  TX_EACH (step, steps) {
    const tx_kernel *kernel = step->kind == TX_STEP_KERNEL ? w->plan->kernels.items[step->kernel] : NULL;
    if (kernel && tx_is_collective(kernel)) {
      w->first = w->first <= w->last ? w->first : step->kernel;
      w->last = step->kernel;
    } else if (kernel || step->kind == TX_STEP_LOOP) {
      await(w, &all, kernel ? last_conflict(w, kernel) : w->last);
    }
    step->body = with_waits(w, step->body);
    if (step->kind == TX_STEP_LOOP)
      await(w, &step->body, w->last);
    TX_PUSH(w->plan->graph->context, all, *step);
  }
  return all;
}

void tx_place_waits(tx_plan *plan) {
  waiter w = {plan, 0, -1};
  plan->run = with_waits(&w, plan->run);
  await(&w, &plan->run, w.last);
}
