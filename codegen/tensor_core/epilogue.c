#include "codegen/tensor_core/epilogue.h"
#include "codegen/tensor_core/copy.h"
#include "codegen/tensor_core/tile_loads.h"
#include "ir/affine.h"

enum { SUBTILE_VALUES = TX_ACCUMULATOR_ROWS * TX_SUBTILE_COLUMNS / 32 }; // of a thread

const char *tx_staging_address(const tx_tiling *tiling, tx_expr warp) {
  return tx_format(tiling->emitter->context, "shared_array<char>(%d) + %s * %d", tiling->tile->staging,
                   tx_text(tiling->emitter, warp), TX_STAGING_BYTES);
}

const char *tx_declare_staging(const tx_tiling *tiling, tx_expr warp) {
  TX_LINE(tiling->emitter, "%s staging{%s};", tiling->tile->family->staging_buffer,
          tx_staging_address(tiling, warp));
  return "staging";
}

tx_epilogue_writer tx_prepare_epilogue(const tx_tiling *tiling, const tx_epilogue *plan,
                                       const char *staging) {
  tx_emitter *emitter = tiling->emitter;
  const tx_tensor_core *family = tiling->tile->family;
  tx_epilogue_writer writer = {
      tiling, plan, staging, .maps = TX_NEW_ARRAY(emitter->context, const char *, plan->kernel.stores.count)};
  for (int k = 0; plan->by_tma && k < plan->kernel.stores.count; k++) {
    if (plan->kernel.stores.items[k].is_summed)
      continue;
    int sizes[TX_MAX_DOMAIN] = {0};
    sizes[tiling->form->rows[0]] = TX_ACCUMULATOR_ROWS;
    sizes[tiling->form->column] = tx_staged_columns(plan->kernel.stores.items[k].stage);
    writer.maps[k] = tx_map_argument(tiling, &plan->paths[k].view, 0, sizes, true);
    TX_LINE(emitter, "if (thread == %d) prefetch_tensor_map(%s);", 32 * family->producer_warps,
            writer.maps[k]);
  }
  return writer;
}

tx_epilogue_writer tx_begin_epilogues(const tx_tiling *tiling, const tx_epilogue *plan, tx_expr warp) {
  tx_epilogue_writer writer = tx_prepare_epilogue(tiling, plan, tx_declare_staging(tiling, warp));
  writer.load_maps = tiling->tile->loads ? tx_declare_load_buffer(tiling, plan, warp) : NULL;
  return writer;
}

void tx_end_epilogues(const tx_epilogue_writer *writer) {
  if (writer->plan->by_tma)
    TX_LINE(writer->tiling->emitter, "if (elect_one()) tma_store_wait<0>();");
}

void tx_name_row_results(tx_emitter *emitter, const tx_accumulators *accumulators, tx_expr half) {
  TX_EACH (result, accumulators->row_results)
    tx_name_as(emitter, result->variable,
               tx_format(emitter->context, "%s[%s]", result->array, tx_text(emitter, half)), TX_LOOP_STEP);
}

void tx_store_row_results(const tx_subtile *subtile, tx_kernel stores, const tx_accumulators *accumulators) {
  tx_emitter *emitter = subtile->tiling->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr half = tx_loop_index(emitter, TX_LOOP_STEP, 2), point[TX_MAX_DOMAIN];
  tx_expr exists = tx_locate_in_subtile(subtile, tx_own_row(emitter, half), tx_integer(graph, 0), point);
  tx_kernel_substitute(graph, &stores, subtile->tiling->form->axes, point, subtile->tiling->form->outputs);
  tx_open_loop(emitter, half);
  tx_open_if(emitter,
             tx_and(graph, exists,
                    tx_below(graph, tx_remainder(graph, tx_lane_in_warp(emitter), 4), tx_integer(graph, 1))));
  tx_name_row_results(emitter, accumulators, half);
  tx_fragment one = tx_new_fragment(emitter, 1, 1);
  tx_elements elements = {.fragment = &one};
  tx_add_stores(emitter, &elements, &stores, -1);
  tx_begin_elements(emitter, &elements);
  tx_end_elements(emitter, &elements);
  tx_close(emitter);
  tx_close(emitter);
}

// The kernel of a subtile, with a variable for each load that has been staged.
typedef struct {
  tx_kernel kernel;
  tx_exprs variables;
  const char **arrays; // of each variable's pairs
} staged_kernel;

