// A sum down the columns of a matrix is split along the rows, where the kernel that has the matrix in its
// registers can then sum each split on the way. A small sum of the partial sums follows:
//
//   sum[i](t[i, j])  =>  sum[split](sum[r](t[split * height + r, j]))
//
// That kernel reduces the rows, as a norm's dx does beside its dw; or it is a product, as before a bias's
// gradient or a loss, for which a sum of everything is first a sum of columns.
//
// Where that saves storing a product at all, its epilogue also takes maxima and minima, reduces down each
// batch of rows, as a pooling does, or reduces along the rows, a subtile at a time.
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/gemm/pad.h"
#include "passes/passes.h"

enum {
  FEWEST_SPLIT_ROWS = 8, // or the partial sums would be much of the traffic
  MOST_COLUMNS = 16384,  // that a block may hold
  MOST_MAPS = 4,         // between a row's reduction and the matrix that is made from it
  MOST_SUMS = 2, // in the epilogue of a product that is stored anyway; more are faster in a pass of their own
  FEWEST_PRODUCTS = 1 << 12, // for each multiprocessor; fewer would be read again from the L2 cache
};

typedef struct {
  tx_expr rows, columns;
  int64_t height; // of a split, or its width if `is_along_rows`; 0 for no cut
  bool is_along_rows;
  int batch; // otherwise, how many of the result's first indices choose a run of whole splits
} cut;

// Whether it reads all of a tensor once, with the reduced indices after so many of the others.
static bool reads_as_matrix(tx_graph *graph, const tx_stage *reader, tx_expr read, int before) {
  tx_expr indices[TX_MAX_DOMAIN];
  unsigned first = (1U << before) - 1;
  int count = tx_pick_indices(reader, first | tx_reduced_indices(reader), indices);
  tx_pick_indices(reader, tx_output_indices(reader) & ~first, indices + count);
  return tx_flatten(graph, read->operands, read->stage->shape, read->count) ==
         tx_position(graph, indices, reader->depth);
}

static bool reduces_the_rows_of(tx_graph *graph, const tx_stage *other, const tx_stage *sum) {
  return other->kind == TX_STAGE_REDUCE && !other->precision_parts &&
         tx_count_points(graph, other->domain, other->rank) == tx_count_terms(graph, sum) &&
         tx_count_terms(graph, other) == tx_count_points(graph, sum->domain, sum->rank);
}

// The stage whose kernel a map is likely to join: its last input, or that one's.
static const tx_stage *last_source(tx_graph *graph, const tx_stage *stage) {
  for (int maps = 0; maps < MOST_MAPS && stage->kind == TX_STAGE_MAP; maps++) {
    tx_stages inputs = tx_stage_inputs(graph, stage);
    TX_EACH (input, inputs)
      stage = input == inputs.items || (*input)->id > stage->id ? *input : stage;
  }
  return stage;
}

// It may read the matrix, as a norm's backward pass does, or make it, as that does before a bias's gradient.
static bool has_row_kernel(tx_graph *graph, const tx_stage *sum, const tx_stage *matrix,
                           const tx_usage *usage) {
  TX_EACH (use, usage->uses)
    if (use->read && reduces_the_rows_of(graph, use->reader, sum) &&
        reads_as_matrix(graph, use->reader, use->read, use->reader->rank))
      return true;
  return reduces_the_rows_of(graph, last_source(graph, matrix), sum);
}

static cut cut_beside_rows(tx_graph *graph, const tx_stage *sum, const tx_stage *matrix,
                           const tx_usage *usage, int multiprocessors) {
  cut cut = {tx_count_terms(graph, sum), tx_count_points(graph, sum->domain, sum->rank), .height = 0};
  int64_t splits = (int64_t)TX_ROW_SPLITS_PER_SM * multiprocessors, rows = cut.rows->range.high;
  if (!tx_is_constant(cut.columns) || tx_stage_elements(sum) < 2 || tx_stage_elements(sum) > MOST_COLUMNS ||
      rows < FEWEST_SPLIT_ROWS * splits || !has_row_kernel(graph, sum, matrix, usage))
    return cut;
  cut.height = (rows + splits - 1) / splits;
  return cut;
}

