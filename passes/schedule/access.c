// How a kernel touches memory, and what that costs.
#include "ir/affine.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/schedule/schedule.h"
#include <stdlib.h>

enum { SECTOR_BYTES = 32, MAJOR_SHARE = 8 };

tx_expr tx_first_step(tx_graph *graph, tx_expr offset, tx_expr index, int64_t distance) {
  tx_expr at[2];
  for (int k = 0; k < 2; k++)
    at[k] = tx_substitute(graph, offset, &index, (tx_expr[]){tx_integer(graph, k * distance)}, 1);
  return tx_subtract(graph, at[1], at[0]);
}

void tx_spread_bits(tx_context *context, tx_map *bits, tx_exprs nodes) {
  TX_EACH (node, nodes)
    for (int k = 0; k < (*node)->count; k++)
      tx_set_bits(context, bits, *node, tx_bits_at(bits, *node) | tx_bits_at(bits, (*node)->operands[k]));
}

static tx_expr at_largest_size(void *graph, tx_expr original, tx_expr node) {
  return original->op == TX_OP_SIZE ? tx_integer(graph, original->range.high) : node;
}

static int64_t first_stride(tx_graph *graph, tx_expr offset, tx_expr index) {
  tx_expr stride = tx_first_step(graph, offset, index, 1);
  tx_rewrite(graph, &stride, 1, at_largest_size, graph);
  return tx_is_constant(stride) && stride->value.integer != INT64_MIN ? llabs(stride->value.integer)
                                                                      : TX_UNEVEN_STRIDE;
}

// The combinations of the indices that it uses.
static double count_points(tx_graph *graph, tx_expr offset) {
  double points = 1;
  tx_exprs indices = tx_find_nodes(graph, offset, TX_OP_INDEX);
  TX_EACH (index, indices)
    points *= (double)tx_most_values(*index);
  return points;
}

// Several loads of one tensor read no more than all of it.
static double new_bytes(const tx_access_analysis *analysis, const tx_access *load) {
  double unread = tx_stage_size(load->stage);
  TX_EACH (earlier, analysis->accesses)
    unread -= earlier->load && earlier->stage == load->stage ? earlier->bytes : 0;
  return TX_MIN(load->bytes, TX_MAX(unread, 0));
}

static void add_access(tx_access_analysis *analysis, const tx_stage *stage, tx_expr load, tx_expr offset,
                       tx_expr wanted) {
  tx_graph *graph = analysis->graph;
  tx_expr row = analysis->kernel->row, column = analysis->kernel->column;
  tx_access access = {stage,
                      load,
                      offset,
                      wanted,
                      .uses_row = tx_mentions(graph, offset, row),
                      .uses_column = tx_mentions(graph, offset, column)};
  access.row_stride = access.uses_row ? first_stride(graph, offset, row) : 0;
  access.column_stride = access.uses_column ? first_stride(graph, offset, column) : 0;
  access.bytes = TX_MIN(tx_stage_size(stage), count_points(graph, offset) * tx_type_bytes(stage->type));
  if (access.uses_column)
    analysis->largest = TX_MAX(analysis->largest, access.bytes);
  if (load)
    analysis->read_bytes += new_bytes(analysis, &access);
  else
    analysis->written_bytes += access.bytes;
  TX_PUSH(graph->context, analysis->accesses, access);
}

tx_access_analysis tx_analyze_accesses(tx_graph *graph, const tx_variant *variant, const tx_kernel *kernel) {
  tx_access_analysis analysis = {.graph = graph,
                                 .variant = variant,
                                 .kernel = kernel,
                                 .rows = tx_most_values(kernel->row),
                                 .columns = tx_most_values(kernel->column)};
  analysis.scans = kernel->reductions.count > 0 && kernel->reductions.items[0].stage->kind == TX_STAGE_SCAN;
  analysis.reduces = kernel->reductions.count > 0 && !analysis.scans;
  tx_map uses_column = {0};
  tx_exprs nodes = tx_kernel_nodes(graph, kernel);
  tx_set_bits(graph->context, &uses_column, kernel->column, true);
  tx_spread_bits(graph->context, &uses_column, nodes);
  TX_EACH (node, nodes) {
    analysis.instructions += tx_bits_at(&uses_column, *node) ? tx_node_cost(*node) : 0;
    if ((*node)->op == TX_OP_LOAD)
      add_access(&analysis, (*node)->stage, *node, (*node)->operands[0], (*node)->operands[1]);
  }
  TX_EACH (store, kernel->stores)
    add_access(&analysis, store->stage, NULL, store->offset, store->wanted);
  return analysis;
}

bool tx_is_major(const tx_access_analysis *analysis, const tx_access *access) {
  return access->uses_column && access->bytes * MAJOR_SHARE >= analysis->largest;
}

int tx_count_major_loads(const tx_access_analysis *analysis) {
  int count = 0;
  TX_EACH (access, analysis->accesses)
    count += access->load && tx_is_major(analysis, access);
  return TX_MAX(count, 1);
}

static bool runs_in_vectors(tx_graph *graph, tx_expr offset, tx_expr index, int width) {
  tx_expr lane = tx_fresh_index(graph, tx_integer(graph, width));
  tx_expr spread = tx_add(graph, tx_times(graph, tx_fresh_index(graph, tx_extent(index)), width), lane);
  return llabs(tx_stride_along(graph, tx_substitute(graph, offset, &index, &spread, 1), lane)) == 1;
}

// Beside wider elements, the narrow ones take half vectors: a thread's two halves of a wide one would each
// touch every sector.
int tx_natural_vector(const tx_access_analysis *analysis, tx_expr index) {
  int widest = 0, narrowest = TX_VECTOR_BYTES;
  TX_EACH (access, analysis->accesses) {
    int bytes = tx_type_bytes(access->stage->type);
    if (tx_is_major(analysis, access) &&
        runs_in_vectors(analysis->graph, access->offset, index, TX_VECTOR_BYTES / bytes)) {
      widest = TX_MAX(widest, bytes);
      narrowest = TX_MIN(narrowest, bytes);
    }
  }
  return widest == 0 || analysis->variant->unaligned ? 1 : TX_VECTOR_BYTES / TX_MIN(widest, 4 * narrowest);
}

double tx_estimate(const tx_access_analysis *analysis, tx_expr index, double threads, int passes) {
  double points = (double)analysis->rows * (double)analysis->columns;
  double bytes = analysis->read_bytes * passes + analysis->written_bytes;
  TX_EACH (access, analysis->accesses) {
    int64_t stride = index == analysis->kernel->row ? access->row_stride : access->column_stride;
    if (index && access->uses_column && stride > 2)
      bytes += points * TX_MIN((double)stride * tx_type_bytes(access->stage->type), SECTOR_BYTES);
  }
  double busy = TX_MIN(TX_MAX(threads, 32) / tx_threads_to_fill(analysis), 1);
  return tx_launch_time(analysis->graph) +
         (tx_memory_time(bytes) + tx_compute_time(points * analysis->instructions)) / busy;
}

bool tx_is_streamed(const tx_access_analysis *analysis, const tx_access *access) {
  return access->load && tx_is_major(analysis, access) &&
         (access->column_stride == 1 || (access->row_stride == 1 && access->uses_column)) &&
         !((access->offset->contents | access->wanted->contents) & (TX_HAS_DATA | TX_HAS_CHECK));
}

double tx_streamed_bytes(const tx_access_analysis *analysis) {
  double bytes = 0;
  TX_EACH (access, analysis->accesses)
    bytes += tx_is_streamed(analysis, access) ? access->bytes : 0;
  return bytes;
}
