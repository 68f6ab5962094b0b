// Gives every stored stage its memory. Whatever is no parameter, output or table, nor kept for all runs,
// shares one scratch arena, in which a tensor's place is free again after its last reader.
#include "passes/passes.h"
#include "passes/plan/in_place.h"
#include "passes/plan/liveness.h"

enum { ALIGNMENT = 256, SMALL_SHARE = 256 };

typedef struct {
  tx_buffer *buffer;
  int first, last; // the kernels that use it
} live_range;

typedef struct {
  tx_plan *plan;
  tx_context *context;
  tx_stage **owners;
  const tx_liveness *liveness;  // of those
  TX_VECTOR(live_range) ranges; // of the scratch, in the order of their first use
  tx_writer constants;
} allocator;

static size_t aligned(size_t bytes) { return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT; }

static size_t bytes_of(tx_context *context, const tx_stage *stage) {
  if (tx_stage_size(stage) > 0x1p56)
    tx_fail_at(context, stage->span, "use smaller sizes", "this tensor is too large for any GPU's memory");
  int64_t elements = tx_stage_elements(stage);
  if (stage->pitch)
    elements = elements / stage->shape[stage->rank - 1]->value.integer * stage->pitch;
  return (size_t)elements * (size_t)tx_type_bytes(stage->type);
}

static size_t add_constants(allocator *allocator, const tx_stage *table, size_t bytes) {
  size_t offset = allocator->constants.length;
  void *data = tx_allocate(allocator->context, aligned(bytes), 1);
  for (int64_t k = 0; k < tx_stage_elements(table); k++)
    tx_store_scalar(table->type, data, (size_t)k, table->table[k]);
  tx_write_bytes(&allocator->constants, data, aligned(bytes));
  return offset;
}

static tx_buffer *buffer_for(allocator *allocator, const tx_stage *stage) {
  const tx_stage *owner = allocator->owners[stage->id];
  tx_buffer **buffer = &allocator->plan->buffers[owner->id];
  if (!*buffer) {
    *buffer = TX_NEW(allocator->context, tx_buffer);
    **buffer = (tx_buffer){
        .home = TX_HOME_SCRATCH, .bytes = bytes_of(allocator->context, owner), .type = owner->type};
    if (owner->kind == TX_STAGE_PARAMETER) {
      (*buffer)->home = TX_HOME_PARAMETER;
      (*buffer)->number = owner->parameter;
    } else if (owner->kind == TX_STAGE_TABLE) {
      (*buffer)->home = TX_HOME_CONSTANTS;
      (*buffer)->offset = add_constants(allocator, owner, (*buffer)->bytes);
    }
  }
  return allocator->plan->buffers[stage->id] = *buffer;
}

// Of what the one-time kernels store, only what runs read is kept. It lies in the program's order, which is
// the same for every variant.
static void keep_prepacked(tx_plan *plan) {
  const tx_liveness *liveness = tx_trace_liveness(plan, NULL);
  TX_EACH (stage, plan->graph->stages) {
    int last_read = liveness[(*stage)->id].last_read;
    tx_buffer *buffer = plan->buffers[(*stage)->id];
    if (!(*stage)->prepacked || last_read < 0 || tx_is_one_time(plan->kernels.items[last_read]) ||
        buffer->home == TX_HOME_PREPACKED)
      continue;
    buffer->home = TX_HOME_PREPACKED;
    buffer->offset = aligned(plan->prepacked_bytes);
    plan->prepacked_bytes = buffer->offset + buffer->bytes;
  }
}

// First fit, among the live buffers kept in the order of their offsets. Those of a size from `least` to
// below `most` go after all that has a place.
static void lay_out_some(allocator *allocator, size_t least, size_t most) {
  size_t floor = aligned(allocator->plan->scratch_bytes);
  const live_range **live = TX_NEW_ARRAY(allocator->context, const live_range *, allocator->ranges.count);
  int count = 0;
  TX_EACH (next, allocator->ranges) {
    tx_buffer *buffer = next->buffer;
    if (buffer->bytes < least || buffer->bytes >= most)
      continue;
    int kept = 0;
    for (int k = 0; k < count; k++)
      if (live[k]->last >= next->first)
        live[kept++] = live[k];
    buffer->offset = floor;
    int at = 0;
    for (; at < kept && buffer->offset + buffer->bytes > live[at]->buffer->offset; at++)
      buffer->offset = aligned(live[at]->buffer->offset + live[at]->buffer->bytes);
    for (int k = kept; k > at; k--)
      live[k] = live[k - 1];
    live[at] = next;
    count = kept + 1;
    allocator->plan->scratch_bytes = TX_MAX(allocator->plan->scratch_bytes, buffer->offset + buffer->bytes);
  }
}

// A scalar that settled in a large tensor's place would spoil it for the next.
static void lay_out_scratch(allocator *allocator) {
  size_t largest = 0;
  TX_EACH (kernel, allocator->plan->kernels)
    TX_EACH (stage, (*kernel)->stages) {
      tx_liveness life = allocator->liveness[(*stage)->id];
      tx_buffer *buffer = allocator->plan->buffers[(*stage)->id];
      if (life.first_store < 0 || buffer->home != TX_HOME_SCRATCH)
        continue;
      TX_PUSH(allocator->context, allocator->ranges,
              (live_range){buffer, life.first_store, TX_MAX(life.first_store, life.last_read)});
      largest = TX_MAX(largest, buffer->bytes);
    }
  lay_out_some(allocator, largest / SMALL_SHARE, SIZE_MAX);
  lay_out_some(allocator, 0, largest / SMALL_SHARE);
}

void tx_plan_memory(tx_plan *plan) {
  tx_graph *graph = plan->graph;
  allocator allocator = {.plan = plan,
                         .context = graph->context,
                         .owners = tx_work_in_place(plan),
                         .constants = {.context = graph->context}};
  plan->buffers = TX_NEW_ARRAY(graph->context, tx_buffer *, graph->stages.count);
  for (int k = 0; k < graph->results.count; k++) {
    tx_buffer *buffer = buffer_for(&allocator, graph->results.items[k].stage);
    if (graph->results.items[k].state < 0) {
      buffer->home = TX_HOME_OUTPUT;
      buffer->number = k;
    }
  }
  allocator.liveness = tx_trace_liveness(plan, allocator.owners);
  TX_EACH (stage, graph->stages) {
    tx_liveness life = allocator.liveness[allocator.owners[(*stage)->id]->id];
    if (life.first_store >= 0 || life.last_read >= 0)
      buffer_for(&allocator, *stage);
  }
  keep_prepacked(plan);
  lay_out_scratch(&allocator);
  plan->constants = allocator.constants.bytes;
  plan->constant_bytes = allocator.constants.length;
}
