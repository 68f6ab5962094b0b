// map: every element on its own, as one flat run or in tiles.
#include "passes/schedule/map.h"
#include "codegen/fragment.h"
#include "ir/affine.h"

// The fragment whose elements are at these places in the run, as far as its first `count`.
static tx_fragment flat_fragment(tx_graph *graph, tx_expr step, tx_expr lane, tx_expr first, tx_expr count) {
  return (tx_fragment){.step = step,
                       .lane = lane,
                       .row = tx_integer(graph, 0),
                       .column = tx_add(graph, first, lane),
                       .row_valid = tx_boolean(graph, true),
                       .valid = tx_below(graph, first, count)};
}

static void emit_flat(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  int threads = emitter->schedule->threads, width = ((const tx_map_params *)emitter->params)->vector,
      unroll = ((const tx_map_params *)emitter->params)->unroll;
  tx_expr count = tx_extent(emitter->kernel->column);
  tx_expr whole = tx_times(graph, tx_quotient(graph, count, width), width), zero = tx_integer(graph, 0);
  tx_set_blocks(emitter, tx_quotient_up(graph, count, (int64_t)threads * unroll * width));

  tx_expr start = tx_add(graph, tx_times(graph, emitter->block, (int64_t)threads * unroll), emitter->thread);
  tx_expr step = tx_loop_index(emitter, TX_LOOP_STEP, unroll),
          lane = tx_loop_index(emitter, TX_LOOP_LANE, width);
  tx_expr vector = tx_add(graph, tx_define_index(emitter, "vector", start), tx_times(graph, step, threads));
  tx_fragment vectors = flat_fragment(graph, step, lane, tx_times(graph, vector, width), whole);
  tx_emit_stores(emitter, &vectors, 0);
  if (whole == count)
    return;

  TX_LINE(emitter, "// The few elements after the last whole vector.");
  tx_open_if(emitter, tx_below(graph, emitter->block, tx_integer(graph, 1)));
  tx_fragment rest = flat_fragment(graph, zero, zero, tx_add(graph, whole, emitter->thread), count);
  tx_emit_stores(emitter, &rest, 0);
  tx_close(emitter);
}

typedef struct {
  tx_emitter *emitter;
  int height, width;
  tx_expr top, left; // in tiles
  tx_kernel filler;  // stores the transposed loads in shared memory
} tiler;

// A column of the tile is padded by a word, so that a row of it lies in different banks.
static tx_expr through_shared(void *state, tx_expr original, tx_expr node) {
  tiler *tiler = state;
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = emitter->kernel;
  TX_EACH (load, ((const tx_lowered_map *)kernel->lowered)->transposed) {
    if (*load != original)
      continue;
    int pitch = tiler->height + TX_MAX(4 / tx_type_bytes(node->type), 1);
    tx_stage *tile = tx_shared_stage(emitter, original->stage, node->type, (int64_t)tiler->width * pitch);
    tx_expr offset = tx_add(graph, tx_times(graph, tx_remainder(graph, kernel->column, tiler->width), pitch),
                            tx_remainder(graph, kernel->row, tiler->height));
    tx_expr yes = tx_boolean(graph, true);
    TX_PUSH(emitter->context, tiler->filler.stores,
            (tx_kernel_store){.stage = tile, .offset = offset, .wanted = yes, .value = original});
    return tx_load(graph, tile, offset, yes, 1, tx_integer(graph, 0));
  }
  return node;
}

// The fragment in which a thread's lanes run down the tile.
static tx_fragment fragment_downward(const tiler *tiler) {
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  const tx_map_params *params = emitter->params;
  tx_expr rows = tx_extent(emitter->kernel->row);
  int lanes = TX_MIN(params->vector, tiler->height);
  while (tx_known_divisor(rows) % lanes != 0)
    lanes /= 2;
  tx_fragment fragment = {.step =
                              tx_loop_index(emitter, TX_LOOP_STEP, params->unroll * params->vector / lanes),
                          .lane = tx_loop_index(emitter, TX_LOOP_LANE, lanes)};
  tx_expr vector = tx_add(graph, tx_times(graph, fragment.step, params->threads), emitter->thread);
  tx_expr first = tx_add(graph, tx_times(graph, tiler->top, tiler->height),
                         tx_times(graph, tx_remainder(graph, vector, tiler->height / lanes), lanes));
  fragment.row = tx_add(graph, first, fragment.lane);
  fragment.column = tx_add(graph, tx_times(graph, tiler->left, tiler->width),
                           tx_quotient(graph, vector, tiler->height / lanes));
  fragment.row_valid = tx_below(graph, first, rows);
  fragment.valid =
      tx_and(graph, fragment.row_valid, tx_below(graph, fragment.column, tx_extent(emitter->kernel->column)));
  return fragment;
}

static tx_fragment fragment_across(const tiler *tiler) {
  tx_emitter *emitter = tiler->emitter;
  tx_graph *graph = emitter->graph;
  const tx_map_params *params = emitter->params;
  tx_fragment fragment = {.step = tx_loop_index(emitter, TX_LOOP_STEP, params->unroll),
                          .lane = tx_loop_index(emitter, TX_LOOP_LANE, params->vector)};
  tx_expr band =
      tx_times(graph, tx_quotient(graph, emitter->thread, params->threads_per_row), params->unroll);
  tx_expr first =
      tx_add(graph, tx_times(graph, tiler->left, tiler->width),
             tx_times(graph, tx_remainder(graph, emitter->thread, params->threads_per_row), params->vector));
  fragment.row =
      tx_add(graph, tx_times(graph, tiler->top, tiler->height), tx_add(graph, band, fragment.step));
  fragment.column = tx_add(graph, first, fragment.lane);
  fragment.row_valid = tx_below(graph, fragment.row, tx_extent(emitter->kernel->row));
  fragment.valid =
      tx_and(graph, fragment.row_valid, tx_below(graph, first, tx_extent(emitter->kernel->column)));
  return fragment;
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

// Rows are whole vectors.
static void emit_tiles(tx_emitter *emitter) {
  tx_graph *graph = emitter->graph;
  const tx_map_params *params = emitter->params;
  tiler tiler = {.emitter = emitter,
                 .height = params->threads / params->threads_per_row * params->unroll,
                 .width = params->threads_per_row * params->vector};
  tx_expr tiles[] = {tx_quotient_up(graph, tx_extent(emitter->kernel->row), tiler.height),
                     tx_quotient_up(graph, tx_extent(emitter->kernel->column), tiler.width)},
          tile[2];
  tx_set_blocks(emitter, tx_product(graph, tiles, 2));
  tx_unflatten(graph, emitter->block, tiles, 2, tile);
  tiler.top = tx_define_index(emitter, "top", tile[0]);
  tiler.left = tx_define_index(emitter, "left", tile[1]);
  tx_fragment fragment = fragment_across(&tiler);
  if (((const tx_lowered_map *)emitter->kernel->lowered)->transposed.count > 0)
    transpose_loads(&tiler, &fragment);
  tx_emit_stores(emitter, &fragment, 0);
}

static void emit(tx_emitter *emitter) {
  if (((const tx_map_params *)emitter->params)->threads_per_row > 0)
    emit_tiles(emitter);
  else
    emit_flat(emitter);
}

const tx_template tx_map_template = {
    .name = "map",
    .reason = "each element is computed on its own",
    .works_in_place = true,
    .estimate = tx_estimate_map,
    .lower = tx_lower_map,
    .list_schedules = tx_list_map,
    .describe = tx_describe_map,
    .emit = emit,
};
