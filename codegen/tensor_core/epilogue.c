// What follows a product. A warp takes 16 x 64 of its sums at a time: it computes the outputs in the sums'
// own layout, passes them through a slab, and has the copy engine store that, or stores it itself in the
// order of memory.
#include "codegen/tensor_core/tile.h"
#include "ir/affine.h"

enum { CHUNK_COLUMNS = 64, CHUNK_VALUES = 32 };

// In nodes.
enum { SHORT_EPILOGUE = 12, LONG_EPILOGUE = 40 };
// With more, the CUDA compiler would overlap chunks until it ran out of registers.
enum { FEW_STORES = 2 };

static int slab_columns(const tx_stage *stage) {
  return TX_MIN(TX_SWIZZLE_BYTES / tx_type_bytes(stage->type), CHUNK_COLUMNS);
}

// A kernel's parameters have room for no more (see passes/graph/arguments.h).
enum { MOST_OUTPUT_MAPS = 8 };

tx_outlet tx_open_outlet(const tx_tiling *tiling, tx_expr warp) {
  tx_emitter *emitter = tiling->emitter;
  const tx_kernel *kernel = emitter->kernel;
  tx_outlet outlet = {TX_NEW_ARRAY(emitter->context, tx_view, kernel->stores.count),
                      TX_NEW_ARRAY(emitter->context, const char *, kernel->stores.count)};
  bool is_hopper = tx_tensor_core_of(&emitter->plan->variant.target) == &tx_wgmma;
  TX_LINE(emitter, "%sOutlet outlet{outlets + %s * %d};", is_hopper ? "Hopper" : "", tx_text(emitter, warp),
          TX_WARP_OUTLET_BYTES);
  for (int k = 0; k < kernel->stores.count; k++)
    if (!is_hopper || emitter->plan->variant.unaligned || kernel->stores.count > MOST_OUTPUT_MAPS ||
        (!kernel->stores.items[k].is_summed &&
         !tx_find_output_view(emitter->graph, tiling->form, kernel->stores.items[k].stage,
                              kernel->stores.items[k].offset, &outlet.views[k])))
      return (tx_outlet){0};
  for (int k = 0; k < kernel->stores.count; k++) {
    if (kernel->stores.items[k].is_summed)
      continue;
    int sizes[TX_MAX_DOMAIN] = {0};
    sizes[tiling->form->rows[0]] = TX_CHUNK_ROWS;
    sizes[tiling->form->column] = slab_columns(kernel->stores.items[k].stage);
    outlet.maps[k] = tx_map_argument(tiling, &outlet.views[k], 0, sizes, true);
    TX_LINE(emitter, "if (thread == 128) prefetch_map(%s);", outlet.maps[k]);
  }
  return outlet;
}

void tx_close_outlet(const tx_tiling *tiling, const tx_outlet *outlet) {
  if (outlet->views)
    TX_LINE(tiling->emitter, "if (elect_one()) await_stores<0>();");
}

// Gives the name of an array of values for each store.
static const char **compute_chunk(const tx_chunk *chunk, tx_expr band, tx_expr first_sum) {
  tx_emitter *emitter = chunk->tiling->emitter;
  tx_graph *graph = emitter->graph;
  tx_fragment fragment;
  tx_kernel placed = tx_place_on_sums(chunk, *emitter->kernel, CHUNK_COLUMNS, &fragment);
  tx_elements elements = {.fragment = &fragment};
  const char **names = TX_NEW_ARRAY(emitter->context, const char *, placed.stores.count);
  for (int k = 0; k < placed.stores.count; k++) {
    TX_PUSH(emitter->context, elements.values, tx_value_to_store(&placed.stores.items[k]));
    names[k] = tx_users_name(emitter, placed.stores.items[k].stage->name, "values");
    TX_LINE(emitter, "%s %s[%d];", tx_cuda_type(elements.values.items[k]->type), names[k], CHUNK_VALUES);
  }
  tx_fetch_loads(emitter, &fragment, elements.values);
  tx_begin_elements(emitter, &elements);
  tx_expr at = tx_sum_number(graph, &fragment);
  if (chunk->tiling->row_results.count > 0)
    tx_name_row_results(chunk->tiling, tx_remainder(graph, tx_quotient(graph, at, 2), 2));
  for (int k = 0; k < emitter->kernel->reductions.count; k++) {
    tx_expr result = emitter->kernel->reductions.items[k].result;
    tx_expr first = tx_plus(graph, first_sum, k * chunk->tiling->warp_columns / 2);
    const char *sum = tx_format(emitter->context, "sums[%s][%s]", tx_text(emitter, band),
                                tx_text(emitter, tx_add(graph, first, at)));
    tx_name_as(emitter, result,
               tx_is_float(result->type)
                   ? sum
                   : tx_format(emitter->context, "%s(%s)", tx_cuda_type(result->type), sum),
               tx_open_loops(emitter));
  }
  tx_declare_shared(emitter, elements.values);
  for (int k = 0; k < placed.stores.count; k++) {
    const char *value = tx_text(emitter, elements.values.items[k]);
    TX_LINE(emitter, "%s[%s] = %s;", names[k], tx_text(emitter, at), value);
  }
  tx_end_elements(emitter, &elements);
  return names;
}