static bool suits_an_epilogue(tx_graph *graph, const tx_stage *reduction, const tx_stage *matrix,
                              int multiprocessors) {
  if (reduction->body->type != TX_F32 || !tx_follows_a_product(graph, matrix))
    return false;
  tx_expr columns = matrix->shape[matrix->rank - 1];
  return tx_is_constant(columns) && columns->value.integer >= TX_SUBTILE_COLUMNS &&
         tx_count_points(graph, reduction->domain, reduction->depth) ==
             tx_product(graph, matrix->shape, matrix->rank) &&
         tx_is_at_least(graph, (double)tx_stage_elements(matrix) / multiprocessors, FEWEST_PRODUCTS);
}

// `batch` of the reduction's first indices come before those that it reduces.
static cut cut_after_product(tx_graph *graph, const tx_stage *reduction, const tx_stage *matrix, int batch) {
  tx_expr columns = matrix->shape[matrix->rank - 1], terms = tx_count_terms(graph, reduction);
  cut cut = {tx_product(graph, matrix->shape, matrix->rank - 1), columns, .batch = batch};
  if (batch > 0 && batch == reduction->rank) {
    cut.is_along_rows = true;
    cut.height = terms == columns ? TX_SUBTILE_COLUMNS : 0;
    return cut;
  }
  bool fits = columns->value.integer % 2 == 0 &&
              (reduction->rank == 0 ||
               tx_count_points(graph, reduction->domain + batch, reduction->rank - batch) == columns) &&
              (batch == 0 || (tx_is_constant(terms) && terms->value.integer % TX_ACCUMULATOR_ROWS == 0));
  cut.height = fits ? TX_ACCUMULATOR_ROWS : 0;
  return cut;
}

// The statistic of an online sum must stay whole.
static bool may_cut(const tx_stage *stage, const tx_usage *usage) {
  TX_EACH (use, usage->uses)
    if (use->reader->statistic == stage)
      return false;
  bool is_extreme =
      stage->kind == TX_STAGE_REDUCE && tx_finds_extreme(stage->combine) && !stage->owner && !stage->length;
  return (tx_is_plain_sum(stage) || is_extreme) && !stage->online && tx_is_float(stage->type);
}

// How many indices come before the reduced ones in a read of a whole tensor, or -1.
static int find_batch(tx_graph *graph, const tx_stage *reduction, tx_expr read) {
  for (int batch = 0; batch <= reduction->rank; batch++)
    if (reads_as_matrix(graph, reduction, read, batch))
      return batch;
  return -1;
}

// A reduction that reads another of the matrix, as a variance does, would have to wait for all of it.
static bool is_only_reduced(tx_graph *graph, const tx_stage *matrix, const tx_usage *usage) {
  TX_EACH (use, usage[matrix->id].uses) {
    if (!may_cut(use->reader, &usage[use->reader->id]) || find_batch(graph, use->reader, use->read) < 0)
      return false;
    tx_stages inputs = tx_stage_inputs(graph, use->reader);
    TX_EACH (input, inputs)
      if ((*input)->id >= usage[matrix->id].uses.items->reader->id && (*input)->body)
        return false;
  }
  return !usage[matrix->id].is_result;
}

// A kernel's row could not be taken apart again.
static bool has_inner_bounded_size(const tx_stage *matrix) {
  bool is_inner = false;
  for (int k = 0; k < matrix->rank; is_inner |= !tx_equals(matrix->shape[k++], 1))
    if (is_inner && !tx_is_constant(matrix->shape[k]))
      return true;
  return false;
}

static bool has_many_sums(tx_graph *graph, const tx_stage *sum, const tx_usage *usage) {
  int count = 1;
  TX_EACH (use, usage->uses)
    count += tx_reduce_alike(graph, sum, use->reader);
  return count > MOST_SUMS;
}

static cut cut_for_read(tx_graph *graph, const tx_stage *reduction, tx_expr read, const tx_usage *usage,
                        int multiprocessors) {
  int batch = find_batch(graph, reduction, read);
  bool sums_columns = batch == 0 && reduction->combine == TX_COMBINE_SUM;
  cut cut = {0};
  if (sums_columns)
    cut = cut_beside_rows(graph, reduction, read->stage, &usage[read->stage->id], multiprocessors);
  sums_columns = sums_columns && !has_many_sums(graph, reduction, &usage[read->stage->id]);
  if (cut.height || batch < 0 || !suits_an_epilogue(graph, reduction, read->stage, multiprocessors) ||
      !(sums_columns || (is_only_reduced(graph, read->stage, usage) && !has_inner_bounded_size(read->stage))))
    return cut;
  return cut_after_product(graph, reduction, read->stage, batch);
}

