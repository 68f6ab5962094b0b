// A sort becomes stages that rank unsigned words, with maps before and after them that fuse into their
// kernels:
//
//   sort[j](e)     =>  value(ranked[j](key(e)))
//   argsort[j](e)  =>  ranked[j](key(e) << bits | j) & mask
//
// No two words with positions are equal, so any method is stable. Only the ranks that are read are made.
#include "passes/cost.h"
#include "passes/passes.h"
#include "passes/schedule/sort.h"
#include "passes/sort/keys.h"
#include "passes/sort/ranks.h"

enum {
  LONGEST_ROW = INT32_MAX - (1 << 16), // a kernel counts in 32 bits, up to the end of a tile
  // In instructions. A costlier word is computed by a map, since a thread that ranks has dozens of them.
  COSTLY = 96,
  LOAD_COST = 12,
  MANY_KEYS = 1 << 22,
  HALF_BITS = 32,
};

typedef struct {
  tx_graph *graph;
  tx_stages *made; // for all sorts, which share those that are equal
  tx_stage *sort;
  tx_rank_demand demand;
  tx_key_format format;
  bool has_argsort;  // by the same keys, and in full
  tx_stages results; // one for each listed rank, or else one for all at one end
} sorter;

// Keys to be ranked, each with its place in the row.
typedef struct {
  tx_expr index, key;
  int bits;
} key_row;

// A result has an element for each value of `slot`. That is its rank too, unless it has a single one.
typedef struct {
  tx_expr slot, nth;
} wanted_ranks;

static int64_t length_of(tx_expr index) { return tx_extent(index)->range.high; }

static bool is_costly(tx_graph *graph, tx_expr value) {
  return tx_nodes_cost(tx_nodes(graph, &value, 1)) +
             LOAD_COST * tx_find_nodes(graph, value, TX_OP_READ).count >
         COSTLY;
}

// ---- Stages over the sort's other indices, and one of their own

static tx_exprs indices_with(const sorter *s, tx_expr own, tx_expr reduced) {
  tx_exprs indices = {0};
  for (int k = 0; k < s->sort->rank; k++)
    if (k != s->sort->axis)
      TX_PUSH(s->graph->context, indices, s->sort->domain[k]);
  TX_PUSH(s->graph->context, indices, own);
  if (reduced)
    TX_PUSH(s->graph->context, indices, reduced);
  return indices;
}

static tx_expr read_shared(const sorter *s, tx_stage *stage, tx_exprs indices, const char *name) {
  TX_EACH (at, *s->made) {
    tx_stage *known = *at;
    if (known->kind == stage->kind && known->body == stage->body && known->nth == stage->nth &&
        known->chunk == s->sort->chunk && known->depth == stage->depth &&
        tx_are_same(known->domain, stage->domain, stage->depth))
      return tx_read(s->graph, known, indices.items);
  }
  tx_placed_like(stage, s->sort)->name = name;
  TX_PUSH(s->graph->context, *s->made, stage);
  return tx_read(s->graph, stage, indices.items);
}

static tx_expr at(const sorter *s, tx_expr value, tx_expr index, tx_expr place) {
  return tx_substitute(s->graph, value, &index, &place, 1);
}

// Of the words over `index`, those of the wanted ranks.
static tx_expr rank_words(const sorter *s, tx_expr index, tx_expr word, wanted_ranks wanted,
                          tx_ranking ranking) {
  tx_graph *graph = s->graph;
  if (is_costly(graph, word)) {
    tx_exprs indices = indices_with(s, index, NULL);
    word =
        read_shared(s, tx_stage_map(graph, word->type, indices.items, indices.count, word), indices, "keys");
  }
  ranking.method = tx_ranking_method(graph, length_of(index), word->type, wanted.nth != NULL);
  tx_exprs indices = indices_with(s, wanted.slot, index);
  return read_shared(s, tx_stage_ranked(graph, indices.items, indices.count - 1, wanted.nth, ranking, word),
                     indices, "ranked");
}

// ---- Positions

// The same for keys that carry a tag, which is what comes out.
static tx_expr rank_tags(const sorter *s, key_row keys, tx_expr tag, wanted_ranks wanted) {
  tx_graph *graph = s->graph;
  int tag_bits = tx_bits_for((uint64_t)tag->range.high);
  tx_dtype type = tx_word_type(keys.bits + tag_bits);
  tx_expr word = tx_binary(graph, TX_OP_SHIFT_LEFT, tx_convert(graph, keys.key, type),
                           tx_word(graph, type, (uint64_t)tag_bits));
  word = rank_words(s, keys.index, tx_binary(graph, TX_OP_OR, word, tx_convert(graph, tag, type)), wanted,
                    (tx_ranking){.bits = keys.bits + tag_bits, .low_bit = tag == keys.index ? tag_bits : 0});
  return tx_remainder(graph, tx_convert(graph, word, TX_I64), INT64_C(1) << tag_bits);
}

