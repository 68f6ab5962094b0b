#include "passes/schedule/tensor_core.h"
#include "ir/affine.h"
#include "ir/attention.h"
#include "passes/cost.h"

enum {
  RESERVED_BYTES = 1024, // of shared memory, for each block
  MOST_OUTPUT_MAPS = 8,  // a kernel's parameters have room for no more (see passes/graph/arguments.h)
  SHORT_EPILOGUE = 12,   // in nodes
  LONG_EPILOGUE = 40,
  COSTLY_CONDITION = 8, // in instructions
  FEW_STORES = 2        // with more, the CUDA compiler would overlap subtiles until it ran out of registers
};

const tx_tensor_core *tx_family_for(const tx_access_analysis *analysis) {
  const tx_stage *composite = analysis->kernel->composite;
  if (!composite)
    return tx_tensor_core_for(&analysis->variant->target, analysis->kernel->reductions.items[0].stage->type);
  const tx_attention *attention = composite->attention;
  bool needs_mma = composite->rounds_to == TX_F32 ||
                   (attention && (attention->has_short_pages || attention->has_byte_cache));
  return needs_mma ? &tx_mma_sync : tx_tensor_core_of(&analysis->variant->target);
}

bool tx_has_shared_memory(const tx_target *target, const tx_tile_params *tile) {
  return (tile->shared_bytes + RESERVED_BYTES) * tile->blocks_per_sm <= target->shared_bytes + RESERVED_BYTES;
}

bool tx_fit_shared_memory(const tx_target *target, tx_tile_params *tile, int operand_bytes,
                          int barrier_bytes) {
  bool keeps_loading = tile->family->producer_warps > 0;
  tile->staging = keeps_loading ? operand_bytes : 0;
  tile->barriers =
      TX_MAX(tile->staging + (tile->lacks_staging ? 0 : tile->warps * TX_STAGING_BYTES), operand_bytes);
  tile->shared_bytes = tile->barriers + (keeps_loading ? barrier_bytes : 0);
  return tx_has_shared_memory(target, tile);
}

tx_schedule tx_describe_tile(tx_writer *text, const tx_tile_params *tile, const char *words, int cluster) {
  int producers = tile->family->producer_warps;
  tx_write(text, "tile %d x %d, stages %d%s", tile->rows, tile->columns, tile->stages, words);
  if (tile->loads)
    tx_write(text, ", staged loads");
  if (cluster > 1)
    tx_write(text, ", cluster %d", cluster);
  if (tile->splits > 1)
    tx_write(text, ", split %d", tile->splits);
  if (producers == 0)
    tx_write(text, ", warps %d, blocks per SM %d", tile->warps, tile->blocks_per_sm);
  return (tx_schedule){.threads = 32 * (producers + tile->warps),
                       .blocks_per_sm = tile->blocks_per_sm,
                       .split = tile->splits,
                       .cluster = cluster > 1 ? cluster : 0,
                       .awaits_inputs = producers > 0}; // their barriers are set up first
}

void tx_size_tile(const tx_product_form *form, int rows, int columns, int depth, int *sizes) {
  int box[TX_MOST_ROW_AXES];
  tx_shape_box(form, rows, box);
  for (int axis = 0; axis < form->count; axis++)
    sizes[axis] = axis == form->column ? columns : axis == form->depth ? depth : 1;
  for (int k = 0; k < form->row_count; k++)
    sizes[form->rows[k]] = box[k];
}

tx_verdict tx_judge_in_tile(tx_graph *graph, const tx_product_form *form, const int *sizes,
                            const tx_expr *origin, tx_expr condition) {
  tx_ends box[TX_MAX_DOMAIN];
  for (int axis = 0; axis < form->outputs; axis++) {
    int width = sizes[axis] - 1;
    tx_expr low = origin[axis], last = tx_plus(graph, tx_extent(form->axes[axis]), -1);
    box[axis] = (tx_ends){low, width ? tx_min(graph, tx_plus(graph, low, width), last) : low, width};
  }
  return tx_judge_box(graph, condition, form->axes, box, form->outputs);
}

double tx_count_batches(const tx_product_form *form) {
  double batches = 1;
  for (int axis = 0; axis < form->outputs; axis++)
    batches *= tx_is_tiled(form, axis) ? 1 : (double)tx_axis_size(form, axis);
  return batches;
}

// An update may scatter its rows and its heads, and still keep each vector together.
static int count_updated_together(tx_graph *graph, const tx_product_form *form,
                                  const tx_kernel_store *store) {
  tx_expr column = form->axes[form->column];
  int bytes = tx_type_bytes(store->stage->type);
  for (int vector = tx_aligned_width(tx_extent(column), TX_VECTOR_BYTES / bytes);
       vector > 1 && vector * bytes >= 4; vector /= 2) {
    tx_expr lane = tx_fresh_index(graph, tx_integer(graph, vector)),
            place = tx_add(
                graph,
                tx_times(graph, tx_fresh_index(graph, tx_quotient(graph, tx_extent(column), vector)), vector),
                lane),
            first = tx_subtract(graph, tx_substitute(graph, store->offset, &column, &place, 1), lane);
    if (!tx_mentions(graph, first, lane) && tx_is_multiple(first, vector) &&
        !tx_mentions(graph, tx_substitute(graph, store->wanted, &column, &place, 1), lane))
      return vector;
  }
  return 1;
}

