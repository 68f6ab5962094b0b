// A merge sort in which each entry finds its own place, so no step needs an atomic and no distribution of
// keys is slower than another. Many runs are merged at a time: an entry's place is the sum of its ranks in
// them, which binary searches find.
//
// Entries fall as keys rise. A read beyond the last gives 0, which then goes before none, and needs no test.
#include "passes/scatter/sort.h"
#include "passes/cost.h"

typedef struct {
  int first_fan_in, fan_in; // the first merge, of single entries, compares all pairs and needs no search
} merge_shape;

// Few keys take as long as their launches, and many as long as their comparisons.
static const merge_shape FEW_LAUNCHES = {1024, 32}, FEW_COMPARISONS = {128, 8};
enum { MANY_KEYS = 1 << 16 };

static tx_expr integer_at(tx_graph *graph, tx_stage *stage, tx_expr place) {
  return tx_convert(graph, tx_read(graph, stage, &place), TX_I64);
}

// The first entry that a key can have.
static tx_expr highest_entry(tx_graph *graph, tx_keys keys, tx_expr key) {
  return tx_plus(graph, tx_times(graph, tx_subtract(graph, keys.buckets, key), keys.span), keys.span - 1);
}

tx_keys tx_store_keys(tx_graph *graph, tx_expr index, tx_expr key, tx_expr buckets) {
  tx_keys keys = {.buckets = buckets, .span = 1};
  while (keys.span <= index->range.high)
    keys.span *= 2;
  tx_dtype type = buckets->range.high < INT32_MAX / keys.span ? TX_I32 : TX_I64;
  tx_expr entry = tx_subtract(graph, highest_entry(graph, keys, key), index);
  keys.entries = tx_stage_map(graph, type, &index, 1, tx_convert(graph, entry, type));
  keys.entries->name = "keys";
  return keys;
}

tx_expr tx_key_at(tx_graph *graph, tx_keys keys, tx_expr place) {
  return tx_subtract(graph, keys.buckets,
                     tx_quotient(graph, integer_at(graph, keys.entries, place), keys.span));
}

tx_expr tx_origin_at(tx_graph *graph, tx_keys keys, tx_expr place) {
  return tx_subtract(graph, tx_integer(graph, keys.span - 1),
                     tx_remainder(graph, integer_at(graph, keys.entries, place), keys.span));
}

// How many entries go before this one in the sorted run at `first`, whose length is a power of two.
static tx_expr search(tx_graph *graph, tx_stage *entries, tx_expr first, int64_t length, tx_expr entry) {
  tx_expr count = tx_integer(graph, 0);
  for (; length > 0; length /= 2) {
    tx_expr more = tx_plus(graph, count, (length + 1) / 2);
    tx_expr probe = integer_at(graph, entries, tx_add(graph, first, tx_plus(graph, more, -1)));
    count = tx_select(graph, tx_below(graph, entry, probe), more, count);
  }
  return count;
}

tx_expr tx_count_below(tx_graph *graph, tx_keys sorted, tx_expr key) {
  return search(graph, sorted.entries, tx_integer(graph, 0), sorted.span, highest_entry(graph, sorted, key));
}

// Merges each `fan_in` sorted runs, into the memory of `spare`.
static tx_stage *merge_runs(tx_graph *graph, tx_stage *entries, tx_stage *spare, int64_t run,
                            int64_t fan_in) {
  tx_expr index = tx_fresh_index(graph, entries->shape[0]),
          other = tx_fresh_index(graph, tx_integer(graph, fan_in));
  tx_expr first = tx_times(graph, tx_quotient(graph, index, run * fan_in), run * fan_in);
  tx_expr rank = search(graph, entries, tx_add(graph, first, tx_times(graph, other, run)), run,
                        integer_at(graph, entries, index));
  tx_stage *ranks = tx_stage_reduce(graph, TX_I32, TX_COMBINE_SUM, (tx_expr[]){index, other}, 1, 2,
                                    tx_convert(graph, rank, TX_I32));
  tx_expr place = tx_add(graph, first, integer_at(graph, ranks, index));
  tx_stage *merged =
      tx_stage_update(graph, spare, TX_COMBINE_REPLACE, &index, 1, &place, tx_read(graph, entries, &index));
  ranks->name = "ranks";
  merged->name = "sorted";
  return merged;
}

tx_keys tx_sort_keys(tx_graph *graph, tx_keys keys) {
  merge_shape shape = tx_is_at_least(graph, (double)keys.span, MANY_KEYS) ? FEW_COMPARISONS : FEW_LAUNCHES;
  int64_t fan_in = keys.span;
  while (fan_in > shape.fan_in && tx_is_at_least(graph, (double)fan_in, 2 * shape.first_fan_in))
    fan_in /= 2;
  tx_expr index = tx_fresh_index(graph, keys.entries->shape[0]);
  tx_stage *spare = tx_stage_map(graph, keys.entries->type, &index, 1, tx_zero(graph, keys.entries->type));
  spare->is_blank = true;
  for (int64_t run = 1; run < keys.span; run *= fan_in, fan_in = TX_MIN(shape.fan_in, keys.span / run)) {
    tx_stage *merged = merge_runs(graph, keys.entries, spare, run, fan_in);
    spare = keys.entries;
    keys.entries = merged;
  }
  return keys;
}
