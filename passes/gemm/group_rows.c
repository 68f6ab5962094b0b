// A sum whose rows each choose a matrix becomes a grouped product, whose tiles take the rows key by key, and
// a
// `+=` of outer products to chosen matrices becomes a product with a ragged K:
//
//   sum[k](x[m, k] * w[e[m], n, k])    =>  sum[k](x[m, k] * w[grouped(e[m], ...), n, k])
//   w[e[m], n, k] += a[m, n] * b[m, k] =>  w[g, n, k] + sum[p < rows of g](a[row(g, p), n] * b[row(g, p), k])
//
// Several indices of the rows become one. Both have the same bits on every run, as the sort is stable.
#include "passes/cost.h"
#include "passes/gemm/chosen.h"
#include "passes/gemm/groups.h"
#include "passes/gemm/operands.h"
#include "passes/gemm/prepare.h"
#include "passes/passes.h"
#include "passes/schedule/few_rows.h"
#include <string.h>

enum {
  TILE_ROWS = 64,     // the fewest that a tile has
  TABLE_LAUNCHES = 6, // about what sorting takes
  MOST_ROWS = 1 << 29
};

typedef struct {
  tx_graph *graph;
  const tx_variant *variant;
  tx_map *tables; // see tx_sort_into_groups
  tx_stage *stage;
  tx_choice choice;
} grouper;

static double count_rows(const grouper *g) { return tx_most_points(g->stage, g->choice.rows); }

static bool can_group(const grouper *g) {
  return count_rows(g) <= MOST_ROWS && tx_count_matrices(&g->choice) <= count_rows(g) &&
         tx_stage_elements(g->choice.tensor) > 0;
}

static void add_indices(const grouper *g, tx_exprs *list, unsigned indices) {
  for (int k = 0; k < g->stage->depth; k++)
    if (indices >> k & 1)
      TX_PUSH(g->graph->context, *list, g->stage->domain[k]);
}

// ---- A matrix for each row

