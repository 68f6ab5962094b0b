#include "passes/conv/fold.h"
#include "ir/plan/tensor_core.h"
#include "passes/edit.h"

enum { FULL_TILE = TX_SWIZZLE_COLUMNS };

// The tap is cut into so many parts, whose number joins the index `depth`; or stands alone if that is -1.
static tx_stage *fold(tx_graph *graph, const tx_stage *sum, int depth, int tap, int64_t parts) {
  int64_t width = depth < 0 ? 1 : tx_size_along(sum, depth), rest = tx_size_along(sum, tap) / parts;
  tx_expr joined = tx_fresh_index(graph, tx_integer(graph, parts * width)),
          within = tx_fresh_index(graph, tx_integer(graph, rest)), indices[TX_MAX_DOMAIN];
  int count = 0;
  for (int k = 0; k < sum->depth; k++)
    if (k != depth && (k != tap || rest > 1))
      indices[count++] = k == tap ? within : sum->domain[k];
  indices[count++] = joined;
  tx_expr from[] = {sum->domain[tap], depth < 0 ? NULL : sum->domain[depth]},
          to[] = {tx_add(graph, tx_times(graph, tx_quotient(graph, joined, width), rest), within),
                  tx_remainder(graph, joined, width)};
  tx_stage *folded = tx_stage_reduce(graph, sum->type, sum->combine, indices, sum->rank, count,
                                     tx_substitute(graph, sum->body, from, to, depth < 0 ? 1 : 2));
  folded->guarded_share = sum->guarded_share;
  return tx_placed_like(folded, sum);
}

// From a number of parts on, upward or downward, the first that divides a tap; or 1.
static int64_t find_divisor(int64_t taps, int64_t parts, int step) {
  for (parts = TX_MIN(parts, taps); parts > 1 && parts < 4 * FULL_TILE; parts += step)
    if (taps % parts == 0)
      return parts;
  return 1;
}

tx_stages tx_list_folds(tx_graph *graph, const tx_stage *sum, const tx_convolution *convolution) {
  unsigned free = tx_reduced_indices(sum) & ~(tx_guard_of(sum) ? tx_guard_of(sum)->indices : 0);
  int depth = tx_longest_index(sum, free & ~convolution->taps),
      tap = tx_longest_index(sum, free & convolution->taps);
  int64_t width = depth < 0 ? 1 : tx_size_along(sum, depth);
  tx_stages folds = {0};
  if (tap < 0 || width >= FULL_TILE || sum->depth == TX_MAX_DOMAIN ||
      !tx_is_constant(tx_count_terms(graph, sum)))
    return folds;
  int64_t fewer = find_divisor(tx_size_along(sum, tap), FULL_TILE / width, -1),
          more = find_divisor(tx_size_along(sum, tap), tx_divide_up(FULL_TILE, width), 1);
  if (fewer > 1)
    TX_PUSH(graph->context, folds, fold(graph, sum, depth, tap, fewer));
  if (more > fewer)
    TX_PUSH(graph->context, folds, fold(graph, sum, depth, tap, more));
  return folds;
}
