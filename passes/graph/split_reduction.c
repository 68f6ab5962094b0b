// A sum down the columns of a matrix is split along the rows, where the kernel that has the matrix in its
// registers can then sum each split on the way. A small sum of the partial sums follows:
//
//   sum[i](t[i, j])  =>  sum[split](sum[r](t[split * height + r, j]))
//
// That kernel reduces the rows, as a norm's dx does beside its dw; or it is a product, as before a bias's
// gradient or a loss, for which a sum of everything is first a sum of columns.
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"

enum {
  FEWEST_SPLIT_ROWS = 8,     // or the partial sums would be much of the traffic
  MOST_COLUMNS = 16384,      // that a block may hold
  MOST_MAPS = 2,             // between a product and the sum: a bias, and what is made of that
  FEWEST_PRODUCTS = 1 << 12, // for each multiprocessor; fewer would be read again from the L2 cache
};

typedef struct {
  tx_expr rows, columns;
  int64_t height; // 0 for no cut
} cut;

// Whether it reads all of a tensor once, with these of its indices making up the rows.
static bool reads_as_matrix(tx_graph *graph, const tx_stage *reader, tx_expr read, bool rows_come_first) {
  tx_expr indices[TX_MAX_DOMAIN];
  unsigned rows = rows_come_first ? tx_output_indices(reader) : tx_reduced_indices(reader);
  tx_pick_indices(reader, ~rows, indices + tx_pick_indices(reader, rows, indices));
  return tx_flatten(graph, read->operands, read->stage->shape, read->count) ==
         tx_position(graph, indices, reader->depth);
}

static bool runs_along_the_same_rows(tx_graph *graph, const tx_use *use, const tx_stage *sum) {
  const tx_stage *other = use->reader;
  return other->kind == TX_STAGE_REDUCE && !other->precision_parts &&
         tx_count_points(graph, other->domain, other->rank) == tx_count_terms(graph, sum) &&
         tx_count_terms(graph, other) == tx_count_points(graph, sum->domain, sum->rank) &&
         reads_as_matrix(graph, other, use->read, true);
}

static cut cut_beside_rows(tx_graph *graph, const tx_stage *sum, const tx_usage *matrix,
                           int multiprocessors) {
  cut cut = {tx_count_terms(graph, sum), tx_count_points(graph, sum->domain, sum->rank), 0};
  int64_t splits = (int64_t)TX_ROW_SPLITS_PER_SM * multiprocessors, rows = cut.rows->range.high;
  if (!tx_is_constant(cut.columns) || tx_stage_elements(sum) < 2 || tx_stage_elements(sum) > MOST_COLUMNS ||
      rows < FEWEST_SPLIT_ROWS * splits)
    return cut;
  TX_EACH (use, matrix->uses)
    if (use->read && runs_along_the_same_rows(graph, use, sum))
      cut.height = (rows + splits - 1) / splits;
  return cut;
}

static bool is_matrix_product(const tx_stage *stage) {
  return stage->precision_parts && !stage->owner && stage->rank >= 2 && stage->depth == stage->rank + 1;
}

static bool follows_a_product(tx_graph *graph, const tx_stage *stage, int maps) {
  tx_stages inputs = stage->kind == TX_STAGE_MAP && maps > 0 ? tx_stage_inputs(graph, stage) : (tx_stages){0};
  TX_EACH (input, inputs)
    if ((*input)->rank == stage->rank && tx_are_same((*input)->shape, stage->shape, stage->rank) &&
        follows_a_product(graph, *input, maps - 1))
      return true;
  return is_matrix_product(stage);
}

static cut cut_after_product(tx_graph *graph, const tx_stage *sum, const tx_stage *matrix,
                             int multiprocessors) {
  if (sum->body->type != TX_F32 || !follows_a_product(graph, matrix, MOST_MAPS))
    return (cut){0};
  tx_expr columns = matrix->shape[matrix->rank - 1];
  bool fits =
      tx_is_constant(columns) && columns->value.integer >= TX_SUBTILE_COLUMNS &&
      columns->value.integer % 2 == 0 &&
      (sum->rank == 0 || tx_count_points(graph, sum->domain, sum->rank) == columns) &&
      tx_count_points(graph, sum->domain, sum->depth) == tx_product(graph, matrix->shape, matrix->rank) &&
      tx_is_at_least(graph, (double)tx_stage_elements(matrix) / multiprocessors, FEWEST_PRODUCTS);
  return (cut){tx_product(graph, matrix->shape, matrix->rank - 1), columns, fits ? TX_ACCUMULATOR_ROWS : 0};
}

