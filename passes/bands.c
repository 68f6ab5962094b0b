// A sum down the columns of what another reduction reads along the rows, as a norm's dw is beside its dx, is
// cut into bands of rows. A block of the rows' kernel can then sum its band on the way, and a small sum of
// the bands follows:   sum[i](t[i, j])  =>  sum[band](sum[r](t[band * height + r, j]))
#include "passes/edit.h"
#include "passes/passes.h"

enum {
  LOWEST_BAND = 8,     // or the bands' sums would be much of the traffic
  WIDEST_BAND = 16384, // that a block may hold
};

// Whether it reads all of a tensor once, with these of its indices making up the rows.
static bool reads_as_matrix(tx_graph *graph, const tx_stage *reader, tx_expr read, bool rows_come_first) {
  const tx_expr *outer = reader->domain, *inner = reader->domain + reader->rank;
  tx_expr extents[TX_MAX_DOMAIN], indices[TX_MAX_DOMAIN];
  int count = rows_come_first ? reader->rank : reader->depth - reader->rank;
  for (int k = 0; k < reader->depth; k++) {
    indices[k] =
        k < count ? (rows_come_first ? outer : inner)[k] : (rows_come_first ? inner : outer)[k - count];
    extents[k] = tx_extent(indices[k]);
  }
  return tx_flatten(graph, read->operands, read->stage->shape, read->count) ==
         tx_flatten(graph, indices, extents, reader->depth);
}

static bool runs_along_the_same_rows(tx_graph *graph, const tx_use *use, const tx_stage *sum) {
  const tx_stage *other = use->reader;
  return other->kind == TX_STAGE_REDUCE && !other->planes && !other->attention &&
         tx_count_points(graph, other->domain, other->rank) == tx_count_terms(graph, sum) &&
         tx_count_terms(graph, other) == tx_count_points(graph, sum->domain, sum->rank) &&
         reads_as_matrix(graph, other, use->read, true);
}

static bool is_beside_rows(tx_graph *graph, const tx_map *usage, const tx_stage *sum) {
  tx_exprs nodes = tx_stage_nodes(graph, sum);
  TX_EACH (node, nodes) {
    if ((*node)->op != TX_OP_READ || !reads_as_matrix(graph, sum, *node, false))
      continue;
    const tx_usage *uses = tx_map_get(usage, (*node)->stage);
    TX_EACH (use, uses->uses)
      if (use->read && runs_along_the_same_rows(graph, use, sum))
        return true;
  }
  return false;
}

// A sum that another is chained to must stay whole.
static bool may_cut(tx_graph *graph, const tx_stage *sum, const tx_usage *usage, int bands) {
  TX_EACH (use, usage->uses)
    if (use->reader->leader == sum)
      return false;
  return tx_is_plain_sum(sum) && !sum->chain && tx_is_float(sum->type) &&
         tx_is_constant(tx_count_points(graph, sum->domain, sum->rank)) && tx_stage_elements(sum) > 1 &&
         tx_stage_elements(sum) <= WIDEST_BAND &&
         tx_count_terms(graph, sum)->range.high >= (int64_t)LOWEST_BAND * bands;
}

// The rows beyond the last are read from beyond a map of the terms, so they are zero and fail no range check.
static void cut_into_bands(tx_graph *graph, tx_stage *sum, int64_t height) {
  tx_expr rows = tx_count_terms(graph, sum), extents[TX_MAX_DOMAIN], point[TX_MAX_DOMAIN];
  tx_expr row = tx_fresh_index(graph, rows),
          column = tx_fresh_index(graph, tx_count_points(graph, sum->domain, sum->rank));
  for (int k = 0; k < sum->depth; k++)
    extents[k] = tx_extent(sum->domain[k]);
  tx_unflatten(graph, column, extents, sum->rank, point);
  tx_unflatten(graph, row, extents + sum->rank, sum->depth - sum->rank, point + sum->rank);
  tx_dtype type = sum->body->type;
  tx_stage *terms = tx_stage_map(graph, type, (tx_expr[]){row, column}, 2,
                                 tx_substitute(graph, sum->body, sum->domain, point, sum->depth));
  tx_expr band = tx_fresh_index(graph, tx_quotient_up(graph, rows, height)),
          within = tx_fresh_index(graph, tx_integer(graph, height));
  tx_expr term =
      tx_read(graph, terms, (tx_expr[]){tx_add(graph, tx_times(graph, band, height), within), column});
  tx_stage *bands = tx_stage_reduce(graph, type, TX_COMBINE_SUM, (tx_expr[]){band, column, within}, 2, 3,
                                    tx_expand_read(graph, term));
  tx_placed_like(bands, sum)->banded_rows = rows;
  tx_expr *domain = tx_duplicate(graph->context, sum->domain, (size_t)sum->rank + 1, sizeof *domain);
  domain[sum->rank] = tx_index(graph, sum->rank, tx_extent(band));
  sum->body =
      tx_read(graph, bands, (tx_expr[]){domain[sum->rank], tx_flatten(graph, domain, extents, sum->rank)});
  sum->domain = domain;
  sum->depth = sum->rank + 1;
}

void tx_cut_into_bands(tx_graph *graph, const tx_variant *variant) {
  const tx_usage *uses = tx_find_uses(graph);
  tx_map usage = {0};
  tx_stages stages = tx_take_stages(graph);
  bool *is_due = TX_NEW_ARRAY(graph->context, bool, stages.count);
  int bands = TX_BANDS_A_MULTIPROCESSOR * variant->target.multiprocessors;
  TX_EACH (stage, stages)
    tx_map_put(graph->context, &usage, *stage, &uses[(*stage)->id]);
  for (int k = 0; k < stages.count; k++)
    is_due[k] =
        may_cut(graph, stages.items[k], &uses[k], bands) && is_beside_rows(graph, &usage, stages.items[k]);
  for (int k = 0; k < stages.count; k++) {
    if (is_due[k])
      cut_into_bands(graph, stages.items[k],
                     (tx_count_terms(graph, stages.items[k])->range.high + bands - 1) / bands);
    tx_put_stage(graph, stages.items[k]);
  }
}
