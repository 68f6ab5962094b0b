// direct: a thread sums a tile of a convolution's outputs in its registers. A round is written out term by
// term, and equal expressions are one, so what its multiply-adds share is loaded once.
#include "codegen/kernels/direct/direct.h"
#include "ir/affine.h"
#include "ir/analysis/logic.h"
#include "passes/plan/kernel.h"

void tx_locate_in_box(const tx_direct_writer *writer, unsigned indices, tx_expr position, tx_expr *point) {
  tx_graph *graph = writer->emitter->graph;
  for (int k = writer->sum->depth - 1; k >= 0; k--)
    if (indices >> k & 1) {
      point[k] = tx_add(graph, writer->origin[k], tx_remainder(graph, position, writer->params->sizes[k]));
      position = tx_quotient(graph, position, writer->params->sizes[k]);
    }
}

// ---- The tile

static tx_expr extent_along(const tx_direct_writer *writer, int index) {
  return tx_direct_extent(writer->emitter->graph, writer->emitter->kernel, index);
}

tx_expr tx_count_direct_tiles(const tx_direct_writer *writer, int index) {
  return tx_quotient_up(writer->emitter->graph, extent_along(writer, index), writer->params->sizes[index]);
}

// A last tile that would reach beyond the extent is moved back, so that no load needs a test for that.
void tx_place_direct_tile(tx_direct_writer *writer, int index, tx_expr *rest) {
  tx_graph *graph = writer->emitter->graph;
  int64_t size = writer->params->sizes[index], extent = extent_along(writer, index)->range.high,
          unit = tx_common_divisor(size, extent);
  tx_expr count = tx_binary(graph, TX_OP_MAX, tx_count_direct_tiles(writer, index), tx_integer(graph, 1)),
          tile = tx_define_index(writer->emitter, "along", tx_binary(graph, TX_OP_MODULO, *rest, count));
  *rest = tx_binary(graph, TX_OP_FLOOR_DIVIDE, *rest, count);
  writer->origin[index] = writer->own[index] = tx_times(graph, tile, size);
  if (unit == size)
    return;
  tx_expr units =
      tx_min(graph, tx_times(graph, tile, size / unit), tx_integer(graph, (extent - size) / unit));
  writer->origin[index] = tx_times(graph, tx_define_index(writer->emitter, "first", units), unit);
}

static void open_tile(tx_direct_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  int order[TX_MAX_RANK], rank = writer->sum->rank;
  tx_expr counts[TX_MAX_RANK];
  tx_order_direct_tiles(writer->sum, order);
  for (int k = 0; k < rank; k++)
    counts[k] = tx_count_direct_tiles(writer, k);
  tx_expr tiles = tx_product(graph, counts, rank);
  tx_set_blocks(emitter, tx_quotient_up(graph, tiles, writer->params->threads));
  tx_expr rest = tx_define_index(
      emitter, "tile",
      tx_add(graph, tx_times(graph, emitter->block, writer->params->threads), emitter->thread));
  tx_open_if(emitter, tx_below(graph, rest, tiles));
  for (int k = 0; k < rank; k++)
    tx_place_direct_tile(writer, order[k], &rest);
}

// ---- Loads of a round that make up an aligned vector become that

typedef struct {
  tx_graph *graph;
  tx_map loads; // a set
} vectorizer;

static bool loads_all(const vectorizer *vectorizer, tx_expr load, tx_expr first, int width) {
  tx_graph *graph = vectorizer->graph;
  for (int k = 0; k < width; k++)
    if (!tx_map_get(&vectorizer->loads, tx_load(graph, load->stage, tx_plus(graph, first, k),
                                                load->operands[1], 1, load->operands[3])))
      return false;
  return true;
}

static tx_expr from_vector(void *state, tx_expr original, tx_expr node) {
  const vectorizer *vectorizer = state;
  tx_graph *graph = vectorizer->graph;
  if (original->op != TX_OP_LOAD || node != original)
    return node;
  int64_t constant = tx_affine_of(node->operands[0]).constant;
  int bytes = tx_type_bytes(node->stage->type);
  for (int width = TX_VECTOR_BYTES / bytes; width > 1 && width * bytes >= 4; width /= 2) {
    int64_t lane = constant & (width - 1);
    tx_expr first = tx_plus(graph, node->operands[0], -lane);
    if (tx_is_multiple(first, width) && loads_all(vectorizer, node, first, width))
      return tx_element(graph,
                        tx_load(graph, node->stage, first, node->operands[1], width, node->operands[3]),
                        tx_integer(graph, lane));
  }
  return node;
}

void tx_join_loads(const tx_direct_writer *writer, tx_expr *values, int count) {
  tx_graph *graph = writer->emitter->graph;
  if (writer->emitter->plan->variant.unaligned)
    return;
  vectorizer vectorizer = {.graph = graph};
  tx_exprs nodes = tx_nodes(graph, values, count);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_LOAD)
      tx_map_put(graph->context, &vectorizer.loads, *node, *node);
  tx_rewrite(graph, values, count, from_vector, &vectorizer);
}

