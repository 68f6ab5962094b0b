#include "passes/gemm/group_writes.h"
#include "ir/analysis/rounding.h"
#include "passes/cost.h"
#include "passes/gemm/chosen.h"
#include "passes/gemm/operands.h"
#include "passes/gemm/prepare.h"
#include <string.h>

// The first two are of the GPU that passes/cost.h models.
enum { MULTIPROCESSORS = 132, TILE_ELEMENTS = 128 * 256, SHORTEST_CHUNK = 256 };

// ---- Factors

// At strides that a view can have.
static bool reads_whole_rows(const tx_stage *sum, tx_expr value) {
  for (int k = 0; value->op == TX_OP_READ && k < value->count; k++)
    if ((value->operands[k]->op != TX_OP_INDEX && value->operands[k]->indices & tx_output_indices(sum)) ||
        (k > 0 && !tx_is_constant(value->stage->shape[k])))
      return false;
  return value->op == TX_OP_READ;
}

// Any other factor is stored for each row now, since a copy for each term of a ragged sum would be huge.
static tx_expr as_read(const tx_grouper *g, const tx_stage *sum, const tx_gemm_operand *factor) {
  tx_graph *graph = g->graph;
  tx_expr value =
      tx_is_float(factor->value->type) ? factor->value : tx_convert(graph, factor->value, sum->body->type);
  if (reads_whole_rows(sum, factor->value))
    return value;
  tx_expr indices[TX_MAX_DOMAIN] = {sum->domain[sum->rank]};
  int rank = 1 + tx_pick_indices(sum, factor->indices & tx_output_indices(sum), indices + 1);
  tx_dtype type = tx_is_half(factor->type) && !factor->keeps_range ? factor->type : sum->body->type;
  tx_stage *stored = tx_stage_map(graph, type, indices, rank, value);
  stored->name = "packed";
  stored->must_store = true;
  return tx_read(graph, stored, indices);
}

// Gives the sum that the update would be if all rows chose one matrix, with two reads for factors; or NULL.
static tx_stage *sum_of_all_rows(const tx_grouper *g, tx_expr term) {
  tx_graph *graph = g->graph;
  tx_exprs indices = {0};
  tx_add_indices(g, &indices, ~g->choice.rows);
  tx_expr row = tx_fresh_index(graph, tx_count_among(graph, g->stage, g->choice.rows));
  TX_PUSH(graph->context, indices, row);
  if (indices.count + __builtin_popcount(g->choice.dimensions) > TX_MAX_RANK)
    return NULL;
  tx_stage *sum = tx_stage_reduce(graph, g->stage->type, TX_COMBINE_SUM, indices.items, indices.count - 1,
                                  indices.count, tx_at_row(g, term, row));
  tx_gemm_operands factors;
  if (!tx_suits_tensor_cores(graph, g->variant, sum) || !tx_find_gemm_operands(graph, sum, &factors))
    return NULL;
  sum->body = tx_multiply(graph, as_read(g, sum, &factors.sides[0]), as_read(g, sum, &factors.sides[1]));
  sum->body = factors.scale ? tx_multiply(graph, sum->body, factors.scale) : sum->body;
  return sum;
}

// The element that a total belongs at has a new index for each chosen dimension. Gives all its indices.
static tx_exprs find_element(const tx_grouper *g, tx_expr *element) {
  tx_exprs indices = {0};
  for (int k = 0; k < g->stage->rank; k++) {
    bool is_chosen = g->choice.dimensions >> k & 1;
    element[k] = is_chosen ? tx_fresh_index(g->graph, g->stage->shape[k]) : g->choice.subscripts[k];
    if (element[k]->op == TX_OP_INDEX)
      TX_PUSH(g->graph->context, indices, element[k]);
  }
  return indices;
}

// ---- Sums

typedef struct {
  const tx_grouper *g;
  const tx_group_tables *tables;
  const tx_stage *all; // see sum_of_all_rows
  tx_expr checked;
} summer;

// The bounds change no start, but show that arithmetic on it fits 32 bits.
static tx_expr start_of(const summer *s, tx_expr group) {
  tx_graph *graph = s->g->graph;
  tx_expr start = tx_convert(graph, tx_read(graph, s->tables->starts, &group), TX_I64);
  return tx_min(graph, tx_binary(graph, TX_OP_MAX, start, tx_integer(graph, 0)), tx_extent(s->tables->index));
}