static tx_store_path find_store_path(const tx_access_analysis *analysis, const tx_product_form *form,
                                     const tx_kernel_store *store) {
  tx_graph *graph = analysis->graph;
  if (tx_is_scattered(store))
    return (tx_store_path){.vector =
                               analysis->variant->unaligned ? 1 : count_updated_together(graph, form, store)};
  tx_expr row = form->axes[form->rows[0]], column = form->axes[form->column];
  bool downward =
      tx_stride_along(graph, store->offset, column) != 1 && tx_stride_along(graph, store->offset, row) == 1;
  tx_expr along = downward ? row : column;
  bool has_runs = tx_stride_along(graph, store->offset, along) == 1 && !analysis->variant->unaligned &&
                  !(downward && (form->row_count > 1 || form->groups.index));
  int bytes = tx_type_bytes(store->stage->type), vector = has_runs ? TX_VECTOR_BYTES / bytes : 1;
  vector = tx_aligned_width(tx_subtract(graph, store->offset, along), vector);
  vector =
      tx_aligned_width(downward ? tx_extent(row) : tx_writable_columns(graph, form, store->stage), vector);
  return (tx_store_path){.vector = vector * bytes < 4 ? 1 : vector, .downward = downward};
}

static tx_exprs find_tile_loads(tx_graph *graph, const tx_product_form *form, tx_exprs nodes) {
  tx_exprs loads = {0};
  TX_EACH (node, nodes) {
    tx_expr offset = (*node)->op == TX_OP_LOAD ? (*node)->operands[0] : NULL;
    if (offset && tx_equals((*node)->operands[1], 1) && !(offset->contents & TX_HAS_DATA) &&
        tx_stride_along(graph, offset, form->axes[form->column]) == 1 &&
        tx_mentions(graph, offset, form->axes[form->rows[0]]))
      TX_PUSH(graph->context, loads, *node);
  }
  return loads;
}

// TMA gives zeros for elements that do not exist, which must not fail a check.
static void find_load_views(tx_graph *graph, const tx_product_form *form, tx_epilogue *epilogue) {
  tx_exprs loads = epilogue->tile_loads;
  if (!epilogue->by_tma || loads.count == 0 || epilogue->kernel.stores.count + loads.count > MOST_OUTPUT_MAPS)
    return;
  TX_EACH (store, epilogue->kernel.stores)
    if (store->value->contents & TX_HAS_CHECK)
      return;
  tx_view *views = TX_NEW_ARRAY(graph->context, tx_view, loads.count);
  for (int k = 0; k < loads.count; k++) {
    tx_stage *stage = loads.items[k]->stage;
    if (!(tx_is_float(stage->type) || stage->type == TX_BOOL) ||
        !tx_find_output_view(graph, form, stage, loads.items[k]->operands[0], &views[k]))
      return;
    epilogue->load_bytes +=
        TX_ACCUMULATOR_ROWS * TX_MAX(TX_SUBTILE_COLUMNS * tx_type_bytes(stage->type), TX_SWIZZLE_BYTES);
  }
  epilogue->load_views = views;
}

tx_epilogue tx_plan_epilogue(const tx_access_analysis *analysis, const tx_product_form *form,
                             tx_kernel kernel) {
  tx_graph *graph = analysis->graph;
  bool has_tma = tx_family_for(analysis)->needs & TX_CAN_TMA;
  tx_epilogue epilogue = {kernel, TX_NEW_ARRAY(graph->context, tx_store_path, kernel.stores.count),
                          .by_tma = has_tma && !analysis->variant->unaligned &&
                                    kernel.stores.count <= MOST_OUTPUT_MAPS};
  tx_exprs values = {0};
  TX_EACH (store, kernel.stores) {
    TX_PUSH(graph->context, values, store->value);
    if (store->is_summed)
      continue;
    tx_store_path *path = &epilogue.paths[store - kernel.stores.items];
    *path = find_store_path(analysis, form, store);
    epilogue.by_tma = epilogue.by_tma && tx_type_bytes(store->stage->type) > 1 && !tx_is_scattered(store) &&
                      tx_find_output_view(graph, form, store->stage, store->offset, &path->view);
  }
  tx_exprs nodes = tx_nodes(graph, values.items, values.count);
  epilogue.nodes = nodes.count;
  epilogue.tile_loads = has_tma && !kernel.composite ? find_tile_loads(graph, form, nodes) : (tx_exprs){0};
  find_load_views(graph, form, &epilogue);
  return epilogue;
}

bool tx_should_roll(const tx_epilogue *epilogue, bool is_hidden) {
  if (epilogue->kernel.partner_distance >= TX_SUBTILE_COLUMNS)
    return false;
  return epilogue->kernel.stores.count > FEW_STORES ||
         epilogue->nodes > (is_hidden ? SHORT_EPILOGUE : LONG_EPILOGUE);
}

static double cost_for_each_element(tx_graph *graph, const tx_product_form *form, tx_expr root) {
  tx_exprs nodes = tx_nodes(graph, &root, 1);
  double cost = 0;
  TX_EACH (node, nodes) {
    if ((*node)->op == TX_OP_VARIABLE || (*node)->op == TX_OP_CHECK)
      return 0;
    if (tx_mentions(graph, *node, form->axes[form->rows[0]]) &&
        tx_mentions(graph, *node, form->axes[form->column]))
      cost += tx_node_cost(*node);
  }
  return cost;
}

tx_expr tx_find_costly_condition(tx_graph *graph, const tx_product_form *form, const tx_expr *roots,
                                 int count) {
  tx_exprs nodes = tx_nodes(graph, roots, count);
  TX_EACH (node, nodes)
    if ((*node)->type == TX_BOOL && cost_for_each_element(graph, form, *node) >= COSTLY_CONDITION)
      return *node;
  return NULL;
}