// The statistic of an online sum must stay whole.
static bool may_cut(const tx_stage *sum, const tx_usage *usage) {
  TX_EACH (use, usage->uses)
    if (use->reader->statistic == sum)
      return false;
  return tx_is_plain_sum(sum) && !sum->online && tx_is_float(sum->type);
}

static cut choose_cut(tx_graph *graph, const tx_stage *sum, const tx_usage *usage, int multiprocessors) {
  cut cut = {0};
  tx_exprs nodes = may_cut(sum, &usage[sum->id]) ? tx_stage_nodes(graph, sum) : (tx_exprs){0};
  TX_EACH (node, nodes) {
    if (cut.height || (*node)->op != TX_OP_READ || !reads_as_matrix(graph, sum, *node, false))
      continue;
    cut = cut_beside_rows(graph, sum, &usage[(*node)->stage->id], multiprocessors);
    cut = cut.height ? cut : cut_after_product(graph, sum, (*node)->stage, multiprocessors);
  }
  return cut;
}

// The rows beyond the last are read from beyond a map of the terms, so they are zero and fail no range check.
static tx_stage *sum_splits(tx_graph *graph, const tx_stage *sum, cut cut) {
  tx_expr row = tx_fresh_index(graph, cut.rows), column = tx_fresh_index(graph, cut.columns),
          point[TX_MAX_DOMAIN];
  tx_spread(graph, sum->domain, sum->rank, column, point);
  tx_spread(graph, sum->domain + sum->rank, sum->depth - sum->rank,
            sum->rank > 0 ? row : tx_add(graph, tx_multiply(graph, row, cut.columns), column), point);
  tx_dtype type = sum->body->type;
  tx_stage *terms = tx_stage_map(graph, type, (tx_expr[]){row, column}, 2,
                                 tx_substitute(graph, sum->body, sum->domain, point, sum->depth));
  tx_expr split = tx_fresh_index(graph, tx_quotient_up(graph, cut.rows, cut.height)),
          within = tx_fresh_index(graph, tx_integer(graph, cut.height));
  tx_expr term =
      tx_read(graph, terms, (tx_expr[]){tx_add(graph, tx_times(graph, split, cut.height), within), column});
  tx_stage *splits = tx_stage_reduce(graph, type, TX_COMBINE_SUM, (tx_expr[]){split, column, within}, 2, 3,
                                     tx_expand_read(graph, term));
  splits->unsplit_rows = cut.rows;
  return tx_placed_like(splits, sum);
}

static void become_sum_of(tx_graph *graph, tx_stage *sum, tx_stage *splits) {
  int rank = sum->rank;
  tx_expr *domain = TX_NEW_ARRAY(graph->context, tx_expr, rank + 2);
  for (int k = 0; k < rank + 2; k++)
    domain[k] = k < rank ? sum->domain[k] : tx_index(graph, k, splits->shape[k - rank]);
  sum->body =
      tx_read(graph, splits,
              (tx_expr[]){domain[rank], rank > 0 ? tx_flatten(graph, domain, sum->shape, rank) : domain[1]});
  sum->domain = domain;
  sum->depth = rank > 0 ? rank + 1 : 2;
}

void tx_split_reductions(tx_graph *graph, const tx_variant *variant) {
  const tx_usage *usage = tx_find_uses(graph);
  cut *cuts = TX_NEW_ARRAY(graph->context, cut, graph->stages.count);
  TX_EACH (stage, graph->stages)
    cuts[(*stage)->id] = choose_cut(graph, *stage, usage, variant->target.multiprocessors);
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if (cuts[(*stage)->id].height)
      become_sum_of(graph, *stage, sum_splits(graph, *stage, cuts[(*stage)->id]));
    tx_put_stage(graph, *stage);
  }
}