// Appends a sum for each value of the indices, of the terms from one place to before another.
static tx_stage *sum_between(tx_graph *graph, tx_exprs indices, tx_expr step, tx_expr first, tx_expr end,
                             tx_expr term, double mean_length) {
  TX_UNSHARE(graph->context, indices);
  TX_PUSH(graph->context, indices, step);
  term = tx_substitute(graph, term, &step, (tx_expr[]){tx_add(graph, first, step)}, 1);
  tx_stage *sum = tx_stage_reduce(graph, term->type, TX_COMBINE_SUM, indices.items, indices.count - 1,
                                  indices.count, term);
  return tx_set_length(graph, sum, indices.items, tx_subtract(graph, end, first), mean_length);
}

// The same for the rows at those positions, among so many such sums. The type lets its factors be rounded.
static tx_stage *sum_rows(const summer *s, tx_exprs indices, tx_expr first, tx_expr end, double sums) {
  tx_graph *graph = s->g->graph;
  tx_expr position = s->tables->index, point[TX_MAX_DOMAIN];
  tx_pick_indices(s->g->stage, ~s->g->choice.rows, point);
  point[s->all->rank] = s->tables->row;
  tx_stage *sum = sum_between(graph, indices, position, first, tx_add(graph, end, s->checked),
                              tx_substitute(graph, s->all->body, s->all->domain, point, s->all->depth),
                              tx_rows_to_group(s->g) / sums);
  sum->name = s->g->stage->name;
  sum->type = s->all->type;
  sum->unrounded = tx_is_narrow_float(sum->type);
  return sum;
}

// A small matrix has too few tiles to fill the GPU if most rows choose it. Gives how many rows should then be
// summed at a time; or 0 if the partial sums would cost about as much as they could save.
static int64_t choose_chunk(const summer *s) {
  double rows = tx_rows_to_group(s->g), elements = (double)tx_stage_elements(s->all),
         matrices = tx_count_matrices(&s->g->choice);
  double chunks = TX_MIN(MULTIPROCESSORS / ceil(elements / TILE_ELEMENTS), rows / SHORTEST_CHUNK);
  double skewed = tx_tensor_time(2 * rows * TX_MIN(elements, TILE_ELEMENTS)) * MULTIPROCESSORS,
         chunked = skewed / chunks + 2 * tx_launch_time(s->g->graph) +
                   tx_memory_time(2 * sizeof(float) * (chunks + matrices) * elements);
  return skewed > 1.5 * chunked
             ? tx_divide_up((int64_t)(rows / chunks), TX_SWIZZLE_COLUMNS) * TX_SWIZZLE_COLUMNS
             : 0;
}

// The rows are cut both between groups and between chunks. So a piece's number is that of its group plus that
// of its chunk.
static tx_expr first_piece(const summer *s, tx_expr group, int64_t chunk) {
  return tx_add(s->g->graph, tx_quotient(s->g->graph, start_of(s, group), chunk), group);
}

static tx_expr group_of_piece(const summer *s, tx_expr piece, int64_t chunk) {
  tx_graph *graph = s->g->graph;
  tx_expr earlier = tx_fresh_index(graph, tx_plus(graph, s->tables->starts->shape[0], -2));
  tx_expr has_ended =
      tx_binary(graph, TX_OP_LESS_EQUAL, first_piece(s, tx_plus(graph, earlier, 1), chunk), piece);
  tx_stage *groups = tx_stage_reduce(graph, TX_I32, TX_COMBINE_SUM, (tx_expr[]){piece, earlier}, 1, 2,
                                     tx_convert(graph, has_ended, TX_I32));
  groups->name = "pieces";
  return tx_convert(graph, tx_read(graph, groups, &piece), TX_I64);
}

// Appends the sums of the pieces, and gives their read at `piece`, which is any index.
static tx_expr sum_pieces(const summer *s, tx_exprs matrix, tx_expr piece, int64_t chunk) {
  tx_graph *graph = s->g->graph;
  tx_expr group = group_of_piece(s, piece, chunk),
          cut = tx_times(graph, tx_subtract(graph, piece, group), chunk);
  tx_exprs indices = {0};
  TX_PUSH(graph->context, indices, piece);
  TX_EACH (index, matrix)
    TX_PUSH(graph->context, indices, *index);
  tx_stage *sums = sum_rows(s, indices, tx_binary(graph, TX_OP_MAX, start_of(s, group), cut),
                            tx_min(graph, start_of(s, tx_plus(graph, group, 1)), tx_plus(graph, cut, chunk)),
                            (double)tx_extent(piece)->range.high);
  return tx_read(graph, sums, indices.items);
}

