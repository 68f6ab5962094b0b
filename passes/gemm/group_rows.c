// A sum whose rows each choose a matrix becomes a grouped product, whose tiles take the rows group by group:
//
//   sum[k](x[m, k] * w[e[m], n, k])  =>  sum[k](x[m, k] * w[grouped(e[m], ...), n, k])
//
// Several indices of the rows become one. No row is moved in memory, so what follows fuses as it would
// anyway.
#include "ir/plan/product.h"
#include "passes/cost.h"
#include "passes/gemm/chosen.h"
#include "passes/gemm/group_writes.h"
#include "passes/gemm/prepare.h"
#include "passes/passes.h"
#include "passes/schedule/few_rows.h"

enum {
  TILE_ROWS = 64,    // the fewest that a tile has
  TABLE_LAUNCHES = 6 // about what sorting takes
};

// The rows that evidently choose alike, as 128 do in `w[e[m // 128]]`.
static double count_sharers(const tx_grouper *g, tx_expr read) {
  tx_graph *graph = g->graph;
  double sharers = 1;
  for (int k = 0; k < g->stage->depth; k++) {
    tx_expr index = g->stage->domain[k], grouping = tx_find_grouping(graph, read, index);
    if (!(g->choice.rows >> k & 1))
      continue;
    if (!(read->indices >> k & 1))
      sharers *= (double)tx_extent(index)->range.high;
    else if (grouping && grouping->op == TX_OP_FLOOR_DIVIDE &&
             !tx_mentions(graph, tx_substitute(graph, read, &grouping, (tx_expr[]){tx_integer(graph, 0)}, 1),
                          index))
      sharers *= (double)grouping->operands[1]->value.integer;
  }
  return sharers;
}

// Without groups, a matrix is read once for each set of sharers.
static bool pays_to_group(const tx_grouper *g, tx_expr read) {
  double rows = tx_rows_to_group(g), sharers = count_sharers(g, read),
         matrices = tx_count_matrices(&g->choice);
  double elements = tx_most_points(g->stage, read->indices & ~g->choice.rows),
         bytes = elements * tx_type_bytes(read->stage->type);
  double apart = tx_memory_time(rows / sharers * bytes) +
                 (sharers > TX_FEW_ROWS ? tx_tensor_time(rows / sharers * TILE_ROWS * bytes)
                                        : tx_compute_time(rows * elements));
  double grouped = TABLE_LAUNCHES * tx_launch_time(g->graph) + tx_memory_time(matrices * bytes) +
                   tx_tensor_time((rows + matrices * TILE_ROWS) * bytes);
  return sharers < TILE_ROWS && tx_can_group(g) && grouped < apart;
}

typedef struct {
  const tx_grouper *g;
  tx_expr group;
} regrouping;

// The dimension of the choice that has the same subscript and extent as one of a read's; or -1.
static int matching_dimension(const tx_choice *choice, tx_expr read, int dimension) {
  for (int k = 0; k < choice->tensor->rank; k++)
    if (choice->subscripts[k] == read->operands[dimension] &&
        choice->tensor->shape[k] == read->stage->shape[dimension])
      return k;
  return -1;
}

// Other tensors may be chosen with the matrix, as its scales are.
static tx_expr read_in_group(void *state, tx_expr original, tx_expr node) {
  const regrouping *r = state;
  const tx_choice *choice = &r->g->choice;
  if (original->op != TX_OP_READ || !tx_varies_by_term(r->g->stage, original))
    return node;
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k < node->count; k++) {
    subscripts[k] = original->operands[k];
    if (!(subscripts[k]->indices & choice->rows))
      continue;
    int dimension = matching_dimension(choice, original, k);
    if (dimension < 0)
      return original;
    subscripts[k] = tx_subscript_in_group(r->g->graph, choice, dimension, r->group);
  }
  tx_expr read = tx_read(r->g->graph, node->stage, subscripts);
  return read == original ? read : tx_behind_copies(r->g->graph, read);
}

static tx_expr group_of_row(const tx_grouper *g, tx_expr row, tx_expr checked) {
  tx_graph *graph = g->graph;
  const tx_group_tables *tables = tx_sort_into_groups(g);
  tx_expr node = tx_grouped(graph, tables->group, tx_read(graph, tables->starts, &checked), tables->row);
  return tx_substitute(graph, node, &tables->index, &row, 1);
}

// The row takes the place of the first of its indices, or else comes before the last dimension.
static tx_exprs outputs_with_row(const tx_grouper *g, tx_expr row) {
  unsigned own = tx_output_indices(g->stage) & ~g->choice.rows,
           first = 1U << TX_MIN(__builtin_ctz(g->choice.rows), TX_MAX(g->stage->rank - 1, 0));
  tx_exprs indices = {0};
  tx_add_indices(g, &indices, own & (first - 1));
  TX_PUSH(g->graph->context, indices, row);
  tx_add_indices(g, &indices, own & ~(first - 1));
  return indices;
}

