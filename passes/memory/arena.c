#include "passes/memory/arena.h"
#include <stdlib.h>

tx_stages tx_loaded_stages(tx_graph *graph, const tx_kernel *kernel) {
  tx_stages all = {0}, distinct = {0};
  tx_exprs nodes = tx_kernel_nodes(graph, kernel);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_LOAD)
      TX_PUSH(graph->context, all, (*node)->stage);
  TX_EACH (store, kernel->stores)
    if (store->stage->base && !store->stage->base->is_blank &&
        tx_find_stage(kernel->stages, store->stage->base) < 0)
      TX_PUSH(graph->context, all, store->stage->base);
  tx_map seen = {0};
  TX_EACH (stage, all)
    if (!tx_map_get(&seen, *stage)) {
      tx_map_put(graph->context, &seen, *stage, *stage);
      TX_PUSH(graph->context, distinct, *stage);
    }
  return distinct;
}

tx_stages tx_needed_stages(tx_graph *graph, const tx_kernel *kernel) {
  tx_stages needed = tx_loaded_stages(graph, kernel);
  tx_exprs tested = tx_nodes(graph, kernel->conditions.items, kernel->conditions.count);
  TX_EACH (node, tested)
    if ((*node)->op == TX_OP_READ)
      TX_PUSH(graph->context, needed, (*node)->stage);
  return needed;
}

int tx_arena_tensor(tx_arena *arena, const tx_stage *stage) {
  tx_context *context = arena->plan->graph->context;
  tx_buffer *buffer = arena->plan->buffers[stage->id];
  if (buffer->home == TX_HOME_SCRATCH && !tx_map_get(&arena->positions, buffer)) {
    TX_PUSH(context, arena->buffers, buffer);
    tx_map_put(context, &arena->positions, buffer, (void *)(intptr_t)arena->buffers.count);
  }
  return (int)(intptr_t)tx_map_get(&arena->positions, buffer) - 1;
}

static void add_tensor(tx_arena *arena, tx_arena_tensors *tensors, const tx_stage *stage) {
  int tensor = tx_arena_tensor(arena, stage);
  if (tensor >= 0)
    TX_PUSH(arena->plan->graph->context, *tensors, tensor);
}

tx_arena_use tx_arena_use_of(tx_arena *arena, const tx_kernel *kernel, tx_stages operands) {
  tx_arena_use use = {0};
  TX_EACH (stage, operands)
    add_tensor(arena, &use.reads, *stage);
  TX_EACH (store, kernel->stores)
    add_tensor(arena, &use.writes, store->stage);
  return use;
}

// ---- Packing

typedef struct {
  tx_buffer *buffer;
  TX_VECTOR(tx_interval) ranges; // of launches, in order
} lifetime;

// One live range of a tensor that has its place.
typedef struct {
  size_t offset, end;
  tx_interval range;
} placed_range;

typedef TX_VECTOR(placed_range) placed_ranges; // in the order of their offsets

static lifetime *trace_lifetimes(tx_context *context, const tx_arena *arena, const tx_arena_use *launches,
                                 int count) {
  lifetime *lives = TX_NEW_ARRAY(context, lifetime, arena->buffers.count);
  for (int k = 0; k < arena->buffers.count; k++)
    lives[k].buffer = arena->buffers.items[k];
  for (int at = 0; at < count; at++) {
    TX_EACH (read, launches[at].reads)
      if (lives[*read].ranges.count > 0)
        lives[*read].ranges.items[lives[*read].ranges.count - 1].high = at;
    TX_EACH (write, launches[at].writes)
      TX_PUSH(context, lives[*write].ranges, (tx_interval){at, at});
  }
  return lives;
}

static bool is_live_within(const lifetime *life, tx_interval range) {
  TX_EACH (own, life->ranges)
    if (own->low <= range.high && range.low <= own->high)
      return true;
  return false;
}

// In the lowest gap that has room.
static void place(tx_context *context, placed_ranges *placed, const lifetime *life) {
  size_t offset = 0, bytes = life->buffer->bytes;
  TX_EACH (other, *placed) {
    if (offset + bytes <= other->offset)
      break;
    if (other->end > offset && is_live_within(life, other->range))
      offset = tx_aligned_bytes(other->end);
  }
  life->buffer->offset = offset;
  TX_EACH (range, life->ranges) {
    TX_PUSH(context, *placed, (placed_range){0});
    int at = placed->count - 1;
    for (; at > 0 && placed->items[at - 1].offset > offset; at--)
      placed->items[at] = placed->items[at - 1];
    placed->items[at] = (placed_range){offset, offset + bytes, *range};
  }
}

// Tensors of one size keep the order in which they were first used, in which first fit wastes nothing.
static int largest_first(const void *first, const void *second) {
  const lifetime *a = *(const lifetime *const *)first, *b = *(const lifetime *const *)second;
  if (a->buffer->bytes != b->buffer->bytes)
    return a->buffer->bytes > b->buffer->bytes ? -1 : 1;
  return (int)(a - b);
}

// The largest go first, since a small tensor that settled in a large one's place would spoil it.
size_t tx_arena_pack(tx_context *context, const tx_arena *arena, const tx_arena_use *launches, int count) {
  int tensors = arena->buffers.count;
  lifetime *lives = trace_lifetimes(context, arena, launches, count);
  const lifetime **order = TX_NEW_ARRAY(context, const lifetime *, tensors);
  for (int k = 0; k < tensors; k++)
    order[k] = &lives[k];
  qsort(order, (size_t)tensors, sizeof *order, largest_first);
  placed_ranges placed = {0};
  size_t size = 0;
  for (int k = 0; k < tensors; k++) {
    place(context, &placed, order[k]);
    size = TX_MAX(size, order[k]->buffer->offset + order[k]->buffer->bytes);
  }
  return size;
}