static bool runs_along(const tx_chunk *chunk, tx_expr offset, int axis) {
  int64_t stride = 0;
  return tx_stride_along(chunk->tiling->emitter->graph, offset, chunk->tiling->form->axes[axis], &stride) &&
         stride == 1;
}

static int copy_width(const tx_chunk *chunk, const tx_kernel_store *store) {
  tx_emitter *emitter = chunk->tiling->emitter;
  tx_expr column = chunk->tiling->form->axes[chunk->tiling->form->column];
  int width =
      emitter->plan->variant.unaligned || !runs_along(chunk, store->offset, chunk->tiling->form->column)
          ? 1
          : 16 / tx_type_bytes(store->stage->type);
  while (tx_known_divisor(tx_subtract(emitter->graph, store->offset, column)) % width != 0 ||
         tx_known_divisor(tx_extent(column)) % width != 0)
    width /= 2;
  return width * tx_type_bytes(store->stage->type) < 4 ? 1 : width;
}

static void copy_slab_out(const tx_chunk *chunk, const tx_kernel_store *store, int first_column) {
  tx_emitter *emitter = chunk->tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = chunk->tiling->form;
  int width = copy_width(chunk, store), across = slab_columns(store->stage) / width,
      rounds = TX_CHUNK_ROWS * across / 32, unroll = TX_MIN(rounds, 8);
  tx_expr first = rounds == unroll ? tx_integer(graph, 0)
                                   : tx_open_range(emitter, "round", tx_integer(graph, 0),
                                                   tx_integer(graph, rounds / unroll), 1);
  if (rounds == unroll)
    tx_open(emitter, NULL);
  first = tx_binary(graph, TX_OP_MIN, first, tx_integer(graph, rounds / unroll - 1));
  tx_expr step = tx_loop_index(emitter, TX_LOOP_STEP, unroll), point[TX_MAX_DOMAIN];
  tx_open_loop(emitter, step);
  tx_expr at =
      tx_add(graph, tx_times(graph, tx_add(graph, tx_times(graph, first, unroll), step), 32), chunk->lane);
  bool downward = runs_along(chunk, store->offset, form->rows[0]);
  tx_expr row = downward ? tx_remainder(graph, at, TX_CHUNK_ROWS) : tx_quotient(graph, at, across);
  tx_expr column = tx_times(
      graph, downward ? tx_quotient(graph, at, TX_CHUNK_ROWS) : tx_remainder(graph, at, across), width);
  tx_expr exists = tx_locate_in_chunk(chunk, row, tx_plus(graph, column, first_column), point);
  const char *element = tx_memory_type(store->stage->type),
             *type = width > 1 ? tx_format(emitter->context, "Vector<%s, %d>", element, width) : element;
  const char *row_text = tx_text(emitter, row), *column_text = tx_text(emitter, column);
  TX_LINE(emitter, "const auto value = *reinterpret_cast<const %s *>(outlet.at<%s>(%s, %s));", type, element,
          row_text, column_text);
  tx_open_if(emitter, exists);
  const char *offset =
      tx_text(emitter, tx_substitute(graph, store->offset, form->axes, point, form->outputs));
  TX_LINE(emitter, "*reinterpret_cast<%s *>(&%s[%s]) = value;", type,
          tx_pointer_to(emitter, store->stage, true), offset);
  tx_close(emitter);
  tx_close(emitter);
  tx_close(emitter);
}