static staged_kernel take_staged_loads(const tx_epilogue_writer *writer) {
  tx_emitter *emitter = writer->tiling->emitter;
  staged_kernel staged = {.kernel = writer->plan->kernel};
  if (!writer->load_maps)
    return staged;
  tx_exprs loads = writer->plan->tile_loads;
  TX_EACH (load, loads)
    TX_PUSH(emitter->context, staged.variables, tx_variable(emitter->graph, (*load)->type));
  tx_kernel_substitute(emitter->graph, &staged.kernel, loads.items, staged.variables.items, loads.count);
  staged.arrays = tx_take_tile_loads(emitter, writer->plan);
  return staged;
}

static void name_staged_loads(tx_emitter *emitter, const staged_kernel *staged, tx_expr accumulator) {
  for (int k = 0; k < staged->variables.count; k++) {
    const char *pair = tx_text(emitter, tx_quotient(emitter->graph, accumulator, 2)),
               *lane = tx_text(emitter, tx_remainder(emitter->graph, accumulator, 2));
    tx_name_as(emitter, staged->variables.items[k],
               tx_format(emitter->context, "%s(%s[%s][%s])", tx_cuda_type(staged->variables.items[k]->type),
                         staged->arrays[k], pair, lane),
               tx_open_loops(emitter));
  }
}

static void name_accumulator(tx_emitter *emitter, tx_expr variable, const char *block, tx_expr at) {
  const char *sum = tx_format(emitter->context, "%s[%s]", block, tx_text(emitter, at));
  if (!tx_is_float(variable->type))
    sum = tx_format(emitter->context, "%s(%s)", tx_cuda_type(variable->type), sum);
  tx_name_as(emitter, variable, sum, tx_open_loops(emitter));
}

void tx_name_sums(tx_emitter *emitter, const tx_kernel *kernel, const tx_accumulators *accumulators,
                  const char *block, tx_expr first, tx_expr at) {
  tx_graph *graph = emitter->graph;
  for (int k = 0; k < kernel->reductions.count; k++) {
    const tx_reduction *sum = &kernel->reductions.items[k];
    tx_expr own = tx_add(graph, tx_plus(graph, first, k * accumulators->columns / 2), at);
    name_accumulator(emitter, sum->result, block, own);
    int distance = TX_MIN(kernel->partner_distance, accumulators->columns / 2);
    if (sum->partner) // a thread has four accumulators for every eight columns
      name_accumulator(emitter, sum->partner, block,
                       tx_binary(graph, TX_OP_XOR, own, tx_integer(graph, TX_MAX(distance / 2, 1))));
  }
}

// From the accumulators `block[first]` on. Gives the name of an array of values for each store.
static const char **compute_subtile(const tx_subtile *subtile, const staged_kernel *staged,
                                    const tx_accumulators *accumulators, const char *block, tx_expr first) {
  tx_emitter *emitter = subtile->tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = &staged->kernel;
  tx_fragment fragment;
  tx_kernel placed = tx_place_on_accumulators(subtile, *kernel, TX_SUBTILE_COLUMNS, &fragment);
  tx_elements elements = {.fragment = &fragment};
  const char **names = TX_NEW_ARRAY(emitter->context, const char *, placed.stores.count);
  for (int k = 0; k < placed.stores.count; k++) {
    TX_PUSH(emitter->context, elements.values, tx_value_to_store(&placed.stores.items[k]));
    names[k] = tx_users_name(emitter, placed.stores.items[k].stage->name, "values");
    TX_LINE(emitter, "%s %s[%d];", tx_cuda_type(elements.values.items[k]->type), names[k], SUBTILE_VALUES);
  }
  tx_fetch_loads(emitter, &fragment, elements.values);
  tx_begin_elements(emitter, &elements);
  tx_expr at = tx_accumulator_number(graph, &fragment);
  tx_name_row_results(emitter, accumulators, tx_remainder(graph, tx_quotient(graph, at, 2), 2));
  name_staged_loads(emitter, staged, at);
  tx_name_sums(emitter, kernel, accumulators, block, first, at);
  tx_declare_shared(emitter, elements.values);
  for (int k = 0; k < placed.stores.count; k++) {
    const char *value = tx_text(emitter, elements.values.items[k]);
    TX_LINE(emitter, "%s[%s] = %s;", names[k], tx_text(emitter, at), value);
  }
  tx_end_elements(emitter, &elements);
  return names;
}