static tx_expr highest_key(const sorter *s, key_row keys) {
  return tx_word(s->graph, keys.key->type, tx_low_bits(keys.bits));
}

typedef struct {
  tx_graph *graph;
  tx_expr condition;
} restriction;

static tx_expr restrict_check(void *state, tx_expr original, tx_expr node) {
  (void)original;
  const restriction *only = state;
  return tx_restrict_check(only->graph, node, only->condition);
}

// The key at a position that is not negative. After the row's end come the highest.
static tx_expr key_at(const sorter *s, key_row keys, tx_expr position) {
  tx_graph *graph = s->graph;
  tx_expr exists = tx_below(graph, position, tx_extent(keys.index)),
          key = at(s, keys.key, keys.index, position);
  tx_rewrite(graph, &key, 1, restrict_check, &(restriction){graph, exists});
  return tx_select(graph, exists, key, highest_key(s, keys));
}

// The same for a key that has been checked before. Its loads need no conditions.
static tx_expr key_again(const sorter *s, key_row keys, tx_expr position) {
  tx_graph *graph = s->graph;
  tx_expr length = tx_extent(keys.index), nearest = tx_min(graph, position, tx_plus(graph, length, -1));
  return tx_select(graph, tx_below(graph, position, length),
                   at(s, tx_without_checks(graph, keys.key), keys.index, nearest), highest_key(s, keys));
}

static tx_expr half_of(const sorter *s, tx_expr key, uint64_t shift) {
  tx_graph *graph = s->graph;
  return tx_convert(graph, tx_binary(graph, TX_OP_SHIFT_RIGHT, key, tx_word(graph, TX_U64, shift)), TX_U32);
}

// Ranks the `position` for each `candidate` by its key. One that leaves no room in a word for the position
// takes two rounds: by its low half, and then stably by its high half.
static tx_expr rank_candidates(const sorter *s, key_row keys, tx_expr candidate, tx_expr position,
                               wanted_ranks wanted) {
  tx_expr key = position == keys.index ? keys.key : key_again(s, keys, position);
  if (keys.bits + tx_bits_for((uint64_t)position->range.high) <= 64)
    return rank_tags(s, (key_row){candidate, key, keys.bits}, position, wanted);
  tx_expr slot = tx_fresh_index(s->graph, tx_extent(candidate));
  tx_expr by_low = rank_tags(s, (key_row){candidate, half_of(s, key, 0), HALF_BITS}, position,
                             (wanted_ranks){.slot = slot});
  key_row high = {slot, half_of(s, key_again(s, keys, by_low), HALF_BITS), keys.bits - HALF_BITS};
  return at(s, by_low, slot, rank_tags(s, high, slot, wanted));
}

// A network takes a short row of keys that cost little in one launch, where a filter needs three.
static int64_t group_size(const sorter *s, key_row keys, int64_t count) {
  int64_t length = length_of(keys.index);
  double all = tx_most_points(s->sort, ~(1U << s->sort->axis)) * (double)length;
  bool is_quick = tx_ranking_method(s->graph, length, TX_U64, false) == TX_BY_NETWORK &&
                  !tx_is_at_least(s->graph, all, MANY_KEYS) && !is_costly(s->graph, keys.key);
  return is_quick ? 0 : tx_filter_group(s->graph, length, count);
}

// The least keys lie in the groups whose own least keys are least. Finding those is a plain reduction, so
// keys that are computed, such as distances, are never stored.
static tx_expr find_positions(const sorter *s, key_row keys, wanted_ranks wanted) {
  tx_graph *graph = s->graph;
  int64_t size = wanted.nth ? 0 : group_size(s, keys, length_of(wanted.slot));
  if (size == 0)
    return rank_candidates(s, keys, keys.index, keys.index, wanted);
  tx_expr length = tx_extent(keys.index), group = tx_fresh_index(graph, tx_quotient_up(graph, length, size)),
          member = tx_fresh_index(graph, tx_integer(graph, size));
  tx_exprs indices = indices_with(s, group, member);
  tx_stage *least =
      tx_stage_reduce(graph, keys.key->type, TX_COMBINE_MIN, indices.items, indices.count - 1, indices.count,
                      key_at(s, keys, tx_add(graph, tx_times(graph, group, size), member)));
  tx_expr best =
      find_positions(s, (key_row){group, read_shared(s, least, indices, "least"), keys.bits}, wanted);
  tx_expr candidate = tx_fresh_index(graph, tx_times(graph, tx_extent(wanted.slot), size)),
          nth = tx_quotient(graph, candidate, size);
  tx_expr position = tx_add(graph, tx_times(graph, at(s, best, wanted.slot, nth), size),
                            tx_remainder(graph, candidate, size));
  return rank_candidates(s, keys, candidate,
                         tx_select(graph, tx_below(graph, nth, tx_extent(group)), position, length), wanted);
}

