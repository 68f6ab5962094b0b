#include "passes/gemm/groups.h"
#include "ir/domain.h"
#include "passes/scatter/keys.h"

bool tx_find_choice(const tx_stage *tensor, const tx_expr *subscripts, unsigned others, tx_choice *choice) {
  *choice = (tx_choice){.tensor = tensor, .subscripts = subscripts};
  for (int k = 0; k < tensor->rank; k++) {
    choice->rows |= subscripts[k]->contents & TX_HAS_DATA ? subscripts[k]->indices : 0;
    others &= ~subscripts[k]->indices;
  }
  for (int k = 0; k < tensor->rank; k++) {
    if (!(subscripts[k]->indices & choice->rows))
      continue;
    if (subscripts[k]->indices & ~choice->rows)
      return false;
    choice->dimensions |= 1U << k;
  }
  choice->rows |= others;
  return choice->dimensions != 0;
}

static bool is_chosen(const tx_choice *choice, int dimension) { return choice->dimensions >> dimension & 1; }

static int64_t extent_of(const tx_choice *choice, int dimension) {
  return choice->tensor->shape[dimension]->range.high;
}

double tx_count_matrices(const tx_choice *choice) {
  double count = 1;
  for (int k = 0; k < choice->tensor->rank; k++)
    count *= is_chosen(choice, k) ? (double)extent_of(choice, k) : 1;
  return count;
}

// ---- Rows

bool tx_can_group(const tx_grouper *g) {
  const double most_rows = 1 << 29;
  return tx_rows_to_group(g) <= most_rows && tx_count_matrices(&g->choice) <= tx_rows_to_group(g) &&
         tx_stage_elements(g->choice.tensor) > 0;
}

void tx_add_indices(const tx_grouper *g, tx_exprs *list, unsigned indices) {
  for (int k = 0; k < g->stage->depth; k++)
    if (indices >> k & 1)
      TX_PUSH(g->graph->context, *list, g->stage->domain[k]);
}

tx_expr tx_at_row(const tx_grouper *g, tx_expr expr, tx_expr row) {
  const tx_stage *stage = g->stage;
  tx_expr rows[TX_MAX_DOMAIN], point[TX_MAX_DOMAIN];
  for (int k = 0; k < stage->depth; k++)
    point[k] = stage->domain[k];
  tx_spread(g->graph, rows, tx_pick_indices(stage, g->choice.rows, rows), row, point);
  return tx_substitute(g->graph, expr, stage->domain, point, stage->depth);
}

// ---- Keys

// The digits that a dimension has on each side of its extent.
static int margin_of(const tx_choice *choice, int dimension) {
  tx_interval range = choice->subscripts[dimension]->range;
  return range.low < 0 || range.high >= extent_of(choice, dimension);
}

static int64_t radix_of(const tx_choice *choice, int dimension) {
  return is_chosen(choice, dimension)
             ? extent_of(choice, dimension) + 2 * (int64_t)margin_of(choice, dimension)
             : 1;
}

// That the dimensions from this one on tell apart.
static int64_t count_groups(const tx_choice *choice, int first) {
  return first == choice->tensor->rank ? 1 : radix_of(choice, first) * count_groups(choice, first + 1);
}

tx_expr tx_subscript_in_group(tx_graph *graph, const tx_choice *choice, int dimension, tx_expr group) {
  tx_expr digit = tx_remainder(graph, tx_quotient(graph, group, count_groups(choice, dimension + 1)),
                               radix_of(choice, dimension));
  return tx_plus(graph, digit, -margin_of(choice, dimension));
}

tx_expr tx_group_of_subscripts(tx_graph *graph, const tx_choice *choice, const tx_expr *subscripts) {
  tx_expr group = tx_integer(graph, 0);
  for (int k = 0; k < choice->tensor->rank; k++) {
    if (!is_chosen(choice, k))
      continue;
    tx_expr held = tx_min(graph, tx_binary(graph, TX_OP_MAX, subscripts[k], tx_integer(graph, -1)),
                          tx_integer(graph, extent_of(choice, k)));
    group = tx_add(graph, tx_times(graph, group, radix_of(choice, k)),
                   tx_plus(graph, held, margin_of(choice, k)));
  }
  return group;
}

// ---- Tables

static tx_expr unwidened(tx_expr value) {
  return value->op == TX_OP_CONVERT && value->target == TX_I64 && !tx_is_float(value->operands[0]->type) &&
                 value->operands[0]->type != TX_U64
             ? value->operands[0]
             : value;
}

// Whether the program has sorted a subscript along the row, as in `e[order[m]]` where `order` is the argsort
// of `e`.
static bool is_sorted(tx_graph *graph, tx_expr subscript, tx_expr row) {
  tx_exprs reads = tx_find_nodes(graph, subscript, TX_OP_READ);
  TX_EACH (read, reads) {
    const tx_stage *sort = (*read)->stage;
    if (sort->kind != TX_STAGE_SORT || sort->rank != 1 || (*read)->operands[0] != row ||
        sort->shape[0] != tx_extent(row))
      continue;
    tx_expr sorted = tx_finds_position(sort->combine)
                         ? tx_substitute(graph, tx_without_checks(graph, sort->body), sort->domain, read, 1)
                         : *read;
    if (unwidened(subscript) == unwidened(sorted) && sorted->type != TX_U64)
      return true;
  }
  return false;
}

const tx_group_tables *tx_sort_into_groups(const tx_grouper *g) {
  tx_graph *graph = g->graph;
  const tx_choice *choice = &g->choice;
  tx_expr row = tx_fresh_index(graph, tx_count_among(graph, g->stage, choice->rows)), subscripts[TX_MAX_RANK];
  for (int k = 0; k < choice->tensor->rank; k++)
    subscripts[k] = tx_at_row(g, tx_without_checks(graph, choice->subscripts[k]), row);
  int64_t groups = count_groups(choice, 0);
  tx_keys keys =
      tx_store_keys(graph, row, tx_group_of_subscripts(graph, choice, subscripts), tx_integer(graph, groups));
  tx_group_tables *tables = tx_map_get(g->tables, keys.entries->body);
  if (tables && tx_extent(tables->index) == tx_extent(row) && tx_equals(tables->starts->shape[0], groups + 1))
    return tables;
  bool is_in_order = __builtin_popcount(choice->dimensions) == 1 &&
                     is_sorted(graph, subscripts[__builtin_ctz(choice->dimensions)], row);
  tx_keys sorted = is_in_order ? keys : tx_sort_keys(graph, keys);
  tx_expr group = tx_fresh_index(graph, tx_integer(graph, groups + 1));
  tables = TX_NEW(graph->context, tx_group_tables);
  *tables = (tx_group_tables){
      .index = row,
      .group = tx_remainder(graph, tx_key_at(graph, keys, row), groups),
      .row = is_in_order ? row : tx_origin_at(graph, sorted, row),
      .starts = tx_stage_map(graph, TX_I32, &group, 1,
                             tx_convert(graph, tx_count_below(graph, sorted, group), TX_I32))};
  tables->starts->name = "starts";
  tx_map_put(graph->context, g->tables, keys.entries->body, tables);
  return tables;
}