static tx_expr top_of_block(const tx_tiling *tiling, const tx_accumulators *accumulators, tx_expr block) {
  tx_graph *graph = tiling->emitter->graph;
  return tx_add(graph, accumulators->top, tx_times(graph, block, tx_instruction_rows(tiling->tile->family)));
}

// In a grouped product, each lane looks up one row of each block, once for all of its subtiles. Gives the
// name of their array, or NULL.
static const char *look_up_rows(const tx_tiling *tiling, const tx_work_tile *work,
                                const tx_accumulators *accumulators) {
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  if (!work->row_end)
    return NULL;
  TX_LINE(emitter, "int own_rows[%d];", accumulators->row_blocks);
  tx_expr down = tx_open_count(emitter, "UNROLL", "mblk", accumulators->row_blocks), point[TX_MAX_DOMAIN];
  tx_subtile block = {tiling, work, top_of_block(tiling, accumulators, down), tx_integer(graph, 0)};
  tx_locate_in_subtile(&block, tx_remainder(graph, emitter->thread, TX_ACCUMULATOR_ROWS), block.left, point);
  const char *row = tx_text(emitter, point[tiling->form->rows[0]]);
  TX_LINE(emitter, "own_rows[%s] = %s;", tx_text(emitter, down), row);
  tx_close(emitter);
  return "own_rows";
}

// Opens the block that stores a vector, and gives its offset. What chooses an update's places is loaded
// before that, so that subtiles and stores can share the loads.
static const char *open_store(tx_emitter *emitter, const tx_product_form *form, const tx_kernel_store *store,
                              int vector, tx_expr exists, tx_expr *point) {
  tx_graph *graph = emitter->graph;
  if (!tx_is_scattered(store)) {
    tx_open_if(emitter, exists);
    return tx_text(emitter, tx_substitute(graph, store->offset, form->axes, point, form->outputs));
  }
  tx_clamp_to_product(graph, form, vector, point);
  const char *offset =
                 tx_text(emitter, tx_substitute(graph, store->offset, form->axes, point, form->outputs)),
             *wanted =
                 tx_text(emitter, tx_substitute(graph, store->wanted, form->axes, point, form->outputs));
  tx_open(emitter, tx_format(emitter->context, "if ((%s) && (%s))", tx_text(emitter, exists), wanted));
  return offset;
}

// `own_row` is the block's element of that array, if there is one.
static void copy_out(const tx_epilogue_writer *writer, const tx_subtile *subtile, int k, int first_column,
                     const char *own_row) {
  tx_emitter *emitter = subtile->tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = subtile->tiling->form;
  const tx_kernel_store *store = &writer->plan->kernel.stores.items[k];
  const tx_store_path *path = &writer->plan->paths[k];
  int across = tx_staged_columns(store->stage) / path->vector, rounds = TX_ACCUMULATOR_ROWS * across / 32,
      unroll = TX_MIN(rounds, 8);
  tx_expr first = rounds == unroll ? tx_integer(graph, 0)
                                   : tx_open_range(emitter, "round", tx_integer(graph, 0),
                                                   tx_integer(graph, rounds / unroll), 1);
  if (rounds == unroll)
    tx_open(emitter, NULL);
  first = tx_min(graph, first, tx_integer(graph, rounds / unroll - 1));
  tx_expr step = tx_loop_index(emitter, TX_LOOP_STEP, unroll), point[TX_MAX_DOMAIN];
  tx_open_loop(emitter, step);
  tx_expr at = tx_add(graph, tx_times(graph, tx_add(graph, tx_times(graph, first, unroll), step), 32),
                      tx_lane_in_warp(emitter));
  int run = path->downward ? TX_ACCUMULATOR_ROWS / path->vector : across;
  tx_expr along = tx_times(graph, tx_remainder(graph, at, run), path->vector),
          line = tx_quotient(graph, at, run), row = path->downward ? along : line,
          column = path->downward ? line : along;
  tx_expr exists = tx_locate_in_subtile(subtile, row, tx_plus(graph, column, first_column), point);
  const char *element = tx_memory_type(store->stage->type),
             *type = path->vector > 1 ? tx_format(emitter->context, "Vector<%s, %d>", element, path->vector)
                                      : element;
  const char *row_text = tx_text(emitter, row), *column_text = tx_text(emitter, column);
  if (path->downward && path->vector > 1)
    TX_LINE(emitter, "const auto value = %s.down<%s, %d>(%s, %s);", writer->staging, element, path->vector,
            row_text, column_text);
  else
    TX_LINE(emitter, "const auto value = *reinterpret_cast<const %s *>(%s.at<%s>(%s, %s));", type,
            writer->staging, element, row_text, column_text);
  if (own_row) {
    TX_LINE(emitter, "const int row = __shfl_sync(~0u, %s, %s);", own_row, row_text);
    point[form->rows[0]] = tx_named_index(emitter, "row", tx_axis_size(form, form->rows[0]));
  }
  const char *offset = open_store(emitter, form, store, path->vector, exists, point);
  TX_LINE(emitter, "*reinterpret_cast<%s *>(&%s[%s]) = value;", type,
          tx_pointer_to(emitter, store->stage, true), offset);
  tx_close(emitter);
  tx_close(emitter);
  tx_close(emitter);
}

