// map: every element on its own, as one flat run or in tiles.
#include "passes/schedule/map.h"
#include "codegen/fragment.h"
#include "ir/affine.h"

// Stores the elements from `first` on, as far as the run's first `count`.
static void store_run(tx_emitter *emitter, tx_fragment fragment, tx_expr first, tx_expr count) {
  fragment.column = tx_add(emitter->graph, first, fragment.lane);
  fragment.valid = tx_below(emitter->graph, first, count);
  tx_emit_stores(emitter, &fragment, 0);
}

static void emit_flat(tx_emitter *emitter, const tx_thread_params *params) {
  tx_graph *graph = emitter->graph;
  int width = params->vector, per_block = params->threads * params->unroll;
  tx_expr count = tx_extent(emitter->kernel->column);
  tx_expr whole = tx_times(graph, tx_quotient(graph, count, width), width);
  tx_set_blocks(emitter, tx_quotient_up(graph, count, (int64_t)per_block * width));

  tx_expr start = tx_add(graph, tx_times(graph, emitter->block, per_block), emitter->thread);
  tx_fragment vectors = tx_new_fragment(emitter, params->unroll, width);
  tx_expr vector = tx_add(graph, tx_define_index(emitter, "vector", start),
                          tx_times(graph, vectors.step, params->threads));
  store_run(emitter, vectors, tx_times(graph, vector, width), whole);
  if (whole == count)
    return;

  TX_LINE(emitter, "// The few elements after the last whole vector.");
  tx_open_if(emitter, tx_below(graph, emitter->block, tx_integer(graph, 1)));
  store_run(emitter, tx_new_fragment(emitter, 1, 1), tx_add(graph, whole, emitter->thread), count);
  tx_close(emitter);
}

typedef struct {
  tx_emitter *emitter;
  const tx_thread_params *params;
  tx_exprs transposed;
  int height, width;
  tx_expr top, left; // its first row and column
  tx_kernel filler;  // stores the transposed loads in shared memory
} tiler;

static tx_expr through_shared(void *state, tx_expr original, tx_expr node) {
  tiler *tiler = state;
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  if (!tx_is_among(tiler->transposed, original))
    return node;
  int padding = tx_transposed_padding(node->type),
      bytes = tx_transposed_bytes(tiler->params, node->type, padding);
  tx_stage *tile = tx_shared_stage(emitter, original->stage, node->type, bytes);
  tx_expr left = tx_times(graph, tx_remainder(graph, kernel->column, tiler->width), tiler->height + padding);
  tx_expr offset = tx_add(graph, left, tx_remainder(graph, kernel->row, tiler->height));
  tx_expr yes = tx_boolean(graph, true);
  TX_PUSH(emitter->context, tiler->filler.stores,
          (tx_kernel_store){.stage = tile, .offset = offset, .wanted = yes, .value = original});
  return tx_load(graph, tile, offset, yes, 1, tx_integer(graph, 0));
}

static tx_fragment place_in_tile(const tiler *tiler, tx_fragment fragment, tx_expr row, tx_expr column,
                                 bool down) {
  tx_graph *graph = tiler->emitter->graph;
  tx_place_fragment(tiler->emitter, &fragment, tx_add(graph, tiler->top, row),
                    tx_add(graph, tiler->left, column), down);
  return fragment;
}

// The fragment in which a thread's lanes run down the tile.
static tx_fragment fragment_downward(const tiler *tiler) {
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  const tx_thread_params *params = tiler->params;
  int lanes = tx_aligned_width(tx_extent(emitter->kernel->row), TX_MIN(params->vector, tiler->height));
  tx_fragment fragment = tx_new_fragment(emitter, params->unroll * params->vector / lanes, lanes);
  tx_expr vector = tx_add(graph, tx_times(graph, fragment.step, params->threads), emitter->thread);
  tx_expr row = tx_times(graph, tx_remainder(graph, vector, tiler->height / lanes), lanes);
  return place_in_tile(tiler, fragment, row, tx_quotient(graph, vector, tiler->height / lanes), true);
}

