#include "passes/sort/ranks.h"
#include "passes/cost.h"

enum {
  LEAST_FILTERED = 64,  // keys for each that is wanted; fewer do where that saves a sort by radix
  NETWORK_WORDS = 4096, // the most that one takes, with their positions
  SMALLEST_GROUP = 4,
};

// The selection must be able to compute a rank before the sort has any result.
static bool is_known_before(tx_graph *graph, tx_expr rank, const tx_stage *sort) {
  tx_exprs reads = tx_find_nodes(graph, rank, TX_OP_READ);
  TX_EACH (read, reads)
    if ((*read)->stage->id >= sort->id || (*read)->stage->kind == TX_STAGE_SORT)
      return false;
  return !(rank->contents & TX_HAS_CHECK);
}

tx_exprs tx_ranks_of_read(tx_graph *graph, tx_expr read, tx_expr *which) {
  const tx_stage *sort = read->stage;
  tx_expr rank = read->operands[sort->axis], point[TX_MAX_DOMAIN], to[TX_MAX_DOMAIN] = {0};
  tx_exprs indices = tx_find_nodes(graph, rank, TX_OP_INDEX), others = {0}, ranks = {0};
  for (int k = 0; k < indices.count; k++) {
    for (int dimension = 0; dimension < sort->rank; dimension++)
      if (dimension != sort->axis && read->operands[dimension] == indices.items[k] &&
          tx_extent(indices.items[k]) == sort->shape[dimension])
        to[k] = sort->domain[dimension];
    if (!to[k])
      TX_PUSH(graph->context, others, indices.items[k]);
  }
  tx_expr count = tx_count_points(graph, others.items, others.count);
  *which = tx_position(graph, others.items, others.count);
  if (!tx_is_constant(count) || count->value.integer > TX_MOST_LISTED_RANKS)
    return ranks;
  for (int at = 0; at < count->value.integer; at++) {
    tx_spread(graph, others.items, others.count, tx_integer(graph, at), point);
    for (int k = 0; k < indices.count; k++)
      to[k] = tx_is_among(others, indices.items[k]) ? point[indices.items[k]->number] : to[k];
    TX_PUSH(graph->context, ranks, tx_substitute(graph, rank, indices.items, to, indices.count));
  }
  return ranks;
}

// A reader that runs along the ranks is better served by all those at one end, unless it skips most of them.
static tx_exprs list_ranks(tx_graph *graph, const tx_stage *sort, const tx_usage *usage, int64_t at_one_end) {
  tx_exprs list = {0};
  bool runs_along = false;
  TX_EACH (use, usage->uses) {
    tx_expr which;
    tx_exprs ranks = tx_ranks_of_read(graph, use->read, &which);
    if (ranks.count == 0 || !is_known_before(graph, use->read->operands[sort->axis], sort))
      return (tx_exprs){0};
    runs_along |= ranks.count > 1;
    TX_EACH (rank, ranks)
      if (!tx_is_among(list, *rank))
        TX_PUSH(graph->context, list, *rank);
    if (list.count > TX_MOST_LISTED_RANKS)
      return (tx_exprs){0};
  }
  return runs_along && 2 * (int64_t)list.count > at_one_end ? (tx_exprs){0} : list;
}

static int64_t ranks_up_to(tx_expr rank, int64_t length) {
  return TX_MAX(TX_MIN(rank->range.high, length - 1), 0) + 1;
}

tx_rank_demand tx_find_rank_demand(tx_graph *graph, const tx_stage *sort, const tx_usage *usage) {
  tx_expr length = sort->shape[sort->axis];
  int64_t most = length->range.high, from_first = 0, from_last = 0;
  if (usage->is_result)
    return (tx_rank_demand){.count = most};
  TX_EACH (use, usage->uses) {
    if (tx_needs_memory(use))
      return (tx_rank_demand){.count = most};
    tx_expr rank = use->read->operands[sort->axis];
    int64_t before = ranks_up_to(rank, most),
            after = ranks_up_to(tx_subtract(graph, tx_plus(graph, length, -1), rank), most);
    from_first = TX_MAX(from_first, before);
    from_last = TX_MAX(from_last, after);
  }
  int64_t count = TX_MIN(from_first, from_last);
  return (tx_rank_demand){count, from_last < from_first, list_ranks(graph, sort, usage, count)};
}

// There are about as many groups as candidates, but smaller groups are taken if a network then ranks those.
int64_t tx_filter_group(const tx_graph *graph, int64_t length, int64_t count) {
  bool fits_network = count * SMALLEST_GROUP <= NETWORK_WORDS;
  int64_t group = 1;
  while (group * group * count < length && (!fits_network || 2 * group * count <= NETWORK_WORDS))
    group *= 2;
  double least = fits_network && length > NETWORK_WORDS ? SMALLEST_GROUP * SMALLEST_GROUP : LEAST_FILTERED;
  return group >= SMALLEST_GROUP && tx_is_at_least(graph, (double)length / (double)count, least) ? group : 0;
}

bool tx_reduces_its_keys(tx_graph *graph, const tx_stage *sort, const tx_usage *usage) {
  return sort->kind == TX_STAGE_SORT && tx_filter_group(graph, sort->shape[sort->axis]->range.high,
                                                        tx_find_rank_demand(graph, sort, usage).count) > 0;
}

bool tx_picks_ranks(tx_graph *graph, const tx_stage *map) {
  tx_stages inputs = tx_stage_inputs(graph, map);
  TX_EACH (input, inputs)
    if ((*input)->kind == TX_STAGE_SORT && tx_stage_elements(map) < tx_stage_elements(*input))
      return true;
  return false;
}