static const char *way_to_reduce(const tx_stage *splits) {
  return splits->combine == TX_COMBINE_SUM ? "BySum" : splits->combine == TX_COMBINE_MAX ? "ByMax" : "ByMin";
}

// Two of the four lanes that share a pair of rows store one each.
static void store_row_parts(const tx_subtile *subtile, const tx_kernel_store *store, const char *values) {
  tx_emitter *emitter = subtile->tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = subtile->tiling->form;
  tx_expr lane = tx_lane_in_warp(emitter), point[TX_MAX_DOMAIN],
          columns = tx_extent(form->axes[form->column]);
  tx_expr exists = tx_locate_in_subtile(subtile, tx_own_row(emitter, tx_remainder(graph, lane, 2)),
                                        tx_integer(graph, 0), point);
  if (tx_known_divisor(columns) % TX_SUBTILE_COLUMNS != 0)
    columns = tx_subtract(graph, columns, point[form->column]);
  const char *part = tx_unique_name(emitter, "row_part"), *count = tx_text(emitter, columns);
  TX_LINE(emitter, "const float %s = reduce_rows<%s>(%s, %s);", part, way_to_reduce(store->stage), values,
          count);
  tx_open_if(emitter,
             tx_and(graph, exists, tx_below(graph, tx_remainder(graph, lane, 4), tx_integer(graph, 2))));
  const char *offset =
      tx_text(emitter, tx_substitute(graph, store->offset, form->axes, point, form->outputs));
  TX_LINE(emitter, "%s[%s] = %s;", tx_pointer_to(emitter, store->stage, true), offset, part);
  tx_close(emitter);
}

// Each lane ends up with two neighbouring columns.
static void store_column_sums(const tx_subtile *subtile, const tx_kernel_store *store, const char *values) {
  tx_emitter *emitter = subtile->tiling->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr zero = tx_integer(graph, 0), point[TX_MAX_DOMAIN];
  const char *exists[2];
  for (int half = 0; half < 2; half++)
    exists[half] = tx_text(
        emitter, tx_locate_in_subtile(subtile, tx_own_row(emitter, tx_integer(graph, half)), zero, point));
  tx_store_column_sums(subtile, store, tx_times(graph, tx_lane_in_warp(emitter), 2),
                       tx_format(emitter->context, "reduce_columns<%s>", way_to_reduce(store->stage)),
                       tx_format(emitter->context, "%s, %s, %s", values, exists[0], exists[1]));
}

static void store_subtile(const tx_epilogue_writer *writer, const tx_subtile *subtile, int k,
                          const char *values, const char *own_row) {
  tx_emitter *emitter = subtile->tiling->emitter;
  const tx_stage *stage = writer->plan->kernel.stores.items[k].stage;
  for (int first = 0; first < TX_SUBTILE_COLUMNS; first += tx_staged_columns(stage)) {
    TX_LINE(emitter, "%s.fill<%s, %d%s>(%s + %d);", writer->staging, tx_memory_type(stage->type),
            tx_staged_columns(stage), writer->plan->by_tma ? ", true" : "", values, first / 2);
    if (!writer->plan->by_tma) {
      copy_out(writer, subtile, k, first, own_row);
      continue;
    }
    tx_expr point[TX_MAX_DOMAIN];
    tx_locate_in_subtile(subtile, tx_integer(emitter->graph, 0), tx_integer(emitter->graph, first), point);
    const char *box = tx_box_at(subtile->tiling, &writer->plan->paths[k].view, point);
    TX_LINE(emitter, "if (elect_one()) tma_store(shared_address(%s.tile()), %s, %s);", writer->staging,
            writer->maps[k], box);
  }
}

