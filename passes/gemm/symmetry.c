#include "passes/gemm/symmetry.h"
#include "ir/analysis/factors.h"
#include "passes/cost.h"

enum {
  TILE_SIDE = 128,
  MOST_MAPS = 3,    // between a product and its mask
  MIRROR_PASSES = 4 // the triangle is written, and read both ways, and the whole is written
};
// The mask rules out the fastest schedules, and leaves the last wave less full.
static const double LEAST_GAIN = 2;

// The one output index that only this side has, or NULL.
static tx_expr own_index(const tx_stage *sum, const tx_gemm_operands *factors, int side) {
  unsigned own = factors->sides[side].indices & ~factors->sides[!side].indices & tx_output_indices(sum);
  return __builtin_popcount(own) == 1 ? sum->domain[__builtin_ctz(own)] : NULL;
}

static tx_expr swapped(tx_graph *graph, tx_expr value, tx_expr i, tx_expr j) {
  return tx_substitute(graph, value, (tx_expr[]){i, j}, (tx_expr[]){j, i}, 2);
}

static int count_factor(tx_factors factors, tx_expr wanted) {
  int count = 0;
  TX_EACH (factor, factors)
    count += factor->value == wanted;
  return count;
}

// A weight that has neither index may be on either side.
static bool is_symmetric(tx_graph *graph, const tx_gemm_operands *sides, tx_expr i, tx_expr j) {
  tx_factors factors = {0};
  for (int side = 0; side < 2; side++) {
    tx_factors own = tx_list_factors(graph, sides->sides[side].value, NULL, NULL);
    TX_EACH (factor, own)
      TX_PUSH(graph->context, factors, *factor);
  }
  TX_EACH (factor, factors)
    if (count_factor(factors, swapped(graph, factor->value, i, j)) != count_factor(factors, factor->value))
      return false;
  return true;
}

bool tx_gains_from_symmetry(tx_graph *graph, const tx_stage *sum, const tx_gemm_operands *factors,
                            double time) {
  tx_expr i = own_index(sum, factors, 0), j = own_index(sum, factors, 1);
  if (!i || !j || tx_extent(i) != tx_extent(j) || sum->length || !is_symmetric(graph, factors, i, j))
    return false;
  double tiles = (double)tx_divide_up(tx_extent(i)->range.high, TILE_SIDE),
         bytes = (double)tx_stage_elements(sum) * tx_type_bytes(sum->body->type);
  return tx_has_room_for(graph, bytes) &&
         tx_is_at_least(graph, time * (1 - 1 / tiles) / 2,
                        LEAST_GAIN * (2 * tx_launch_time(graph) + tx_memory_time(MIRROR_PASSES * bytes)));
}

static bool is_masked_within(tx_graph *graph, const tx_stage *stage, const tx_usage *usage, int maps) {
  TX_EACH (use, usage[stage->id].uses) {
    if (use->reader->kind != TX_STAGE_MAP || maps == 0)
      continue;
    tx_exprs choices = tx_find_nodes(graph, use->reader->body, TX_OP_SELECT);
    TX_EACH (choice, choices) {
      tx_expr condition = (*choice)->operands[0];
      if (!(condition->contents & TX_HAS_DATA) && __builtin_popcount(condition->indices) > 1 &&
          condition->op != TX_OP_EQUAL && condition->op != TX_OP_NOT_EQUAL)
        return true;
    }
    if (usage[stage->id].uses.count == 1 && is_masked_within(graph, use->reader, usage, maps - 1))
      return true;
  }
  return false;
}

bool tx_is_masked(tx_graph *graph, const tx_stage *stage, const tx_usage *usage) {
  return is_masked_within(graph, stage, usage, MOST_MAPS);
}

tx_expr tx_mirror_triangle(tx_graph *graph, tx_stage *product, const tx_gemm_operands *factors) {
  tx_expr i = own_index(product, factors, 0), j = own_index(product, factors, 1),
          is_kept = tx_binary(graph, TX_OP_LESS_EQUAL, j, i),
          value = tx_read(graph, product, product->domain);
  tx_stage *triangle = tx_stage_map(graph, value->type, product->domain, product->rank,
                                    tx_select(graph, is_kept, value, tx_zero(graph, value->type)));
  triangle->name = "triangle";
  triangle->must_store = true;
  tx_note_extra(graph, triangle);
  value = tx_read(graph, tx_placed_like(triangle, product), product->domain);
  return tx_select(graph, is_kept, value, swapped(graph, value, i, j));
}