static tx_fragment fragment_across(const tiler *tiler) {
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  const tx_thread_params *params = tiler->params;
  tx_fragment fragment = tx_new_fragment(emitter, params->unroll, params->vector);
  tx_expr top = tx_times(graph, tx_quotient(graph, emitter->thread, params->threads_per_row), params->unroll);
  tx_expr left =
      tx_times(graph, tx_remainder(graph, emitter->thread, params->threads_per_row), params->vector);
  return place_in_tile(tiler, fragment, tx_add(graph, top, fragment.step), left, false);
}

// The other operands are asked for first, so that they are on their way while the tile is filled.
static void transpose_loads(tiler *tiler, const tx_fragment *across) {
  tx_emitter *emitter = tiler->emitter;
  tx_kernel *kernel = tx_duplicate(emitter->context, emitter->kernel, 1, sizeof *kernel);
  tiler->filler = (tx_kernel){.name = kernel->name, .row = kernel->row, .column = kernel->column};
  tx_kernel_rewrite(emitter->graph, kernel, through_shared, tiler);
  emitter->kernel = kernel;
  tx_kernel placed = tx_kernel_on(emitter, across);
  tx_exprs nodes = tx_kernel_nodes(emitter->graph, &placed), early = {0};
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_LOAD && !tx_map_get(&emitter->pointers, (*node)->stage) &&
        !(((*node)->operands[0]->contents | (*node)->operands[1]->contents) & TX_HAS_DATA))
      TX_PUSH(emitter->context, early, *node);
  tx_fetch_loads(emitter, across, early);

  tx_fragment downward = fragment_downward(tiler);
  emitter->kernel = &tiler->filler;
  tx_emit_stores(emitter, &downward, 0);
  emitter->kernel = kernel;
  TX_LINE(emitter, "__syncthreads();");
}

// The first tile of a row takes the few elements after its last whole vector.
static void store_tails(const tiler *tiler, tx_fragment vectors, tx_expr whole) {
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  tx_fragment tails = tx_new_fragment(emitter, tiler->params->unroll, 1);
  tx_expr column = tx_add(graph, whole, tx_remainder(graph, emitter->thread, tiler->params->threads_per_row));
  tx_place_fragment(emitter, &tails, vectors.row, column, false);
  tx_open_if(emitter, tx_below(graph, tiler->left, tx_integer(graph, 1)));
  tx_emit_stores(emitter, &tails, 0);
  tx_close(emitter);
}

static void emit_tiles(tx_emitter *emitter, const tx_thread_params *params, tx_exprs transposed) {
  tx_graph *graph = emitter->graph;
  tiler tiler = {emitter, params, transposed, .height = tx_map_tile_rows(params),
                 .width = params->threads_per_row * params->vector};
  tx_expr tiles[] = {tx_quotient_up(graph, tx_extent(emitter->kernel->row), tiler.height),
                     tx_quotient_up(graph, tx_extent(emitter->kernel->column), tiler.width)},
          tile[2];
  tx_set_blocks(emitter, tx_product(graph, tiles, 2));
  tx_unflatten(graph, emitter->block, tiles, 2, tile);
  tiler.top = tx_times(graph, tx_define_index(emitter, "top", tile[0]), tiler.height);
  tiler.left = tx_times(graph, tx_define_index(emitter, "left", tile[1]), tiler.width);
  tx_fragment fragment = fragment_across(&tiler);
  tx_expr columns = tx_extent(emitter->kernel->column),
          whole = tx_times(graph, tx_quotient(graph, columns, params->vector), params->vector);
  if (whole != columns)
    fragment.valid = tx_and(graph, fragment.row_valid,
                            tx_below(graph, tx_subtract(graph, fragment.column, fragment.lane), whole));
  if (transposed.count > 0)
    transpose_loads(&tiler, &fragment);
  tx_emit_stores(emitter, &fragment, 0);
  if (whole != columns)
    store_tails(&tiler, fragment, whole);
}

static void emit(tx_emitter *emitter) {
  const tx_lowered_map *map = emitter->kernel->lowered;
  if (map->is_tiled)
    emit_tiles(emitter, emitter->params, map->transposed);
  else
    emit_flat(emitter, emitter->params);
}

const tx_template tx_map_template = {
    .name = "map",
    .reason = "each element is computed on its own",
    .works_in_place = true,
    .takes_batches = true,
    .estimate = tx_estimate_map,
    .lower = tx_lower_map,
    .list_schedules = tx_list_map,
    .describe = tx_describe_threads,
    .emit = emit,
};