static void prefetch_tiles(const tx_epilogue_writer *writer, const tx_work_tile *work,
                           const tx_accumulators *accumulators) {
  tx_emitter *emitter = writer->tiling->emitter;
  tx_graph *graph = emitter->graph;
  tx_expr down = tx_open_count(emitter, "UNROLL", "mblk", accumulators->row_blocks);
  tx_subtile block = {writer->tiling, work, top_of_block(writer->tiling, accumulators, down),
                      tx_integer(graph, 0)};
  tx_prefetch_tile_loads(&block, writer->plan->tile_loads, accumulators->columns);
  tx_close(emitter);
}

// Subtiles are numbered in the epilogue's order, down the blocks of rows and then across.
static void request_loads(const tx_epilogue_writer *writer, const tx_work_tile *work,
                          const tx_accumulators *accumulators, tx_expr number) {
  tx_emitter *emitter = writer->tiling->emitter;
  tx_graph *graph = emitter->graph;
  int blocks = accumulators->row_blocks;
  if (!writer->load_maps)
    return;
  tx_subtile subtile = {writer->tiling, work,
                        top_of_block(writer->tiling, accumulators, tx_remainder(graph, number, blocks)),
                        tx_times(graph, tx_quotient(graph, number, blocks), TX_SUBTILE_COLUMNS)};
  tx_open_if(emitter, tx_below(graph, subtile.left, tx_integer(graph, accumulators->columns)));
  tx_request_tile_loads(&subtile, writer->plan, writer->load_maps);
  tx_close(emitter);
}

void tx_request_first_loads(const tx_epilogue_writer *writer, const tx_work_tile *work,
                            const tx_accumulators *accumulators) {
  request_loads(writer, work, accumulators, tx_integer(writer->tiling->emitter->graph, 0));
}

// Registers cannot be indexed, so a rolled loop moves each subtile's accumulators to the front. Blocks of
// rows share what is loaded for their columns. Each round waits for its own loads, so they are prefetched.
void tx_emit_epilogue(const tx_epilogue_writer *writer, const tx_work_tile *work,
                      const tx_accumulators *accumulators) {
  const tx_tiling *tiling = writer->tiling;
  tx_emitter *emitter = tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_kernel *kernel = &writer->plan->kernel;
  int subtiles = accumulators->columns / TX_SUBTILE_COLUMNS;
  bool rolls = subtiles > 1 && tiling->tile->rolls_epilogue;
  if ((rolls && writer->plan->tile_loads.count > 0) || writer->load_maps)
    prefetch_tiles(writer, work, accumulators);
  const char *rows = look_up_rows(tiling, work, accumulators);
  tx_expr across = tx_open_count(emitter, rolls ? "ROLLED" : "UNROLL", "epi_n", subtiles),
          down = tx_open_count(emitter, "UNROLL", "mblk", accumulators->row_blocks);
  tx_subtile subtile = {tiling, work, top_of_block(tiling, accumulators, down),
                        tx_times(graph, across, TX_SUBTILE_COLUMNS)};
  staged_kernel staged = take_staged_loads(writer);
  request_loads(writer, work, accumulators,
                tx_plus(graph, tx_add(graph, tx_times(graph, across, accumulators->row_blocks), down), 1));
  const char *own_row = rows ? tx_format(emitter->context, "%s[%s]", rows, tx_text(emitter, down)) : NULL;
  const char *block = tx_format(emitter->context, "%s[%s]", accumulators->array, tx_text(emitter, down)),
             **values = compute_subtile(&subtile, &staged, accumulators, block,
                                        tx_times(graph, across, rolls ? 0 : SUBTILE_VALUES));
  for (int k = 0; k < kernel->stores.count; k++)
    if (kernel->stores.items[k].is_summed)
      (kernel->stores.items[k].stage->unsplit_columns ? store_row_parts : store_column_sums)(
          &subtile, &kernel->stores.items[k], values[k]);
    else
      store_subtile(writer, &subtile, k, values[k], own_row);
  if (rolls)
    TX_LINE(emitter, "shift_down<%d>(%s);", SUBTILE_VALUES, block);
  tx_close(emitter);
  tx_close(emitter);
}