// ---- Results

static tx_expr mirrored(const sorter *s, tx_expr place) {
  tx_expr last = tx_plus(s->graph, s->sort->shape[s->sort->axis], -1);
  return s->demand.from_last ? tx_subtract(s->graph, last, place) : place;
}

static tx_expr inverted(const sorter *s, tx_expr key, int bits) {
  return s->demand.from_last
             ? tx_binary(s->graph, TX_OP_XOR, key, tx_word(s->graph, key->type, tx_low_bits(bits)))
             : key;
}

// The last ranks are the first of the row backwards, with its keys inverted.
static key_row row_of(const sorter *s, tx_expr key, int bits) {
  tx_expr index = s->sort->domain[s->sort->axis];
  return (key_row){index, at(s, inverted(s, key, bits), index, mirrored(s, index)), bits};
}

static key_row keys_of(const sorter *s) {
  return row_of(s, tx_key_of_value(s->graph, s->format, s->sort->body), s->format.bits);
}

// Values need no positions, but their zeros must stay in order. Sorting by radix does that if it takes -0 for
// 0, and for other methods a zero's key says where it was. NULL if it has no room for that.
static tx_expr find_values(const sorter *s, wanted_ranks wanted) {
  tx_graph *graph = s->graph;
  tx_expr index = s->sort->domain[s->sort->axis], place = index;
  tx_key_format format = s->format;
  tx_ranking ranking = {0};
  if (tx_is_float(format.type) && tx_ranking_method(graph, length_of(index), tx_word_type(format.bits),
                                                    wanted.nth != NULL) == TX_BY_RADIX) {
    place = tx_integer(graph, 0);
    ranking.twin =
        s->demand.from_last ? tx_low_bits(format.bits) - tx_key_of_zero(format) : tx_key_of_zero(format) + 1;
  } else if (length_of(index) > tx_zero_places(format)) {
    format = tx_whole_format(format.type);
  }
  if (place->range.high >= tx_zero_places(format))
    return NULL;
  ranking.bits = format.bits;
  key_row keys = row_of(s, tx_exact_key(graph, format, s->sort->body, place), format.bits);
  return tx_value_of_exact_key(graph, format,
                               inverted(s, rank_words(s, index, keys.key, wanted, ranking), format.bits));
}

static bool filters(const sorter *s) { return group_size(s, keys_of(s), s->demand.count) > 0; }

static tx_expr find_result(const sorter *s, wanted_ranks wanted) {
  tx_graph *graph = s->graph;
  const tx_stage *sort = s->sort;
  bool needs_positions = tx_finds_position(sort->combine) || s->has_argsort || (!wanted.nth && filters(s));
  tx_expr value = needs_positions ? NULL : find_values(s, wanted);
  if (value)
    return value;
  key_row keys = keys_of(s);
  tx_expr position = mirrored(s, find_positions(s, keys, wanted));
  return tx_finds_position(sort->combine) ? position
                                          : at(s, tx_without_checks(graph, sort->body), keys.index, position);
}

static void add_result(sorter *s, int64_t count, tx_expr nth) {
  tx_graph *graph = s->graph;
  wanted_ranks wanted = {tx_fresh_index(graph, tx_integer(graph, count)), nth};
  tx_exprs indices = indices_with(s, wanted.slot, NULL);
  tx_stage *result = tx_stage_map(graph, s->sort->type, indices.items, indices.count, find_result(s, wanted));
  tx_placed_like(result, s->sort)->name = s->sort->name;
  TX_PUSH(graph->context, s->results, result);
}

static bool is_wanted_whole(const sorter *s) {
  return s->demand.list.count == 0 && s->demand.count == s->sort->shape[s->sort->axis]->range.high;
}

static void lower_sort(sorter *s) {
  tx_graph *graph = s->graph;
  tx_stage *sort = s->sort;
  tx_expr index = sort->domain[sort->axis], slot = tx_fresh_index(graph, tx_extent(index));
  if (length_of(index) > LONGEST_ROW)
    tx_fail_at(graph->context, sort->span, "sort shorter rows", "a GPU sorts at most %d elements in a row",
               LONGEST_ROW);
  if (tx_stage_elements(sort) == 0)
    tx_become_map(graph, sort, tx_zero(graph, sort->type));
  else if (is_wanted_whole(s))
    tx_become_map(graph, sort, at(s, find_result(s, (wanted_ranks){.slot = slot}), slot, index));
  else if (s->demand.list.count == 0)
    add_result(s, s->demand.count, NULL);
  else
    TX_EACH (rank, s->demand.list)
      add_result(s, 1, *rank);
}

