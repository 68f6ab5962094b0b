// An expression over more tensors than a kernel can be given is cut into parts, which become maps. Those are
// stored as they are computed, so no value changes.
#include "passes/graph/arguments.h"
#include "passes/edit.h"
#include "passes/passes.h"

// No node has so many operands that ones of this size would be too much for it.
enum { SMALL_PART = TX_MOST_STAGE_ARGUMENTS / (TX_MAX_RANK + 4) };

// Lists what one node adds, and gives how many that is.
static int list_arguments(tx_expr node, const void *arguments[static 1 + TX_MAX_RANK]) {
  int count = 0;
  if (node->op == TX_OP_SIZE || node->op == TX_OP_SLICE)
    arguments[count++] = node;
  if (node->op != TX_OP_READ)
    return count;
  arguments[count++] = node->stage;
  for (int k = 0; k < node->stage->rank; k++)
    if (!tx_is_constant(node->stage->shape[k]))
      arguments[count++] = node->stage->shape[k];
  return count;
}

int tx_count_arguments(tx_graph *graph, const tx_stage *stage) {
  tx_exprs nodes = tx_stage_nodes(graph, stage);
  tx_map distinct = {0};
  const void *arguments[1 + TX_MAX_RANK];
  TX_EACH (node, nodes)
    for (int k = list_arguments(*node, arguments); k-- > 0;)
      tx_map_put(graph->context, &distinct, arguments[k], *node);
  return (int)distinct.count;
}

typedef struct {
  tx_graph *graph;
  const tx_stage *stage;
  tx_map counts; // by node, no fewer than its arguments: one that is reached twice counts twice
  tx_map reads;  // by part, what stands for it
} cutter;

static tx_expr store_part(cutter *cutter, tx_expr part) {
  tx_graph *graph = cutter->graph;
  const tx_stage *stage = cutter->stage;
  tx_expr read = tx_map_get(&cutter->reads, part), indices[TX_MAX_DOMAIN];
  if (read)
    return read;
  int rank = tx_pick_indices(stage, part->indices, indices);
  if (rank > TX_MAX_RANK)
    return part;
  read = tx_read(graph, tx_placed_like(tx_stage_map(graph, part->type, indices, rank, part), stage), indices);
  tx_map_put(graph->context, &cutter->reads, part, read);
  tx_set_bits(graph->context, &cutter->counts, read, 1);
  return read;
}

static unsigned count_under(const cutter *cutter, tx_expr node) {
  const void *own[1 + TX_MAX_RANK];
  unsigned count = (unsigned)list_arguments(node, own);
  for (int k = 0; node->op != TX_OP_INDEX && k < node->count; k++)
    count += tx_bits_at(&cutter->counts, node->operands[k]);
  return count;
}

static tx_expr cut_node(void *state, tx_expr original, tx_expr node) {
  (void)original;
  cutter *cutter = state;
  if (count_under(cutter, node) > TX_MOST_STAGE_ARGUMENTS) {
    tx_expr *operands =
        tx_duplicate(cutter->graph->context, node->operands, (size_t)node->count, sizeof(tx_expr));
    for (int k = 0; k < node->count; k++)
      if (tx_bits_at(&cutter->counts, operands[k]) > SMALL_PART)
        operands[k] = store_part(cutter, operands[k]);
    node = tx_rebuild(cutter->graph, node, operands);
  }
  tx_set_bits(cutter->graph->context, &cutter->counts, node, count_under(cutter, node));
  return node;
}

void tx_limit_arguments(tx_graph *graph) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if (tx_count_arguments(graph, *stage) > TX_MOST_STAGE_ARGUMENTS)
      tx_stage_rewrite(graph, *stage, cut_node, &(cutter){.graph = graph, .stage = *stage});
    tx_put_stage(graph, *stage);
  }
}
