#include "passes/partition/exchange.h"
#include <string.h>

// A tensor's indices, with room for one more before them.
typedef struct {
  int rank;
  tx_expr room[1 + TX_MAX_DOMAIN], *at;
} element;

static void take_indices(tx_graph *graph, element *own, const tx_stage *stage) {
  own->rank = stage->rank;
  own->at = own->room + 1;
  for (int k = 0; k < stage->rank; k++)
    own->at[k] = tx_fresh_index(graph, stage->shape[k]);
}

static void require_rank(tx_graph *graph, const tx_stage *stage, int rank) {
  if (rank > TX_MAX_RANK)
    tx_fail_at(graph->context, stage->span, "reshape it to fewer dimensions",
               "a tensor of %d dimensions cannot pass between ranks so", TX_MAX_RANK);
}

// The same value, arranged otherwise.
static tx_stage *map_like(tx_graph *graph, const tx_stage *model, const tx_expr *indices, int rank,
                          tx_expr body) {
  require_rank(graph, model, rank);
  tx_stage *map = tx_placed_like(tx_stage_map(graph, model->type, indices, rank, body), model);
  map->name = model->name;
  map->unrounded = model->unrounded;
  map->is_derived = model->is_derived;
  return map;
}

static tx_expr read_with(tx_graph *graph, tx_stage *stage, const tx_expr *indices, int dimension,
                         tx_expr subscript) {
  tx_expr subscripts[TX_MAX_RANK];
  memcpy(subscripts, indices, (size_t)stage->rank * sizeof *indices);
  subscripts[dimension] = subscript;
  return tx_read(graph, stage, subscripts);
}

static tx_stage *collective(const tx_axis_cuts *axis, tx_collective_kind kind, tx_stage *operand,
                            const tx_expr *shape, int rank) {
  return tx_stage_collective(axis->graph, (tx_collective){kind, axis->axis}, operand, shape, rank);
}

// With the ranks as a new first dimension.
static tx_stage *stack_ranks(const tx_axis_cuts *axis, tx_stage *own) {
  require_rank(axis->graph, own, own->rank + 1);
  tx_expr shape[TX_MAX_RANK] = {tx_integer(axis->graph, axis->ranks)};
  memcpy(shape + 1, own->shape, (size_t)own->rank * sizeof *shape);
  return collective(axis, TX_ALL_GATHER, own, shape, own->rank + 1);
}

// ---- Moving

tx_stage *tx_gather_blocks(const tx_axis_cuts *axis, tx_stage *block, int dimension) {
  tx_graph *graph = axis->graph;
  tx_expr extent = tx_times(graph, block->shape[dimension], axis->ranks), shape[TX_MAX_RANK];
  if (dimension == 0) { // the blocks then lie one after another
    memcpy(shape, block->shape, (size_t)block->rank * sizeof *shape);
    shape[0] = extent;
    return collective(axis, TX_ALL_GATHER, block, shape, block->rank);
  }
  tx_stage *stacked = stack_ranks(axis, block);
  element own;
  take_indices(graph, &own, block);
  tx_expr index = own.at[dimension] = tx_fresh_index(graph, extent);
  own.room[0] = tx_binary(graph, TX_OP_FLOOR_DIVIDE, index, block->shape[dimension]);
  return map_like(graph, block, own.at, own.rank,
                  read_with(graph, stacked, own.room, 1 + dimension,
                            tx_binary(graph, TX_OP_MODULO, index, block->shape[dimension])));
}

static tx_stage *slice(tx_graph *graph, tx_stage *stage, int dimension, tx_expr first, tx_expr extent) {
  element own;
  take_indices(graph, &own, stage);
  own.at[dimension] = tx_fresh_index(graph, extent);
  return map_like(graph, stage, own.at, own.rank,
                  read_with(graph, stage, own.at, dimension, tx_add(graph, first, own.at[dimension])));
}