// ---- Readers

static tx_expr read_result(const sorter *s, tx_expr read, int result, tx_expr slot) {
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k + 1 < read->count; k++)
    subscripts[k] = read->operands[k + (k >= s->sort->axis)];
  subscripts[read->count - 1] = slot;
  return tx_read(s->graph, s->results.items[result], subscripts);
}

static tx_expr read_listed(const sorter *s, tx_expr original, tx_expr read) {
  tx_graph *graph = s->graph;
  tx_expr which, value = NULL;
  tx_exprs ranks = tx_ranks_of_read(graph, original, &which);
  for (int k = ranks.count - 1; k >= 0; k--) {
    int result = 0;
    while (s->demand.list.items[result] != ranks.items[k])
      result++;
    tx_expr own = read_result(s, read, result, tx_integer(graph, 0));
    value = value ? tx_select(graph, tx_binary(graph, TX_OP_EQUAL, which, tx_integer(graph, k)), own, value)
                  : own;
  }
  return value;
}

static tx_expr redirect_read(void *sorters, tx_expr original, tx_expr read) {
  const sorter *s =
      original->op == TX_OP_READ && read->op == TX_OP_READ ? tx_map_get(sorters, read->stage) : NULL;
  if (!s || s->results.count == 0)
    return read;
  tx_expr rank = read->operands[s->sort->axis];
  return tx_select(s->graph, tx_within(s->graph, rank, s->sort->shape[s->sort->axis]),
                   s->demand.list.count > 0 ? read_listed(s, original, read)
                                            : read_result(s, read, 0, mirrored(s, rank)),
                   tx_zero(s->graph, read->type));
}

// ---- The pass

// A filter reads a row once, and selecting reads it once for each digit unless it stays in shared memory.
static sorter plan_sort(tx_graph *graph, tx_stage *sort, const tx_usage *usage, const tx_interval *ranges) {
  sorter s = {.graph = graph,
              .sort = sort,
              .demand = tx_find_rank_demand(graph, sort, usage),
              .format = tx_format_of(graph, sort, ranges)};
  bool costs = is_costly(graph, keys_of(&s).key);
  double bytes = (double)sort->shape[sort->axis]->range.high * tx_type_bytes(tx_word_type(s.format.bits));
  if (filters(&s) && (costs || tx_is_at_least(graph, bytes, TX_LARGEST_CACHED_ROW)))
    s.demand.list.count = 0;
  s.demand.from_last &= s.demand.list.count == 0;
  return s;
}

static bool are_by_same_keys(const sorter *a, const sorter *b) {
  return a->sort->body == b->sort->body && a->sort->axis == b->sort->axis && a->sort->rank == b->sort->rank &&
         tx_are_same(a->sort->domain, b->sort->domain, a->sort->rank);
}

static tx_map plan_sorts(tx_graph *graph, tx_stages sorts) {
  const tx_usage *usage = tx_find_uses(graph);
  const tx_interval *ranges = tx_stage_intervals(graph);
  sorter *all = TX_NEW_ARRAY(graph->context, sorter, sorts.count);
  tx_stages *made = TX_NEW(graph->context, tx_stages);
  tx_map by_stage = {0};
  for (int k = 0; k < sorts.count; k++) {
    all[k] = plan_sort(graph, sorts.items[k], &usage[sorts.items[k]->id], ranges);
    all[k].made = made;
    tx_map_put(graph->context, &by_stage, sorts.items[k], &all[k]);
    for (int other = 0; other < k; other++)
      if (is_wanted_whole(&all[k]) && is_wanted_whole(&all[other]) && are_by_same_keys(&all[k], &all[other]))
        all[k].has_argsort = all[other].has_argsort = true;
  }
  return by_stage;
}

void tx_lower_sorts(tx_graph *graph) {
  tx_stages sorts = {0};
  TX_EACH (stage, graph->stages)
    if ((*stage)->kind == TX_STAGE_SORT)
      TX_PUSH(graph->context, sorts, *stage);
  if (sorts.count == 0)
    return;
  tx_map sorters = plan_sorts(graph, sorts);
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    tx_stage_rewrite(graph, *stage, redirect_read, &sorters);
    if ((*stage)->kind == TX_STAGE_SORT)
      lower_sort(tx_map_get(&sorters, *stage));
    tx_put_stage(graph, *stage);
  }
}