// The rows that evidently choose alike, as 128 do in `w[e[m // 128]]`.
static double count_sharers(const grouper *g, tx_expr read) {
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
static bool pays_to_group(const grouper *g, tx_expr read) {
  double rows = count_rows(g), sharers = count_sharers(g, read), matrices = tx_count_matrices(&g->choice);
  double elements = tx_most_points(g->stage, read->indices & ~g->choice.rows),
         bytes = elements * tx_type_bytes(read->stage->type);
  double apart = tx_memory_time(rows / sharers * bytes) +
                 (sharers > TX_FEW_ROWS ? tx_tensor_time(rows / sharers * TILE_ROWS * bytes)
                                        : tx_compute_time(rows * elements));
  double grouped = TABLE_LAUNCHES * tx_launch_time(g->graph) + tx_memory_time(matrices * bytes) +
                   tx_tensor_time((rows + matrices * TILE_ROWS) * bytes);
  return sharers < TILE_ROWS && can_group(g) && grouped < apart;
}

typedef struct {
  const grouper *g;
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
  return tx_read(r->g->graph, node->stage, subscripts);
}

static tx_expr group_of_row(const grouper *g, tx_expr row, tx_expr checked) {
  tx_graph *graph = g->graph;
  const tx_group_tables *tables = tx_sort_into_groups(graph, g->stage, &g->choice, g->tables);
  tx_expr node = tx_grouped(graph, tables->group, tx_read(graph, tables->starts, &checked), tables->row);
  return tx_substitute(graph, node, &tables->index, &row, 1);
}

// The row takes the place of the first of its indices, or else comes before the last dimension.
static tx_exprs outputs_with_row(const grouper *g, tx_expr row) {
  unsigned own = tx_output_indices(g->stage) & ~g->choice.rows,
           first = 1U << TX_MIN(__builtin_ctz(g->choice.rows), TX_MAX(g->stage->rank - 1, 0));
  tx_exprs indices = {0};
  add_indices(g, &indices, own & (first - 1));
  TX_PUSH(g->graph->context, indices, row);
  add_indices(g, &indices, own & ~(first - 1));
  return indices;
}

// Indices of the rows that the stage sums over are summed afterwards.
static void replace_sum(const grouper *g, tx_stage *product) {
  tx_graph *graph = g->graph;
  tx_stage *sum = g->stage;
  tx_expr rows[TX_MAX_DOMAIN];
  int count = tx_pick_indices(sum, g->choice.rows, rows);
  tx_expr value = tx_read(graph, product, outputs_with_row(g, tx_position(graph, rows, count)).items);
  if (g->choice.rows & tx_reduced_indices(sum)) {
    tx_exprs indices = {0};
    add_indices(g, &indices, tx_output_indices(sum) | g->choice.rows);
    product->unrounded = tx_is_narrow_float(product->type);
    value = tx_read(
        graph,
        tx_stage_reduce(graph, value->type, TX_COMBINE_SUM, indices.items, sum->rank, indices.count, value),
        sum->domain);
  }
  tx_become_map(graph, sum, value);
}

static bool group_product(grouper *g, tx_expr term, tx_expr read) {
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
  add_indices(g, &indices, tx_reduced_indices(sum) & ~g->choice.rows);
  if (rank > TX_MAX_RANK || rank == indices.count)
    return false;
  tx_stage *product = tx_stage_reduce(graph, sum->type, TX_COMBINE_SUM, indices.items, rank, indices.count,
                                      tx_at_row(graph, g->stage, &g->choice, term, row));
  product->unrounded = sum->unrounded;
  if (!tx_suits_tensor_cores(graph, g->variant, product))
    return false;
  replace_sum(g, product);
  return true;
}

static void group_sum(grouper *g) {
  tx_expr term = tx_show_choices(g->graph, g->stage->body);
  tx_exprs reads = tx_find_nodes(g->graph, tx_without_checks(g->graph, term), TX_OP_READ);
  TX_EACH (read, reads)
    if (group_product(g, term, *read))
      return;
}

// ---- Sums into chosen matrices

// At strides that a view can have.
static bool reads_whole_rows(const tx_stage *sum, tx_expr value) {
  for (int k = 0; value->op == TX_OP_READ && k < value->count; k++)
    if ((value->operands[k]->op != TX_OP_INDEX && value->operands[k]->indices & tx_output_indices(sum)) ||
        (k > 0 && !tx_is_constant(value->stage->shape[k])))
      return false;
  return value->op == TX_OP_READ;
}

// Any other factor is stored for each row now, since a copy for each term of a ragged sum would be huge.
static tx_expr as_read(const grouper *g, const tx_stage *sum, const tx_gemm_operand *factor) {
  if (reads_whole_rows(sum, factor->value))
    return factor->value;
  tx_graph *graph = g->graph;
  tx_expr indices[TX_MAX_DOMAIN] = {sum->domain[sum->rank]};
  int rank = 1 + tx_pick_indices(sum, factor->indices & tx_output_indices(sum), indices + 1);
  tx_dtype type = tx_is_half(factor->type) && !factor->keeps_range ? factor->type : TX_F32;
  tx_stage *stored = tx_stage_map(graph, type, indices, rank, factor->value);
  stored->name = "packed";
  stored->must_store = true;
  return tx_read(graph, stored, indices);
}

// Gives the sum that the update would be if all rows chose one matrix, with two reads for factors; or NULL.
static tx_stage *sum_of_all_rows(const grouper *g, tx_expr term) {
  tx_graph *graph = g->graph;
  tx_exprs indices = {0};
  add_indices(g, &indices, ~g->choice.rows);
  tx_expr row = tx_fresh_index(graph, tx_count_among(graph, g->stage, g->choice.rows));
  TX_PUSH(graph->context, indices, row);
  if (indices.count + __builtin_popcount(g->choice.dimensions) > TX_MAX_RANK)
    return NULL;
  tx_stage *sum = tx_stage_reduce(graph, g->stage->type, TX_COMBINE_SUM, indices.items, indices.count - 1,
                                  indices.count, tx_at_row(graph, g->stage, &g->choice, term, row));
  tx_gemm_operands factors;
  if (!tx_suits_tensor_cores(graph, g->variant, sum) || !tx_find_gemm_operands(graph, sum, &factors))
    return NULL;
  sum->body = tx_multiply(graph, as_read(g, sum, &factors.sides[0]), as_read(g, sum, &factors.sides[1]));
  sum->body = factors.scale ? tx_multiply(graph, sum->body, factors.scale) : sum->body;
  return sum;
}

// The element that a total belongs at has a new index for each chosen dimension. Gives all its indices.
static tx_exprs find_element(const grouper *g, tx_expr *element) {
  tx_exprs indices = {0};
  for (int k = 0; k < g->stage->rank; k++) {
    bool is_chosen = g->choice.dimensions >> k & 1;
    element[k] = is_chosen ? tx_fresh_index(g->graph, g->stage->shape[k]) : g->choice.subscripts[k];
    if (element[k]->op == TX_OP_INDEX)
      TX_PUSH(g->graph->context, indices, element[k]);
  }
  return indices;
}

// Appends the same sum as `all`, but for each group and over its own rows. Gives its value at an element.
static tx_expr sum_groups(const grouper *g, const tx_stage *all, const tx_expr *element, tx_exprs indices,
                          tx_expr checked) {
  tx_graph *graph = g->graph;
  const tx_group_tables *tables = tx_sort_into_groups(graph, g->stage, &g->choice, g->tables);
  tx_expr group = tx_group_of_subscripts(graph, &g->choice, element), ends[2], point[TX_MAX_DOMAIN];
  for (int k = 0; k < 2; k++)
    ends[k] =
        tx_convert(graph, tx_read(graph, tables->starts, (tx_expr[]){tx_plus(graph, group, k)}), TX_I64);
  tx_expr step = tx_fresh_index(graph, tx_extent(tables->index)), position = tx_add(graph, ends[0], step);
  tx_pick_indices(g->stage, ~g->choice.rows, point);
  point[all->rank] = tx_substitute(graph, tables->row, &tables->index, &position, 1);
  TX_UNSHARE(graph->context, indices);
  TX_PUSH(graph->context, indices, step);
  tx_stage *sums =
      tx_stage_reduce(graph, all->type, TX_COMBINE_SUM, indices.items, indices.count - 1, indices.count,
                      tx_substitute(graph, all->body, all->domain, point, all->depth));
  tx_set_length(graph, sums, indices.items, tx_add(graph, tx_subtract(graph, ends[1], ends[0]), checked),
                count_rows(g) / tx_count_matrices(&g->choice));
  sums->name = g->stage->name;
  sums->unrounded = tx_is_narrow_float(all->type);
  return tx_read(graph, sums, indices.items);
}

// Each element has one write left. If those are all that the tensor has, the update is a map.
static void replace_update(const grouper *g, tx_exprs indices, const tx_expr *target, tx_expr total) {
  tx_graph *graph = g->graph;
  tx_stage *update = g->stage;
  total = tx_add_to_base(graph, update->base, target, total);
  bool covers = indices.count == update->rank;
  for (int k = 0; k < update->rank; k++)
    covers &= target[k]->op == TX_OP_INDEX && tx_extent(target[k]) == update->shape[k];
  if (covers) {
    tx_become_map(graph, update,
                  tx_substitute(graph, total, target, tx_indices_of_shape(graph, update), update->rank));
    return;
  }
  const tx_stage *made =
      tx_stage_update(graph, update->base, TX_COMBINE_REPLACE, indices.items, indices.count, target, total);
  update->combine = made->combine;
  update->depth = made->depth;
  update->domain = made->domain;
  update->target = made->target;
  update->body = made->body;
}

// Whether the elements of a matrix are told apart by subscripts of one index each.
static bool writes_whole_matrices(const grouper *g) {
  unsigned seen = g->choice.rows;
  for (int k = 0; k < g->stage->rank; k++) {
    tx_expr subscript = g->choice.subscripts[k];
    if (g->choice.dimensions >> k & 1 || !subscript->indices)
      continue;
    if (subscript->op != TX_OP_INDEX || seen & subscript->indices)
      return false;
    seen |= subscript->indices;
  }
  return seen == tx_all_indices(g->stage);
}

// Rows that would add zeros are aimed outside the tensor instead. Gives the term of the others.
static tx_expr drop_masked_rows(const grouper *g, tx_expr term, tx_expr *target) {
  tx_expr *first = &target[__builtin_ctz(g->choice.dimensions)];
  for (; term->op == TX_OP_SELECT && tx_equals_real(term->operands[2], 0) &&
         !(term->operands[0]->indices & ~g->choice.rows);
       term = term->operands[1])
    *first = tx_select(g->graph, term->operands[0], *first, tx_integer(g->graph, -1));
  return term;
}

// Its term may have a name, or be a sum already, as the gradient of a matrix that several rows share is.
static void expand_term(tx_graph *graph, tx_stage *update) {
  tx_expr read = update->body;
  while (read->op == TX_OP_SELECT && tx_equals_real(read->operands[2], 0))
    read = read->operands[1];
  if (read->op != TX_OP_READ || !tx_stays_inside(graph, read))
    return;
  const tx_stage *term = read->stage;
  int more = term->depth - term->rank;
  if ((term->kind != TX_STAGE_MAP && !tx_is_plain_sum(term)) || update->depth + more > TX_MAX_DOMAIN)
    return;
  tx_expr *domain = TX_NEW_ARRAY(graph->context, tx_expr, update->depth + more), point[TX_MAX_DOMAIN];
  memcpy(domain, update->domain, (size_t)update->depth * sizeof *domain);
  for (int k = 0; k < term->depth; k++) {
    int number = update->depth + k - term->rank;
    point[k] = k < term->rank ? read->operands[k]
                              : (domain[number] = tx_index(graph, number, tx_extent(term->domain[k])));
  }
  tx_expr value = tx_substitute(graph, term->body, term->domain, point, term->depth);
  update->body = tx_substitute(graph, update->body, &read, &value, 1);
  update->domain = domain;
  update->depth += more;
}

// Every matrix gets a sum. That is wasted on a tensor in memory, if there are too few choices to reach most.
static bool is_sparse(const grouper *g) {
  unsigned choosing = 0;
  for (int k = 0; k < g->stage->rank; k++)
    choosing |= g->choice.subscripts[k]->indices & g->choice.rows;
  return g->stage->base->kind != TX_STAGE_MAP &&
         tx_most_points(g->stage, choosing) < tx_count_matrices(&g->choice);
}

static void group_update(grouper *g) {
  tx_graph *graph = g->graph;
  tx_stage *original = g->stage,
           *update = g->stage = tx_duplicate(graph->context, original, 1, sizeof *original);
  expand_term(graph, update);
  tx_expr roots[1 + TX_MAX_RANK] = {update->body}, *target = roots + 1;
  memcpy(target, update->target, (size_t)update->rank * sizeof *target);
  if (!tx_find_choice(update, target, tx_all_indices(update), &g->choice) || !can_group(g) || is_sparse(g) ||
      !writes_whole_matrices(g))
    return;
  for (int k = 0; k <= update->rank; k++)
    roots[k] = tx_show_choices(graph, roots[k]);
  tx_expr checked = tx_take_checks(graph, update, ~0U, roots, 1 + update->rank);
  const tx_stage *all = sum_of_all_rows(g, drop_masked_rows(g, roots[0], target));
  if (!all)
    return;
  tx_expr element[TX_MAX_RANK];
  tx_exprs indices = find_element(g, element);
  replace_update(g, indices, element, sum_groups(g, all, element, indices, checked));
  *original = *update;
}

void tx_group_rows(tx_graph *graph, const tx_variant *variant) {
  if (!tx_tensor_core_of(&variant->target))
    return;
  tx_map tables = {0};
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    grouper g = {graph, variant, &tables, .stage = *stage};
    int first = graph->stages.count;
    if (tx_is_plain_sum(*stage))
      group_sum(&g);
    else if ((*stage)->kind == TX_STAGE_UPDATE && (*stage)->combine == TX_COMBINE_SUM && !(*stage)->length &&
             tx_is_float((*stage)->type))
      group_update(&g);
    for (; first < graph->stages.count; first++)
      tx_placed_like(graph->stages.items[first], *stage);
    tx_put_stage(graph, *stage);
  }
}
