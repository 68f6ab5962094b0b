// An attention's own stages are at its axes. A map may follow if it reads each element of one of them once,
// in any order: those of the result, or those that each query has one of.
#include "passes/plan/placement.h"
#include "passes/plan/invert.h"

static void place_own(tx_graph *graph, const tx_attention *attention, tx_placement *placement) {
  const tx_stage *scores = attention->scores, *stage = placement->stage;
  for (int k = 0; k < stage->depth; k++)
    placement->point[k] = scores->domain[k];
  if (stage != attention->output)
    return;
  placement->point[stage->rank] = scores->domain[stage->rank - 1];
  placement->point[stage->rank - 1] = tx_value_axis(graph, scores, stage->shape[stage->rank - 1]);
}

static bool place_after(tx_graph *graph, tx_placement *placement, tx_expr read, const tx_placement *writer) {
  if (!tx_invert_read(graph, placement->stage, read, writer->point, placement->point))
    return false;
  for (int k = 0; k < placement->stage->depth; k++)
    if (!placement->point[k])
      return false;
  return true;
}

static bool place_map(tx_graph *graph, const tx_kernel *kernel, const tx_placement *placements,
                      tx_placement *placement) {
  bool is_placed = false;
  TX_EACH (read, placement->inner_reads)
    is_placed = is_placed ||
                place_after(graph, placement, *read, &placements[tx_kernel_position(kernel, (*read)->stage)]);
  TX_EACH (read, placement->inner_reads)
    is_placed = is_placed && tx_reads_element(graph, placement->stage, *read,
                                              placements[tx_kernel_position(kernel, (*read)->stage)].point,
                                              placement->point);
  return is_placed;
}

const char *tx_place_around_attention(tx_graph *graph, tx_kernel *kernel, tx_placement *placements) {
  if (kernel->stages.items[0] != kernel->composite->attention->scores)
    return "attention takes its operands from memory";
  for (tx_placement *placement = placements; placement < placements + kernel->stages.count; placement++) {
    const tx_stage *stage = placement->stage;
    if (stage->owner == kernel->composite)
      place_own(graph, kernel->composite->attention, placement);
    else if (stage->kind != TX_STAGE_MAP || !place_map(graph, kernel, placements, placement))
      return "only element-wise work can follow an attention";
    placement->per_row = true;
    placement->offset = tx_flatten(graph, placement->point, stage->shape, stage->rank);
  }
  return NULL;
}
