#include "passes/schedule/few_rows.h"
#include "ir/domain.h"

// A run is long enough to cross from one word of packed numbers into the next.
enum { RUN = 32, MOST_SUMS = 32 };

static bool only_sums(const tx_kernel *kernel) {
  TX_EACH (reduction, kernel->reductions)
    if (reduction->stage->combine != TX_COMBINE_SUM)
      return false;
  return !kernel->stores_in_passes && kernel->passes.plain == 1;
}

static const tx_access *find_matrix(const tx_access_analysis *analysis) {
  TX_EACH (access, analysis->accesses)
    if (access->uses_row && access->uses_column && access->bytes == analysis->largest)
      return access;
  return NULL;
}

static tx_expr offset_in_digits(const tx_access_analysis *analysis, const tx_few_rows *found,
                                const tx_access *access) {
  tx_expr row = tx_position(analysis->graph, found->digits, found->rank);
  return tx_substitute(analysis->graph, access->offset, &analysis->kernel->row, &row, 1);
}

// The row has the digits of the first sum, less the share of the last one that one row computes.
static void choose_digits(const tx_access_analysis *analysis, tx_few_rows *found) {
  tx_graph *graph = analysis->graph;
  const tx_stage *sum = analysis->kernel->reductions.items[0].stage;
  tx_expr *extents = found->extents, rows = tx_extent(analysis->kernel->row);
  int count = 0;
  for (int k = 0; k < sum->rank; k++)
    if (!tx_equals(sum->shape[k], 1))
      extents[count++] = sum->shape[k];
  if (count > 0)
    extents[count - 1] =
        tx_quotient(graph, extents[count - 1], TX_MAX(tx_stage_elements(sum) / analysis->rows, 1));
  bool fits = tx_product(graph, extents, count) == rows;
  extents[0] = fits ? extents[0] : rows;
  for (int k = 0; k < (fits ? count : 1); k++)
    found->digits[found->rank++] = tx_fresh_index(graph, extents[k]);
}

// Returns the last of the matrix's own digits, or NULL if there are too many inputs.
static tx_expr sort_digits(const tx_access_analysis *analysis, tx_few_rows *found) {
  tx_graph *graph = analysis->graph;
  choose_digits(analysis, found);
  tx_expr offset = offset_in_digits(analysis, found, found->matrix), last = NULL;
  for (int k = 0; k < found->rank; k++) {
    tx_expr extent = found->extents[k];
    found->own[k] = tx_mentions(graph, offset, found->digits[k]);
    if (found->own[k]) {
      found->outputs = tx_multiply(graph, found->outputs, extent);
      last = found->digits[k];
    } else if (extent->range.low < 1 || extent->range.high > TX_FEW_ROWS / found->inputs) {
      return NULL;
    } else {
      found->inputs *= (int)extent->range.high;
    }
  }
  return last;
}

static bool shares_a_load(const tx_access_analysis *analysis, const tx_few_rows *found, tx_expr digit) {
  TX_EACH (access, analysis->accesses)
    if (access->uses_column &&
        !tx_mentions(analysis->graph, offset_in_digits(analysis, found, access), digit))
      return true;
  return false;
}

// 0 unless the matrix is contiguous along the index.
static double bits_along(const tx_access_analysis *analysis, const tx_few_rows *found, tx_expr index) {
  tx_expr offset = offset_in_digits(analysis, found, found->matrix);
  tx_interval span = tx_first_step(analysis->graph, offset, index, RUN)->range;
  if (span.low < 1 || span.high > RUN)
    return 0;
  return 8.0 * tx_type_bytes(found->matrix->stage->type) * (double)span.high / RUN;
}

bool tx_find_few_rows(const tx_access_analysis *analysis, tx_few_rows *found) {
  const tx_kernel *kernel = analysis->kernel;
  if (!analysis->reduces || analysis->columns < TX_SHORTEST_SUM || !only_sums(kernel))
    return false;
  *found =
      (tx_few_rows){.matrix = find_matrix(analysis), .inputs = 1, .outputs = tx_integer(analysis->graph, 1)};
  tx_expr last = found->matrix ? sort_digits(analysis, found) : NULL;
  if (!last || found->outputs->range.low < TX_FEWEST_OUTPUTS ||
      found->inputs * kernel->reductions.count > MOST_SUMS || !shares_a_load(analysis, found, last))
    return false;
  TX_EACH (access, analysis->accesses)
    found->matrices += access->uses_row && access->uses_column && 2 * access->bytes > analysis->largest;
  found->matrices = TX_MIN(found->matrices, kernel->reductions.count);
  found->bits = bits_along(analysis, found, kernel->column);
  found->column_major = found->bits == 0;
  if (found->column_major)
    found->bits = bits_along(analysis, found, last);
  return found->bits > 0;
}

// An input beyond a bounded size repeats the last one that exists.
static tx_expr row_of_input(tx_graph *graph, const tx_few_rows *found, tx_expr output, int input) {
  tx_expr extents[TX_MAX_RANK], own[TX_MAX_RANK], values[TX_MAX_RANK];
  int count = 0;
  for (int k = 0; k < found->rank; k++)
    if (found->own[k])
      extents[count++] = found->extents[k];
  tx_unflatten(graph, output, extents, count, own);
  for (int k = found->rank - 1; k >= 0; k--) {
    tx_expr extent = found->extents[k];
    if (found->own[k]) {
      values[k] = own[--count];
      continue;
    }
    values[k] = tx_min(graph, tx_integer(graph, input % extent->range.high), tx_plus(graph, extent, -1));
    input /= (int)extent->range.high;
  }
  return tx_flatten(graph, values, found->extents, found->rank);
}

void tx_fold_inputs(tx_graph *graph, tx_kernel *kernel, const tx_few_rows *found) {
  if (found->inputs == 1)
    return;
  tx_expr whole = kernel->row;
  kernel->row = tx_index(graph, (int)whole->number, found->outputs);
  tx_exprs rows = {0};
  for (int input = 0; input < found->inputs; input++)
    TX_PUSH(graph->context, rows, row_of_input(graph, found, kernel->row, input));
  tx_kernel_unroll(graph, kernel, whole, rows);
}
