// Entries fall as keys rise. A read beyond the last gives 0, which then goes before none, and needs no test.
#include "passes/scatter/keys.h"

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

tx_expr tx_count_below(tx_graph *graph, tx_keys sorted, tx_expr key) {
  tx_expr count = tx_integer(graph, 0), entry = highest_entry(graph, sorted, key);
  for (int64_t length = sorted.span; length > 0; length /= 2) {
    tx_expr more = tx_plus(graph, count, (length + 1) / 2);
    tx_expr probe = integer_at(graph, sorted.entries, tx_plus(graph, more, -1));
    count = tx_select(graph, tx_below(graph, entry, probe), more, count);
  }
  return count;
}

// The clamp changes no key, but shows the sort how few bits they have.
tx_keys tx_sort_keys(tx_graph *graph, tx_keys keys) {
  tx_expr place = tx_fresh_index(graph, keys.entries->shape[0]);
  tx_expr key = tx_min(
      graph, tx_binary(graph, TX_OP_MAX, tx_key_at(graph, keys, place), tx_integer(graph, 0)), keys.buckets);
  tx_expr origin = tx_read(graph, tx_stage_sort(graph, TX_I64, TX_COMBINE_ARGMIN, &place, 1, 0, key), &place);
  keys.entries = tx_stage_map(graph, keys.entries->type, &place, 1, tx_read(graph, keys.entries, &origin));
  keys.entries->name = "sorted";
  return keys;
}