// Each lane ends up with two neighbouring columns.
static void store_band(const tx_chunk *chunk, const tx_kernel_store *store, const char *values) {
  tx_emitter *emitter = chunk->tiling->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr zero = tx_integer(graph, 0), point[TX_MAX_DOMAIN];
  const char *exists[2];
  for (int half = 0; half < 2; half++)
    exists[half] = tx_text(
        emitter,
        tx_locate_in_chunk(chunk, tx_plus(graph, tx_quotient(graph, chunk->lane, 4), (int64_t)8 * half), zero,
                           point));
  const char *pair = tx_unique_name(emitter, "band_sums");
  TX_LINE(emitter, "float %s[2];", pair);
  TX_LINE(emitter, "sum_columns(%s, %s, %s, %s);", pair, values, exists[0], exists[1]);
  tx_store_column_sums(chunk, store, tx_times(graph, chunk->lane, 2), pair);
}

static void store_chunk(const tx_chunk *chunk, const tx_outlet *outlet, int k, const char *values) {
  tx_emitter *emitter = chunk->tiling->emitter;
  const tx_kernel_store *store = &emitter->kernel->stores.items[k];
  int columns = slab_columns(store->stage);
  for (int first = 0; first < CHUNK_COLUMNS; first += columns) {
    TX_LINE(emitter, "outlet.fill<%s, %d%s>(%s + %d);", tx_memory_type(store->stage->type), columns,
            outlet->views ? ", true" : "", values, first / 2);
    if (!outlet->views) {
      copy_slab_out(chunk, store, first);
      continue;
    }
    tx_expr point[TX_MAX_DOMAIN];
    tx_locate_in_chunk(chunk, tx_integer(emitter->graph, 0), tx_integer(emitter->graph, first), point);
    const char *box = tx_box_at(chunk->tiling, &outlet->views[k], point);
    TX_LINE(emitter, "if (elect_one()) store_box(shared_address(outlet.slab()), %s, %s);", outlet->maps[k],
            box);
  }
}

// Registers cannot be indexed, so a rolled loop moves each chunk's sums to the front. That is worth the
// quicker compilation where the work is hidden under another tile's products, or is long anyway.
static bool rolls_chunks(const tx_emitter *emitter) {
  tx_exprs values = {0};
  TX_EACH (store, emitter->kernel->stores)
    TX_PUSH(emitter->context, values, store->value);
  return values.count > FEW_STORES || tx_nodes(emitter->graph, values.items, values.count).count >
                                          (emitter->schedule->alternates ? SHORT_EPILOGUE : LONG_EPILOGUE);
}

void tx_finish_tile(const tx_tiling *tiling, const tx_outlet *outlet, const tx_job *job, tx_expr top,
                    int bands) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  int chunks = tiling->warp_columns / CHUNK_COLUMNS;
  bool rolls = chunks > 1 && rolls_chunks(emitter);
  // Bands share what is loaded for their columns.
  tx_expr across = tx_open_count(emitter, rolls ? "ROLLED" : "UNROLL", "chunk", chunks),
          band = tx_open_count(emitter, "UNROLL", "band", bands);
  tx_chunk chunk = {tiling, job, tx_remainder(graph, emitter->thread, 32),
                    tx_add(graph, top, tx_times(graph, band, tiling->band_distance)),
                    tx_times(graph, across, CHUNK_COLUMNS)};
  const char **values = compute_chunk(&chunk, band, tx_times(graph, across, rolls ? 0 : CHUNK_VALUES));
  for (int k = 0; k < emitter->kernel->stores.count; k++)
    if (emitter->kernel->stores.items[k].is_summed)
      store_band(&chunk, &emitter->kernel->stores.items[k], values[k]);
    else
      store_chunk(&chunk, outlet, k, values[k]);
  if (rolls)
    TX_LINE(emitter, "shift_down<%d>(sums[%s]);", CHUNK_VALUES, tx_text(emitter, band));
  tx_close(emitter);
  tx_close(emitter);
}