tx_stage *tx_own_block(const tx_axis_cuts *axis, tx_stage *whole, int dimension) {
  tx_expr extent = whole->shape[dimension];
  return slice(axis->graph, whole, dimension, tx_block_start(axis, extent), tx_block_extent(axis, extent));
}

tx_stage *tx_fetch_edge(const tx_axis_cuts *axis, tx_stage *block, int dimension, int64_t width,
                        tx_collective_kind from) {
  tx_graph *graph = axis->graph;
  tx_expr first =
      from == TX_FROM_PREVIOUS ? tx_plus(graph, block->shape[dimension], -width) : tx_integer(graph, 0);
  tx_stage *edge = slice(graph, block, dimension, first, tx_integer(graph, width));
  return collective(axis, from, edge, edge->shape, edge->rank);
}

// The edges go round the ring, so those that the first and the last rank get from each other may be ignored.
tx_stage *tx_add_halo(const tx_axis_cuts *axis, tx_stage *before, tx_stage *block, tx_stage *after,
                      int dimension, bool wraps) {
  tx_graph *graph = axis->graph;
  tx_expr none = tx_integer(graph, 0), first = before ? before->shape[dimension] : none,
          end = tx_add(graph, first, block->shape[dimension]), always = tx_boolean(graph, true);
  element own;
  take_indices(graph, &own, block);
  tx_expr index = own.at[dimension] =
              tx_fresh_index(graph, tx_add(graph, end, after ? after->shape[dimension] : none)),
          value = read_with(graph, block, own.at, dimension, tx_subtract(graph, index, first));
  if (before)
    value = tx_select(graph,
                      tx_and(graph, tx_below(graph, index, first),
                             wraps ? always : tx_below(graph, none, axis->coordinate)),
                      tx_read(graph, before, own.at), value);
  if (after)
    value = tx_select(
        graph,
        tx_and(graph, tx_binary(graph, TX_OP_LESS_EQUAL, end, index),
               wraps ? always : tx_below(graph, axis->coordinate, tx_integer(graph, axis->ranks - 1))),
        read_with(graph, after, own.at, dimension, tx_subtract(graph, index, end)), value);
  return map_like(graph, block, own.at, own.rank, value);
}

// ---- Reducing

// NCCL rounds after each addition, so narrow floats travel as f32.
static tx_dtype type_of_sum(tx_dtype type) {
  return tx_is_float(type) ? tx_compute_type(type) : tx_type_bytes(type) < 4 ? TX_I32 : type;
}

// With the ranks that its blocks are for as a new first dimension.
static tx_stage *arrange_by_rank(const tx_axis_cuts *axis, tx_stage *whole, int dimension) {
  tx_graph *graph = axis->graph;
  tx_expr extent = tx_block_extent(axis, whole->shape[dimension]);
  element own;
  take_indices(graph, &own, whole);
  own.room[0] = tx_fresh_index(graph, tx_integer(graph, axis->ranks));
  own.at[dimension] = tx_fresh_index(graph, extent);
  tx_expr subscript = tx_add(graph, tx_multiply(graph, own.room[0], extent), own.at[dimension]);
  return map_like(graph, whole, own.room, own.rank + 1,
                  read_with(graph, whole, own.at, dimension, subscript));
}

tx_stage *tx_add_partials(const tx_axis_cuts *axis, tx_stage *partial, int dimension) {
  tx_graph *graph = axis->graph;
  bool was_unrounded = partial->unrounded;
  partial->unrounded = tx_is_narrow_float(partial->type);
  tx_stage *operand = tx_copy_stage(graph, partial, type_of_sum(partial->type));
  tx_expr shape[TX_MAX_RANK];
  for (int k = 0; k < partial->rank; k++)
    shape[k] = k == dimension ? tx_block_extent(axis, partial->shape[k]) : partial->shape[k];
  if (dimension > 0)
    operand = arrange_by_rank(axis, operand, dimension);
  tx_stage *sum = collective(axis, dimension == TX_WHOLE ? TX_ALL_REDUCE : TX_REDUCE_SCATTER, operand, shape,
                             partial->rank);
  tx_stage *total = tx_copy_stage(graph, sum, partial->type);
  total->unrounded = was_unrounded;
  total->is_derived = partial->is_derived;
  return total;
}