// ---- A round

typedef struct {
  tx_graph *graph;
  const tx_expr *point;
} term_placer;

static tx_expr place_node(void *state, tx_expr original, tx_expr node) {
  const term_placer *placer = state;
  return original->op == TX_OP_INDEX ? placer->point[original->number]
                                     : tx_read_as_load(placer->graph, original, node);
}

tx_expr tx_direct_term_at(const tx_direct_writer *writer, tx_expr expr, const tx_expr *point) {
  tx_rewrite(writer->emitter->graph, &expr, 1, place_node, &(term_placer){writer->emitter->graph, point});
  return expr;
}

// An accumulator with one more term. The `guard` is the part of the sum's that the round has not passed.
static tx_expr add_term(const tx_direct_writer *writer, tx_expr guard, int output, int term, tx_expr total) {
  tx_graph *graph = writer->emitter->graph;
  const tx_stage *sum = writer->sum;
  tx_expr point[TX_MAX_DOMAIN];
  tx_locate_in_box(writer, tx_output_indices(sum), tx_integer(graph, output), point);
  tx_locate_in_box(writer, tx_reduced_indices(sum), tx_integer(graph, term), point);
  tx_expr counts = tx_direct_term_at(writer, guard, point),
          placed = tx_direct_term_at(writer, tx_guarded_term(sum), point);
  tx_expr more =
      placed->op == TX_OP_MULTIPLY
          ? tx_apply(graph, TX_OP_FMA, (tx_expr[]){placed->operands[0], placed->operands[1], total})
          : tx_add(graph, total, placed);
  return tx_select(graph, counts, more, total);
}

static void emit_round(const tx_direct_writer *writer, const char *sums, tx_expr guard) {
  tx_emitter *emitter = writer->emitter;
  int outputs = tx_direct_points(writer->params, tx_output_indices(writer->sum)),
      count = tx_direct_points(writer->params, tx_all_indices(writer->sum));
  tx_expr *totals = TX_NEW_ARRAY(emitter->context, tx_expr, outputs),
          *values = TX_NEW_ARRAY(emitter->context, tx_expr, count);
  for (int k = 0; k < outputs; k++)
    totals[k] =
        tx_named_value(emitter, writer->sum->body->type, tx_format(emitter->context, "%s[%d]", sums, k));
  for (int k = 0; k < count; k++)
    values[k] = add_term(writer, guard, k % outputs, k / outputs, totals[k % outputs]);
  tx_join_loads(writer, values, count);
  tx_fragment one = tx_new_fragment(emitter, 1, 1);
  for (tx_expr *term = values; term < values + count; term += outputs) {
    tx_fetch_loads(emitter, &one, (tx_exprs){term, outputs, outputs});
    tx_declare_shared(emitter, (tx_exprs){term, outputs, outputs});
    for (int k = 0; k < outputs; k++) {
      const char *text = tx_text(emitter, term[k]);
      if (term[k] != totals[k])
        TX_LINE(emitter, "%s[%d] = %s;", sums, k, text);
    }
  }
}

tx_expr tx_open_direct_guard(const tx_direct_writer *writer) {
  tx_graph *graph = writer->emitter->graph;
  const tx_stage *sum = writer->sum;
  tx_expr guard = tx_guard_of(sum) ? tx_guard_of(sum) : tx_boolean(graph, true);
  tx_exprs unrolled = {0};
  for (int k = 0; k < sum->depth; k++)
    if (writer->params->sizes[k] > 1)
      TX_PUSH(graph->context, unrolled, sum->domain[k]);
  tx_expr varying = tx_varying_conjuncts(graph, guard, unrolled);
  tx_open_if(writer->emitter, tx_substitute(graph, tx_other_conjuncts(graph, guard, varying), sum->domain,
                                            writer->origin, sum->depth));
  return varying;
}

tx_expr tx_open_rounds(const tx_direct_writer *writer, tx_expr count) {
  tx_emitter *emitter = writer->emitter;
  return tx_is_constant(count) && count->range.high <= INT32_MAX
             ? tx_open_count(emitter, "ROLLED", tx_unique_name(emitter, "round"), (int)count->range.high)
             : tx_open_range(emitter, "round", tx_integer(emitter->graph, 0), count, 1);
}

// ---- The stores

// The same tile, counted in the pool's windows.
static tx_direct_writer in_windows(const tx_direct_writer *writer, const tx_pool *pool) {
  tx_graph *graph = writer->emitter->graph;
  tx_direct_params *params = tx_duplicate(graph->context, writer->params, 1, sizeof *params);
  tx_direct_writer windows = *writer;
  windows.params = params;
  for (int k = 0; k < writer->sum->rank; k++) {
    params->sizes[k] /= pool->window[k];
    windows.origin[k] = tx_quotient(graph, writer->origin[k], pool->window[k]);
    windows.own[k] = tx_quotient(graph, writer->own[k], pool->window[k]);
  }
  return windows;
}

