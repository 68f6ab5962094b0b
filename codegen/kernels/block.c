// block: loads its problems' tensors into shared memory, runs each phase there, and stores those that are
// needed afterwards. Loading and storing are phases like the others, and barriers part them.
#include "passes/schedule/block.h"
#include "codegen/fragment.h"

enum { MOST_STEPS = 16, UNROLLED_NODES = 512 };

typedef struct {
  tx_emitter *emitter;
  const tx_block_params *params;
  const tx_phases *phases;
  tx_expr problem, slot; // among all, and among the block's
  tx_stage **shared;     // for each held tensor
} block_writer;

// Its position among the held tensors, or -1.
static int find_held(const block_writer *b, const tx_stage *stage) {
  tx_buffer *const *buffers = b->emitter->plan->buffers;
  TX_EACH (held, b->phases->held)
    if (buffers[held->stage->id] == buffers[stage->id])
      return (int)(held - b->phases->held.items);
  return -1;
}

static tx_expr shared_offset(const block_writer *b, int k, tx_expr offset) {
  tx_graph *graph = b->emitter->graph;
  const tx_held_tensor *held = &b->phases->held.items[k];
  tx_expr dense = tx_add(graph, tx_times(graph, b->slot, held->elements),
                         tx_offset_in_problem(graph, held, b->problem, offset));
  return tx_add(
      graph, dense,
      tx_times(graph, tx_quotient(graph, dense, tx_elements_before_gap(held)), tx_gap_elements(held)));
}

static tx_expr load_from_shared(void *state, tx_expr original, tx_expr node) {
  const block_writer *b = state;
  int k = original->op == TX_OP_LOAD && node->op == TX_OP_LOAD ? find_held(b, node->stage) : -1;
  return k < 0 ? node
               : tx_load(b->emitter->graph, b->shared[k], shared_offset(b, k, node->operands[0]),
                         node->operands[1], 1, node->operands[3]);
}

static void use_shared_memory(const block_writer *b, tx_kernel *map, bool for_loads, bool for_stores) {
  TX_UNSHARE(b->emitter->context, map->stores);
  if (for_loads)
    tx_kernel_rewrite(b->emitter->graph, map, load_from_shared, (void *)b);
  for (tx_kernel_store *store = map->stores.items;
       for_stores && store < map->stores.items + map->stores.count; store++) {
    int k = find_held(b, store->stage);
    store->offset = shared_offset(b, k, store->offset);
    store->stage = b->shared[k];
  }
}

static void run_phase(const block_writer *b, tx_kernel map) {
  tx_emitter *emitter = b->emitter;
  tx_graph *graph = emitter->graph;
  int threads = b->params->threads, problems = b->params->problems;
  int64_t elements = tx_most_values(map.column), turns = tx_divide_up(problems * elements, threads);
  int64_t most_steps = TX_MIN(TX_MAX(UNROLLED_NODES / tx_kernel_nodes(graph, &map).count, 1), MOST_STEPS);
  int steps = (int)tx_divide_up(turns, tx_divide_up(turns, most_steps));
  tx_expr first = tx_times(graph, emitter->block, problems);
  tx_kernel_substitute(graph, &map, &b->problem, (tx_expr[]){tx_add(graph, first, b->slot)}, 1);
  map.row = b->slot;
  emitter->kernel = &map;
  tx_open(emitter, NULL);
  tx_expr turn = tx_open_count(emitter, "ROLLED", "turn", (int)tx_divide_up(turns, steps));
  tx_fragment fragment = tx_new_fragment(emitter, steps, 1);
  tx_expr at =
      tx_add(graph, tx_times(graph, tx_add(graph, tx_times(graph, turn, steps), fragment.step), threads),
             emitter->thread);
  tx_place_fragment(emitter, &fragment, tx_quotient(graph, at, elements), tx_remainder(graph, at, elements),
                    false);
  fragment.valid = fragment.row_valid = tx_and(
      graph, fragment.valid, tx_below(graph, tx_add(graph, first, fragment.row), tx_extent(b->problem)));
  tx_emit_stores(emitter, &fragment, 0);
  tx_close(emitter);
  tx_close(emitter);
  emitter->kernel = emitter->schedule->kernel;
}

static void copy_held(const block_writer *b, const tx_held_tensor *held, bool is_inwards) {
  tx_graph *graph = b->emitter->graph;
  tx_expr element = tx_fresh_index(graph, tx_integer(graph, held->elements)), yes = tx_boolean(graph, true),
          offset = tx_add(graph, tx_times(graph, b->problem, held->elements), element);
  tx_kernel copy = {.row = b->problem, .column = element};
  TX_PUSH(graph->context, copy.stores,
          (tx_kernel_store){held->stage, offset, yes,
                            .value = tx_load(graph, held->stage, offset, yes, 1, tx_integer(graph, 0))});
  use_shared_memory(b, &copy, !is_inwards, is_inwards);
  run_phase(b, copy);
}

static void emit(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_block_params *params = emitter->params;
  const tx_phases *phases = emitter->kernel->phases;
  block_writer b = {emitter,
                    params,
                    phases,
                    emitter->kernel->row,
                    tx_fresh_index(graph, tx_integer(graph, params->problems)),
                    TX_NEW_ARRAY(emitter->context, tx_stage *, phases->held.count)};
  tx_set_blocks(emitter, tx_quotient_up(graph, tx_extent(b.problem), params->problems));
  TX_EACH (held, phases->held) {
    b.shared[held - phases->held.items] =
        tx_shared_stage(emitter, held->stage, held->stage->type, tx_held_bytes(held, params->problems));
    if (held->is_loaded)
      copy_held(&b, held, true);
  }
  TX_EACH (phase, phases->maps) {
    tx_kernel map = *phase;
    use_shared_memory(&b, &map, true, true);
    TX_LINE(emitter, "__syncthreads();");
    run_phase(&b, map);
  }
  TX_LINE(emitter, "__syncthreads();");
  TX_EACH (held, phases->held)
    if (held->is_stored)
      copy_held(&b, held, false);
}

const tx_template tx_block_template = {
    .name = "block",
    .reason = "its problems are small and independent, so each stays in one block",
    .takes_phases = true,
    .estimate = tx_estimate_block,
    .list_schedules = tx_list_block,
    .describe = tx_describe_block,
    .emit = emit,
};