// `own` gets the indices of the value, and after them one over the ranks.
static tx_expr read_by_rank(const tx_axis_cuts *axis, tx_stage *stacked, element *own) {
  own->room[0] = own->at[own->rank];
  return tx_read(axis->graph, stacked, own->room);
}

static tx_stage *reduce_ranks(const tx_axis_cuts *axis, const tx_stage *model, tx_dtype type,
                              tx_combine combine, const element *own, tx_expr body) {
  return tx_placed_like(tx_stage_reduce(axis->graph, type, combine, own->at, own->rank, own->rank + 1, body),
                        model);
}

// Among all the terms, from that among a rank's.
static tx_stage *whole_position(const tx_axis_cuts *axis, tx_stage *partial, int index) {
  tx_graph *graph = axis->graph;
  int count = partial->depth - partial->rank, cut = index - partial->rank;
  tx_expr extents[TX_MAX_DOMAIN], digits[TX_MAX_DOMAIN];
  for (int k = 0; k < count; k++)
    extents[k] = tx_extent(partial->domain[partial->rank + k]);
  tx_unflatten(graph, tx_read(graph, partial, partial->domain), extents, count, digits);
  extents[cut] = tx_times(graph, extents[cut], axis->ranks);
  digits[cut] = tx_add(graph, digits[cut], tx_block_start(axis, extents[cut]));
  return map_like(graph, partial, partial->domain, partial->rank, tx_flatten(graph, digits, extents, count));
}

// The first of the positions that have the best value, which is NaN if any is.
static tx_stage *combine_positions(const tx_axis_cuts *axis, tx_stage *partial, int index, element *own) {
  tx_graph *graph = axis->graph;
  tx_dtype type = partial->body->type;
  tx_combine extreme = partial->combine == TX_COMBINE_ARGMAX ? TX_COMBINE_MAX : TX_COMBINE_MIN;
  tx_stage *values = stack_ranks(
               axis, tx_placed_like(tx_reduce_like(graph, partial, type, extreme, partial->body), partial)),
           *positions = stack_ranks(axis, whole_position(axis, partial, index));
  tx_expr value = read_by_rank(axis, values, own),
          best = tx_read(graph, reduce_ranks(axis, partial, type, extreme, own, value), own->at),
          wins = tx_binary(graph, TX_OP_EQUAL, value, best);
  if (tx_is_float(type))
    wins = tx_binary(graph, TX_OP_OR, wins, tx_unary(graph, TX_OP_IS_NAN, value));
  return reduce_ranks(
      axis, partial, TX_I64, TX_COMBINE_MIN, own,
      tx_select(graph, wins, read_by_rank(axis, positions, own), tx_integer(graph, INT64_MAX)));
}

// NCCL's maximum would drop a NaN. So each rank gathers the partial results, and combines them itself.
tx_stage *tx_combine_partials(const tx_axis_cuts *axis, tx_stage *partial, int index) {
  tx_graph *graph = axis->graph;
  element own;
  take_indices(graph, &own, partial);
  own.at[own.rank] = tx_fresh_index(graph, tx_integer(graph, axis->ranks));
  bool was_unrounded = partial->unrounded;
  partial->unrounded = tx_is_narrow_float(partial->type);
  tx_stage *total = tx_finds_position(partial->combine)
                        ? combine_positions(axis, partial, index, &own)
                        : reduce_ranks(axis, partial, partial->type, partial->combine, &own,
                                       read_by_rank(axis, stack_ranks(axis, partial), &own));
  total->name = partial->name;
  total->unrounded = was_unrounded;
  return total;
}
