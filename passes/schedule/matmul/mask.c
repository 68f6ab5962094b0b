#include "passes/schedule/matmul/mask.h"

enum { MOST_TRIALS = 16 /* conditions */, MOST_SAMPLES = 256 /* tiles */ };
// A prime, so that samples this far apart fall into no pattern that a mask has.
static const int64_t SAMPLE_DISTANCE = 2654435761;

static bool needs_sums(tx_graph *graph, const tx_kernel *kernel, tx_expr condition, bool holds) {
  TX_EACH (store, kernel->stores) {
    tx_expr value = tx_substitute(graph, store->value, &condition, (tx_expr[]){tx_boolean(graph, holds)}, 1);
    TX_EACH (product, kernel->reductions)
      if (tx_mentions(graph, value, product->result))
        return true;
  }
  return false;
}

static bool is_on_axes_alone(tx_graph *graph, tx_expr condition) {
  return (condition->contents & (TX_HAS_INDEX | TX_HAS_DATA)) == TX_HAS_INDEX &&
         tx_find_nodes(graph, condition, TX_OP_VARIABLE).count == 0;
}

// A check is made in a branch that is not taken too, and might judge a sum that was skipped.
tx_expr tx_find_output_mask(tx_graph *graph, const tx_kernel *kernel, const tx_product_form *form) {
  tx_exprs values = {0};
  TX_EACH (store, kernel->stores) {
    if (store->value->contents & TX_HAS_CHECK || form->groups.index || form->length ||
        kernel->partner_distance)
      return NULL;
    TX_PUSH(graph->context, values, store->value);
  }
  tx_exprs nodes = tx_nodes(graph, values.items, values.count);
  tx_expr mask = NULL;
  int room = MOST_TRIALS;
  TX_EACH (node, nodes) {
    tx_expr condition = (*node)->op == TX_OP_SELECT ? (*node)->operands[0] : NULL;
    if (!condition || !is_on_axes_alone(graph, condition) || room-- <= 0)
      continue;
    tx_expr needed = !needs_sums(graph, kernel, condition, false)  ? condition
                     : !needs_sums(graph, kernel, condition, true) ? tx_unary(graph, TX_OP_NOT, condition)
                                                                   : NULL;
    mask = mask && needed ? tx_and(graph, mask, needed) : needed ? needed : mask;
  }
  return mask;
}

static tx_expr at_largest_size(void *graph, tx_expr original, tx_expr node) {
  return original->op == TX_OP_SIZE ? tx_integer(graph, original->range.high) : node;
}

double tx_needed_share(tx_graph *graph, const tx_product_form *form, tx_expr mask,
                       const tx_tile_params *tile) {
  int sizes[TX_MAX_DOMAIN];
  tx_size_tile(form, tile->rows, tile->columns, 1, sizes);
  int64_t tiles = 1, needed = 0;
  for (int axis = 0; axis < form->outputs; axis++)
    tiles *= tx_divide_up(tx_axis_size(form, axis), sizes[axis]);
  int64_t samples = TX_MIN(tiles, MOST_SAMPLES);
  for (int64_t sample = 0; sample < samples; sample++) {
    tx_expr origin[TX_MAX_DOMAIN];
    int64_t rest = sample * SAMPLE_DISTANCE;
    for (int axis = 0; axis < form->outputs; axis++) {
      int64_t count = tx_divide_up(tx_axis_size(form, axis), sizes[axis]);
      origin[axis] = tx_integer(graph, rest % count * sizes[axis]);
      rest /= count;
    }
    tx_expr is_needed = tx_judge_in_tile(graph, form, sizes, origin, mask).sometimes;
    tx_rewrite(graph, &is_needed, 1, at_largest_size, graph);
    needed += !tx_equals(is_needed, 0);
  }
  return (double)TX_MAX(needed, 1) / (double)TX_MAX(samples, 1);
}