static cut choose_cut(tx_graph *graph, const tx_stage *stage, const tx_usage *usage, int multiprocessors) {
  cut cut = {0};
  tx_exprs reads = may_cut(stage, &usage[stage->id]) ? tx_stage_reads(graph, stage) : (tx_exprs){0};
  TX_EACH (read, reads)
    cut = cut.height ? cut : cut_for_read(graph, stage, *read, usage, multiprocessors);
  return cut;
}

// The reduction's terms, as a matrix.
static tx_stage *map_terms(tx_graph *graph, const tx_stage *whole, cut cut) {
  tx_expr row = tx_fresh_index(graph, cut.rows), column = tx_fresh_index(graph, cut.columns),
          term = whole->rank > 0 ? row : tx_add(graph, tx_multiply(graph, row, cut.columns), column),
          point[TX_MAX_DOMAIN];
  if (cut.batch > 0) {
    int64_t run = cut.is_along_rows ? 1 : tx_count_terms(graph, whole)->value.integer;
    tx_spread(graph, whole->domain, cut.batch, tx_quotient(graph, row, run), point);
    term = cut.is_along_rows ? column : tx_remainder(graph, row, run);
  }
  tx_spread(graph, whole->domain + cut.batch, whole->rank - cut.batch, column, point);
  tx_spread(graph, whole->domain + whole->rank, whole->depth - whole->rank, term, point);
  return tx_stage_map(graph, whole->body->type, (tx_expr[]){row, column}, 2,
                      tx_substitute(graph, whole->body, whole->domain, point, whole->depth));
}

// The terms beyond the last are read from beyond their map, so they fail no range check.
static tx_stage *reduce_splits(tx_graph *graph, const tx_stage *whole, cut cut) {
  tx_stage *terms = map_terms(graph, whole, cut);
  tx_expr split = tx_fresh_index(graph, tx_quotient_up(graph, terms->shape[cut.is_along_rows], cut.height)),
          kept = tx_fresh_index(graph, terms->shape[!cut.is_along_rows]),
          within = tx_fresh_index(graph, tx_integer(graph, cut.height)), place[2] = {kept, kept};
  place[cut.is_along_rows] = tx_add(graph, tx_times(graph, split, cut.height), within);
  tx_expr term = tx_expand_read(graph, tx_read(graph, terms, place));
  if (whole->combine != TX_COMBINE_SUM)
    term = tx_select(graph, tx_stage_has(graph, terms, place), term,
                     tx_constant(graph, term->type, tx_combine_identity(whole->combine, term->type)));
  tx_stage *splits =
      tx_stage_reduce(graph, term->type, whole->combine, (tx_expr[]){split, kept, within}, 2, 3, term);
  splits->unsplit_rows = cut.rows;
  splits->unsplit_columns = cut.is_along_rows ? cut.columns : NULL;
  return tx_placed_like(splits, whole);
}

static void become_reduction_of(tx_graph *graph, tx_stage *whole, tx_stage *splits, cut cut) {
  int rank = whole->rank, batch = cut.is_along_rows ? 0 : cut.batch;
  tx_expr *domain = TX_NEW_ARRAY(graph->context, tx_expr, rank + 2),
          run = batch ? tx_quotient(graph, tx_count_terms(graph, whole), cut.height) : splits->shape[0];
  for (int k = 0; k < rank + 2; k++)
    domain[k] = k < rank ? whole->domain[k] : tx_index(graph, k, k == rank ? run : splits->shape[1]);
  tx_expr split = tx_add(graph, tx_multiply(graph, tx_position(graph, domain, batch), run), domain[rank]),
          kept = rank > 0 ? tx_position(graph, domain + batch, rank - batch) : domain[1];
  whole->body = tx_read(graph, splits, (tx_expr[]){split, kept});
  whole->domain = domain;
  whole->depth = rank > 0 ? rank + 1 : 2;
}

void tx_split_reductions(tx_graph *graph, const tx_variant *variant) {
  const tx_usage *usage = tx_find_uses(graph);
  cut *cuts = TX_NEW_ARRAY(graph->context, cut, graph->stages.count);
  TX_EACH (stage, graph->stages)
    cuts[(*stage)->id] = choose_cut(graph, *stage, usage, variant->target.multiprocessors);
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if (cuts[(*stage)->id].height)
      become_reduction_of(graph, *stage, reduce_splits(graph, *stage, cuts[(*stage)->id]),
                          cuts[(*stage)->id]);
    tx_put_stage(graph, *stage);
  }
}