// The total that belongs at an element, whose indices these are.
static tx_expr sum_group(const summer *s, const tx_expr *element, tx_exprs indices) {
  tx_graph *graph = s->g->graph;
  tx_expr group = tx_group_of_subscripts(graph, &s->g->choice, element), next = tx_plus(graph, group, 1);
  double matrices = tx_count_matrices(&s->g->choice);
  int64_t chunk = choose_chunk(s);
  if (chunk == 0)
    return tx_read(graph, sum_rows(s, indices, start_of(s, group), start_of(s, next), matrices),
                   indices.items);
  tx_exprs matrix = {0};
  TX_EACH (index, indices)
    if (!tx_mentions(graph, group, *index))
      TX_PUSH(graph->context, matrix, *index);
  tx_expr pieces = tx_add(graph, tx_quotient(graph, tx_extent(s->tables->index), chunk),
                          tx_plus(graph, s->tables->starts->shape[0], -1)),
          piece = tx_fresh_index(graph, pieces);
  tx_stage *totals =
      sum_between(graph, indices, piece, first_piece(s, group, chunk), first_piece(s, next, chunk),
                  sum_pieces(s, matrix, piece, chunk), (double)pieces->range.high / matrices);
  return tx_read(graph, totals, indices.items);
}

// ---- The update

// Each element has one write left. If those are all that the tensor has, the update is a map.
static void replace_update(const tx_grouper *g, tx_exprs indices, const tx_expr *target, tx_expr total) {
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
static bool writes_whole_matrices(const tx_grouper *g) {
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
static tx_expr drop_masked_rows(const tx_grouper *g, tx_expr term, tx_expr *target) {
  tx_expr *first = &target[__builtin_ctz(g->choice.dimensions)];
  for (; term->op == TX_OP_SELECT && tx_equals_real(term->operands[2], 0) &&
         !(term->operands[0]->indices & ~g->choice.rows);
       term = term->operands[1])
    *first = tx_select(g->graph, term->operands[0], *first, tx_integer(g->graph, -1));
  return term;
}

// Its term may have a name, or be a sum already, as the gradient of a matrix that several rows share is.
// Gives the stage that it has looked into, or NULL.
static tx_stage *expand_term(tx_graph *graph, tx_stage *update) {
  tx_expr read = update->body;
  while (read->op == TX_OP_SELECT && tx_equals_real(read->operands[2], 0))
    read = read->operands[1];
  if (read->op != TX_OP_READ || !tx_stays_inside(graph, read))
    return NULL;
  tx_stage *term = read->stage;
  int more = term->depth - term->rank;
  if ((term->kind != TX_STAGE_MAP && !tx_is_plain_sum(term)) || update->depth + more > TX_MAX_DOMAIN)
    return NULL;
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
  return term;
}

// Every matrix gets a sum. That is wasted on a tensor in memory, if there are too few choices to reach most.
static bool is_sparse(const tx_grouper *g) {
  unsigned choosing = 0;
  for (int k = 0; k < g->stage->rank; k++)
    choosing |= g->choice.subscripts[k]->indices & g->choice.rows;
  return g->stage->base->kind != TX_STAGE_MAP &&
         tx_most_points(g->stage, choosing) < tx_count_matrices(&g->choice);
}

void tx_group_writes(tx_grouper *g) {
  tx_graph *graph = g->graph;
  tx_stage *original = g->stage,
           *update = g->stage = tx_duplicate(graph->context, original, 1, sizeof *original);
  tx_stage *expanded = expand_term(graph, update);
  tx_expr roots[1 + TX_MAX_RANK] = {update->body}, *target = roots + 1;
  memcpy(target, update->target, (size_t)update->rank * sizeof *target);
  if (!tx_find_choice(update, target, tx_all_indices(update), &g->choice) || !tx_can_group(g) ||
      is_sparse(g) || !writes_whole_matrices(g))
    return;
  for (int k = 0; k <= update->rank; k++)
    roots[k] = tx_show_choices(graph, roots[k]);
  tx_expr checked = tx_take_checks(graph, update, ~0U, roots, 1 + update->rank);
  const tx_stage *all = sum_of_all_rows(g, drop_masked_rows(g, roots[0], target));
  if (!all)
    return;
  tx_expr element[TX_MAX_RANK];
  tx_exprs indices = find_element(g, element);
  replace_update(g, indices, element,
                 sum_group(&(summer){g, tx_sort_into_groups(g), all, checked}, element, indices));
  if (expanded && tx_rounding_shows(expanded))
    TX_PUSH(graph->context, graph->recomputed, expanded);
  *original = *update;
}
