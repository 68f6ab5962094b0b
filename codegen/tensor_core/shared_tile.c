#include "codegen/tensor_core/shared_tile.h"
#include <inttypes.h>

typedef struct {
  tx_emitter *emitter;
  tx_slabs slabs;
  tx_expr offset; // of the kernel's element in a slab
} stager;

static tx_stage *add_slab(stager *stager, tx_stage *tensor, bool is_output) {
  tx_emitter *emitter = stager->emitter;
  tx_stage *stand_in = tx_shared_stage(emitter, tensor, tensor->type, stager->slabs.count);
  TX_PUSH(emitter->context, stager->slabs.list, (tx_slab){tensor, stand_in, is_output});
  return stand_in;
}

static tx_expr stage_load(void *state, tx_expr original, tx_expr node) {
  stager *stager = state;
  tx_graph *graph = stager->emitter->graph;
  if (original->op != TX_OP_LOAD ||
      !tx_is_dense(graph, stager->emitter->kernel, original->operands[0], original->operands[1]))
    return node;
  return tx_load(graph, add_slab(stager, node->stage, false), stager->offset, node->operands[1], 1,
                 node->operands[3]);
}

static void copy_slabs(tx_emitter *emitter, const tx_slabs *slabs, bool outputs) {
  TX_EACH (slab, slabs->list) {
    if (slab->is_output != outputs)
      continue;
    const char *first = tx_text(emitter, slabs->first), *available = tx_text(emitter, slabs->available);
    const char *ends[] = {
        tx_pointer_to(emitter, slab->stand_in, !outputs),
        tx_format(emitter->context, "&%s[%s]", tx_pointer_to(emitter, slab->tensor, outputs), first)};
    TX_LINE(emitter, "copy_slab<%d, %" PRId64 ">(%s, %s, %s);", emitter->schedule->threads, slabs->count,
            ends[outputs], ends[!outputs], available);
  }
}

tx_slabs tx_load_slabs(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  tx_kernel *kernel = tx_duplicate(emitter->context, emitter->kernel, 1, sizeof *kernel);
  int64_t columns = tx_extent(kernel->column)->value.integer,
          rows = emitter->schedule->threads / emitter->schedule->threads_per_row;
  stager stager = {
      emitter,
      {.count = rows * columns},
      tx_add(graph, tx_times(graph, tx_remainder(graph, kernel->row, rows), columns), kernel->column)};
  stager.slabs.first = tx_times(graph, emitter->block, stager.slabs.count);
  stager.slabs.available =
      tx_subtract(graph, tx_times(graph, tx_extent(kernel->row), columns), stager.slabs.first);
  stager.slabs.available =
      tx_binary(graph, TX_OP_MIN, stager.slabs.available, tx_integer(graph, stager.slabs.count));

  tx_kernel_rewrite(graph, kernel, stage_load, &stager);
  TX_EACH (store, kernel->stores)
    if (tx_is_dense(graph, kernel, store->offset, store->wanted)) {
      store->stage = add_slab(&stager, store->stage, true);
      store->offset = stager.offset;
    }
  emitter->kernel = kernel;
  copy_slabs(emitter, &stager.slabs, false);
  TX_LINE(emitter, "__syncthreads();");
  return stager.slabs;
}

void tx_store_slabs(tx_emitter *emitter, const tx_slabs *slabs) {
  TX_LINE(emitter, "__syncthreads();");
  copy_slabs(emitter, slabs, true);
}