// Indices of the rows that the stage sums over are summed afterwards.
static void replace_sum(const tx_grouper *g, tx_stage *product) {
  tx_graph *graph = g->graph;
  tx_stage *sum = g->stage;
  tx_expr rows[TX_MAX_DOMAIN];
  int count = tx_pick_indices(sum, g->choice.rows, rows);
  tx_expr value = tx_read(graph, product, outputs_with_row(g, tx_position(graph, rows, count)).items);
  if (g->choice.rows & tx_reduced_indices(sum)) {
    tx_exprs indices = {0};
    tx_add_indices(g, &indices, tx_output_indices(sum) | g->choice.rows);
    product->unrounded = tx_is_narrow_float(product->type);
    value = tx_read(
        graph,
        tx_stage_reduce(graph, value->type, TX_COMBINE_SUM, indices.items, sum->rank, indices.count, value),
        sum->domain);
  }
  tx_become_map(graph, sum, value);
}

static bool group_product(tx_grouper *g, tx_expr term, tx_expr read) {
  tx_graph *graph = g->graph;
  tx_stage *sum = g->stage;
  if (!tx_find_choice(read->stage, read->operands, tx_output_indices(sum), &g->choice) ||
      !pays_to_group(g, read))
    return false;
  tx_expr row = tx_fresh_index(graph, tx_count_among(graph, sum, g->choice.rows)),
          checked = tx_take_checks(graph, sum, g->choice.rows, &term, 1);
  tx_rewrite(graph, &term, 1, read_in_group, &(regrouping){g, group_of_row(g, row, checked)});
  tx_exprs indices = outputs_with_row(g, row);
  int rank = indices.count;
  tx_add_indices(g, &indices, tx_reduced_indices(sum) & ~g->choice.rows);
  if (rank > TX_MAX_RANK || rank == indices.count)
    return false;
  tx_stage *product = tx_stage_reduce(graph, sum->type, TX_COMBINE_SUM, indices.items, rank, indices.count,
                                      tx_at_row(g, term, row));
  product->unrounded = sum->unrounded;
  if (!tx_suits_tensor_cores(graph, g->variant, product))
    return false;
  replace_sum(g, product);
  return true;
}

// Where the matrices lie end to end, reads a copy that has a dimension for the choice. It is never made,
// since the product looks behind it again.
static tx_expr unflatten(void *graph, tx_expr original, tx_expr node) {
  if (original->op != TX_OP_READ || node->op != TX_OP_READ || node->count == TX_MAX_RANK)
    return node;
  tx_expr indices[TX_MAX_RANK], source[TX_MAX_RANK], subscripts[TX_MAX_RANK];
  int rank = 0;
  for (int k = 0; k < node->count; k++) {
    tx_expr subscript = node->operands[k], extent = node->stage->shape[k];
    int64_t run = rank == k ? tx_chosen_run(graph, subscript, extent, NULL) : 1;
    source[k] = indices[rank] = tx_fresh_index(graph, tx_quotient(graph, extent, run));
    subscripts[rank++] = run > 1 ? tx_quotient(graph, subscript, run) : subscript;
    if (run == 1)
      continue;
    indices[rank] = tx_fresh_index(graph, tx_integer(graph, run));
    source[k] = tx_add(graph, tx_times(graph, source[k], run), indices[rank]);
    subscripts[rank++] = tx_remainder(graph, subscript, run);
  }
  if (rank == node->count)
    return node;
  tx_stage *copy = tx_stage_map(graph, node->stage->type, indices, rank, tx_read(graph, node->stage, source));
  copy->unrounded = node->stage->unrounded;
  return tx_read(graph, copy, subscripts);
}

static void group_sum(tx_grouper *g) {
  tx_expr term = tx_show_choices(g->graph, g->stage->body);
  tx_rewrite(g->graph, &term, 1, unflatten, g->graph);
  tx_exprs reads = tx_find_nodes(g->graph, tx_without_checks(g->graph, term), TX_OP_READ);
  TX_EACH (read, reads)
    if (group_product(g, term, *read))
      return;
}

void tx_group_rows(tx_graph *graph, const tx_variant *variant) {
  if (!tx_tensor_core_of(&variant->target))
    return;
  tx_map tables = {0};
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    tx_grouper g = {graph, variant, &tables, .stage = *stage};
    int first = graph->stages.count;
    if (tx_is_plain_sum(*stage))
      group_sum(&g);
    else if ((*stage)->kind == TX_STAGE_UPDATE && (*stage)->combine == TX_COMBINE_SUM && !(*stage)->length &&
             tx_is_float((*stage)->type))
      tx_group_writes(&g);
    for (; first < graph->stages.count; first++)
      tx_placed_like(graph->stages.items[first], *stage);
    tx_put_stage(graph, *stage);
  }
}
