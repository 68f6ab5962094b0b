#include "passes/schedule/direct/pool.h"
#include "ir/domain.h"

// A larger window would leave a thread registers for too few filters.
enum { LARGEST_WINDOW = 16 };

// Along one index, the reductions must lie at fixed distances. A window over all of it would join partial
// sums, which were split in order to have more threads.
static bool measure_window(tx_graph *graph, const tx_kernel *kernel, int index, tx_pool *pool) {
  const tx_reduction *reductions = kernel->reductions.items;
  int64_t least = 0, most = 0;
  for (int k = 0; k < kernel->reductions.count; k++) {
    tx_expr distance = tx_subtract(graph, reductions[k].point[index], reductions->point[index]);
    if (!tx_is_constant(distance))
      return false;
    least = TX_MIN(least, distance->value.integer);
    most = TX_MAX(most, distance->value.integer);
    if (most - least >= LARGEST_WINDOW)
      return false;
    pool->places[k][index] = (int)distance->value.integer;
  }
  for (int k = 0; k < kernel->reductions.count; k++)
    pool->places[k][index] -= (int)least;
  tx_expr extent = reductions->stage->shape[index];
  pool->window[index] = (int)(most - least + 1);
  pool->indices[index] = tx_index(graph, index, tx_quotient(graph, extent, pool->window[index]));
  return most == least || (tx_is_constant(extent) && pool->window[index] < extent->value.integer);
}

static bool are_rows_windows(tx_graph *graph, const tx_kernel *kernel, const tx_pool *pool) {
  const tx_reduction *first = kernel->reductions.items;
  int rank = first->stage->rank;
  tx_expr row = tx_position(graph, pool->indices, rank);
  for (int k = 0; k < rank; k++)
    if (tx_substitute(graph, first->point[k], &kernel->row, &row, 1) !=
        tx_plus(graph, tx_times(graph, pool->indices[k], pool->window[k]), pool->places[0][k]))
      return false;
  return tx_count_points(graph, pool->indices, rank) == tx_extent(kernel->row);
}

bool tx_find_pool(tx_graph *graph, const tx_kernel *kernel, tx_pool *pool) {
  const tx_stage *sum = kernel->reductions.items[0].stage;
  pool->places = tx_allocate(graph->context, (size_t)kernel->reductions.count, sizeof *pool->places);
  TX_EACH (reduction, kernel->reductions)
    if (reduction->stage != sum)
      return false;
  for (int k = 0; k < sum->rank; k++)
    if (!measure_window(graph, kernel, k, pool))
      return false;
  return !kernel->is_multi_output ||
         (kernel->reductions.count > 1 && tx_window_points(pool, tx_output_indices(sum)) <= LARGEST_WINDOW &&
          are_rows_windows(graph, kernel, pool));
}
