#include "passes/gemm/pad.h"
#include "ir/plan/tensor_core.h"
#include "passes/passes.h"
#include <string.h>

enum {
  SHORTEST_ROW = 128, // shorter ones are better run together with the next
  MOST_MAPS = 2,      // after a product: a bias, and what is made of that
  SECTOR_BYTES = 32,
  LONG_ROW_BYTES = 1024,
};

// Rows start on sectors, or on whole lines if they are long.
int64_t tx_padded_length(int64_t length, tx_dtype type) {
  int64_t bytes = tx_type_bytes(type),
          unit = (length * bytes > LONG_ROW_BYTES ? TX_SWIZZLE_BYTES : SECTOR_BYTES) / bytes;
  return (length + unit - 1) / unit * unit;
}

bool tx_may_pad(const tx_stage *stage, const tx_usage *usage) {
  if (!stage->body || stage->base || stage->owner || stage->rank < 2 || usage->is_result)
    return false;
  tx_expr length = stage->shape[stage->rank - 1];
  if (!tx_is_constant(length) || length->value.integer < SHORTEST_ROW ||
      length->value.integer * tx_type_bytes(stage->type) % TX_TMA_STRIDE_BYTES == 0)
    return false;
  TX_EACH (use, usage->uses) // a remainder is the sign of a reshape, which runs through the rows as one
    if (tx_needs_memory(use) || use->read->operands[stage->rank - 1]->op == TX_OP_MODULO)
      return false;
  return true;
}

void tx_pad_rows(tx_stage *stage) {
  stage->pitch = tx_padded_length(stage->shape[stage->rank - 1]->value.integer, stage->type);
}

static bool follows_within(tx_graph *graph, const tx_stage *stage, int maps) {
  tx_stages inputs = stage->kind == TX_STAGE_MAP && maps > 0 ? tx_stage_inputs(graph, stage) : (tx_stages){0};
  TX_EACH (input, inputs)
    if ((*input)->rank == stage->rank &&
        memcmp((*input)->shape, stage->shape, (size_t)stage->rank * sizeof(tx_expr)) == 0 &&
        follows_within(graph, *input, maps - 1))
      return true;
  return stage->precision_parts && !stage->owner && stage->rank >= 2 && stage->depth == stage->rank + 1;
}

bool tx_follows_a_product(tx_graph *graph, const tx_stage *stage) {
  return follows_within(graph, stage, MOST_MAPS);
}

static bool is_reduced_along_rows(const tx_stage *stage, const tx_usage *usage) {
  TX_EACH (use, usage->uses)
    if (use->reader->kind == TX_STAGE_REDUCE && !use->reader->unsplit_rows &&
        tx_varies_by_term(use->reader, use->read->operands[stage->rank - 1]))
      return true;
  return false;
}

// Operands are padded as their products are prepared. This pads what a product's kernel will store for
// another that takes it row by row, such as the logits of an odd vocabulary.
void tx_pad_products(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  TX_EACH (stage, graph->stages) {
    const tx_usage *own = &usage[(*stage)->id];
    if (tx_may_pad(*stage, own) && is_reduced_along_rows(*stage, own) && tx_follows_a_product(graph, *stage))
      tx_pad_rows(*stage);
  }
}