// The results that are neighbours in memory, start on a multiple of their number and belong to one tile.
static int count_lanes(const tx_direct_writer *windows, const tx_pool *pool) {
  int64_t run = 1;
  for (int k = windows->sum->rank - 1; k >= 0; k--) {
    tx_expr extent = tx_extent(pool->indices[k]);
    run *= tx_common_divisor(windows->params->sizes[k], tx_known_divisor(extent));
    if (!tx_equals(extent, windows->params->sizes[k]))
      break;
  }
  return (int)tx_common_divisor(run, TX_VECTOR_BYTES / 2);
}

// Declares an array of the sums at one place of each window, and gives its name.
static const char *pick_sums(const tx_direct_writer *writer, const tx_pool *pool, const char *sums,
                             int outputs, const int *place) {
  tx_emitter *emitter = writer->emitter;
  tx_writer text = {.context = emitter->context};
  for (int output = 0, picked = 0; output < outputs; output++) {
    bool is_there = true;
    for (int k = writer->sum->rank - 1, rest = output; k >= 0; rest /= writer->params->sizes[k--])
      is_there &= rest % pool->window[k] == place[k];
    if (is_there)
      tx_write(&text, "%s%s[%d]", picked++ ? ", " : "", sums, output);
  }
  const char *name = tx_unique_name(emitter, "pooled");
  TX_LINE(emitter, "const %s %s[] = {%s};", tx_cuda_type(writer->sum->body->type), name, tx_written(&text));
  return name;
}

void tx_store_direct_tile(const tx_direct_writer *writer, const char *sums) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_pool *pool = &((const tx_direct *)emitter->kernel->lowered)->pool;
  tx_direct_writer windows = in_windows(writer, pool);
  unsigned indices = tx_output_indices(writer->sum);
  int lanes = count_lanes(&windows, pool), rank = writer->sum->rank;
  tx_fragment fragment = tx_new_fragment(emitter, tx_direct_points(windows.params, indices) / lanes, lanes);
  tx_expr first = tx_times(graph, fragment.step, lanes), window = tx_add(graph, first, fragment.lane),
          point[TX_MAX_RANK] = {0};
  tx_locate_in_box(&windows, indices, first, point);
  for (int k = 0; k < rank; k++)
    fragment.valid =
        tx_and(graph, fragment.valid, tx_binary(graph, TX_OP_LESS_EQUAL, windows.own[k], point[k]));
  tx_locate_in_box(&windows, indices, window, point);
  tx_kernel *kernel = tx_duplicate(emitter->context, emitter->kernel, 1, sizeof *kernel);
  for (int k = 0; k < kernel->reductions.count; k++) {
    const char *array =
        kernel->is_multi_output
            ? pick_sums(writer, pool, sums, tx_direct_points(writer->params, indices), pool->places[k])
            : sums;
    tx_name_as(emitter, kernel->reductions.items[k].result,
               tx_format(emitter->context, "%s[%s * %d + %s]", array,
                         tx_loop_of(fragment.step) ? "step" : "0", lanes, tx_lane_text(&fragment)),
               tx_loop_of(fragment.step) | tx_loop_of(fragment.lane));
  }
  kernel->reductions.count = 0;
  tx_kernel_substitute(graph, kernel, pool->indices, point, rank);
  emitter->kernel = kernel;
  tx_emit_stores(emitter, &fragment, -1);
}

static void emit_by_threads(tx_direct_writer *writer) {
  tx_emitter *emitter = writer->emitter;
  const tx_stage *sum = writer->sum;
  const char *sums = tx_unique_name(emitter, "sums");
  open_tile(writer);
  TX_LINE(emitter, "%s %s[%d] = {};", tx_cuda_type(sum->body->type), sums,
          tx_direct_points(writer->params, tx_output_indices(sum)));
  for (int k = sum->rank; k < sum->depth; k++)
    writer->origin[k] = tx_times(emitter->graph, tx_open_rounds(writer, tx_count_direct_tiles(writer, k)),
                                 writer->params->sizes[k]);
  emit_round(writer, sums, tx_open_direct_guard(writer));
  for (int k = sum->rank; k <= sum->depth; k++)
    tx_close(emitter);
  tx_store_direct_tile(writer, sums);
  tx_close(emitter);
}

static void emit(tx_emitter *emitter) {
  tx_direct_writer writer = {emitter, emitter->params, .sum = tx_direct_sum(emitter->kernel)};
  const tx_direct *direct = emitter->kernel->lowered;
  if (direct->product)
    tx_emit_direct_by_warps(&writer, direct->product);
  else
    emit_by_threads(&writer);
}

const tx_template tx_direct_template = {
    .name = "direct",
    .reason = "it is a convolution that large tiles would not suit",
    .takes_multi_output = true,
    .estimate = tx_estimate_direct,
    .lower = tx_lower_direct,
    .list_schedules = tx_list_direct,
    .describe = tx_describe_direct,
    .emit = emit,
};
