// Gives every stored stage its memory. Whatever is no parameter, output or table, nor kept for all runs,
// shares one scratch arena, in which a tensor's place is free again after its last reader.
#include "passes/memory/arena.h"
#include "passes/passes.h"
#include "passes/plan/collectives.h"
#include "passes/plan/in_place.h"
#include "passes/plan/liveness.h"
#include "passes/plan/phases.h"

typedef struct {
  tx_plan *plan;
  tx_context *context;
  tx_stage **owners;
  tx_writer constants;
} allocator;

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
  void *data = tx_allocate(allocator->context, tx_aligned_bytes(bytes), 1);
  for (int64_t k = 0; k < tx_stage_elements(table); k++)
    tx_store_scalar(table->type, data, (size_t)k, table->table[k]);
  tx_write_bytes(&allocator->constants, data, tx_aligned_bytes(bytes));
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
    buffer->offset = tx_aligned_bytes(plan->prepacked_bytes);
    plan->prepacked_bytes = buffer->offset + buffer->bytes;
  }
}

static void add_use(tx_arena *arena, tx_arena_tensors *tensors, const tx_stage *stage) {
  int tensor = tx_arena_tensor(arena, stage);
  if (tensor >= 0)
    TX_PUSH(arena->plan->graph->context, *tensors, tensor);
}

// What it reads from outside is there throughout. What it carries is there as a round begins and as it ends.
static void keep_through(tx_arena *arena, tx_arena_use *uses, tx_loop *loop) {
  const tx_plan *plan = arena->plan;
  tx_interval kernels = tx_kernels_in(plan, loop);
  for (int64_t k = kernels.low; k <= kernels.high; k++) {
    tx_stages operands = tx_loaded_stages(plan->graph, plan->kernels.items[k]);
    TX_EACH (stage, operands)
      if (tx_outlasts(*stage, loop))
        add_use(arena, &uses[kernels.high].reads, *stage);
    TX_EACH (exit, loop->exits) {
      if (k == kernels.low || k == kernels.high || (*exit)->twin == loop->condition)
        add_use(arena, &uses[k].reads, *exit);
      if (k == kernels.low)
        add_use(arena, &uses[k].writes, *exit);
    }
    if (loop->counter->base)
      add_use(arena, &uses[k].reads, loop->counter->base);
  }
}

static void keep_for_overlap(tx_arena *arena, tx_arena_use *uses, int collective) {
  int end = tx_end_of_overlap(arena->plan, collective);
  TX_EACH (stage, arena->plan->kernels.items[collective]->stages)
    add_use(arena, &uses[end].reads, (*stage)->operand);
}

static void lay_out_scratch(tx_plan *plan) {
  tx_context *context = plan->graph->context;
  tx_arena arena = {.plan = plan};
  tx_arena_use *uses = TX_NEW_ARRAY(context, tx_arena_use, plan->kernels.count);
  for (int k = 0; k < plan->kernels.count; k++)
    uses[k] = tx_arena_use_of(&arena, plan->kernels.items[k],
                              tx_loaded_stages(plan->graph, plan->kernels.items[k]));
  TX_EACH (loop, plan->graph->loops)
    keep_through(&arena, uses, *loop);
  for (int k = 0; k < plan->kernels.count; k++)
    if (tx_is_collective(plan->kernels.items[k]))
      keep_for_overlap(&arena, uses, k);
  plan->scratch_bytes = tx_arena_pack(context, &arena, uses, plan->kernels.count);
}

static void place_rounds(tx_plan *plan) {
  TX_EACH (loop, plan->graph->loops)
    if (tx_has_host_rounds(plan, *loop)) {
      plan->rounds_offset = tx_aligned_bytes(plan->scratch_bytes);
      plan->scratch_bytes = plan->rounds_offset + (size_t)plan->graph->loops.count * sizeof(int64_t);
      return;
    }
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
  const tx_liveness *liveness = tx_trace_liveness(plan, allocator.owners);
  TX_EACH (stage, graph->stages) {
    tx_liveness life = liveness[allocator.owners[(*stage)->id]->id];
    if (life.first_store >= 0 || life.last_read >= 0 || (*stage)->twin)
      buffer_for(&allocator, *stage);
  }
  keep_prepacked(plan);
  tx_join_phases(plan, liveness, allocator.owners);
  lay_out_scratch(plan);
  place_rounds(plan);
  plan->constants = allocator.constants.bytes;
  plan->constant_bytes = allocator.constants.length;
}
