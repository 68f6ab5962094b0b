// A composite's kernel ranges over its axes (ir/graph.h). A map may follow it if it reads each element of a
// result once, in any order.
#include "ir/analysis/solve.h"
#include "ir/attention_backward.h"
#include "passes/plan/placement.h"

static const struct {
  const char *before, *after;
} refusals[] = {[TX_STAGE_ATTENTION] = {"attention takes its operands from memory",
                                        "only element-wise work can follow an attention"},
                [TX_STAGE_ATTENTION_BACKWARD] = {"attention takes its operands from memory",
                                                 "only element-wise work on one gradient of the keys or "
                                                 "values can follow an attention's backward pass"}};

static const tx_expr *point_of(const tx_kernel *kernel, const tx_placement *placements, tx_expr read) {
  return placements[tx_find_stage(kernel->stages, read->stage)].point;
}

static void place_inner(tx_graph *graph, const tx_kernel *kernel, const tx_placement *placements,
                        tx_placement *placement) {
  const tx_stage *stage = placement->stage;
  for (int k = 0; k < stage->depth; k++)
    placement->point[k] = placement->inner_reads.count == 0
                              ? stage->domain[k]
                              : tx_last_axis(graph, placements->stage, tx_extent(stage->domain[k]));
  TX_EACH (read, placement->inner_reads)
    for (int k = 0; k < (*read)->count; k++)
      placement->point[(*read)->operands[k]->number] = point_of(kernel, placements, *read)[k];
}

static bool place_after(tx_graph *graph, tx_placement *placement, tx_expr read, const tx_expr *element) {
  if (!tx_invert_read(graph, placement->stage, read, element, placement->point))
    return false;
  for (int k = 0; k < placement->stage->depth; k++)
    if (!placement->point[k])
      return false;
  return true;
}

static bool reads_at(tx_graph *graph, const tx_placement *reader, tx_expr read, const tx_expr *element) {
  read = tx_substitute(graph, read, reader->stage->domain, reader->point, reader->stage->depth);
  for (int k = 0; k < read->count; k++)
    if (!tx_equals(tx_subtract(graph, read->operands[k], element[k]), 0))
      return false;
  return true;
}

static bool place_map(tx_graph *graph, const tx_kernel *kernel, const tx_placement *placements,
                      tx_placement *placement) {
  bool is_placed = false;
  TX_EACH (read, placement->inner_reads)
    is_placed = is_placed || place_after(graph, placement, *read, point_of(kernel, placements, *read));
  TX_EACH (read, placement->inner_reads)
    is_placed = is_placed && !(*read)->stage->is_part &&
                reads_at(graph, placement, *read, point_of(kernel, placements, *read));
  return is_placed;
}

// The result that a stage is, or follows; NULL if there are several.
static const tx_stage *result_behind(const tx_kernel *kernel, const tx_placement *placements,
                                     const tx_stage **known, const tx_placement *placement) {
  bool is_inner = placement->stage->owner == kernel->composite;
  const tx_stage *result = is_inner ? placement->stage : NULL;
  TX_EACH (read, placement->inner_reads) {
    const tx_stage *other = known[tx_find_stage(kernel->stages, (*read)->stage)];
    if (!is_inner && result && other != result)
      return NULL;
    result = result ? result : other;
  }
  return known[placement - placements] = result;
}

// A backward pass has one epilogue for each result that it sums in registers.
static bool has_epilogue(const tx_kernel *kernel, const tx_stage *result) {
  const tx_attention_backward *backward = kernel->composite->backward;
  return !backward ||
         (result && result->kind == TX_STAGE_REDUCE && result != backward->gradients[TX_QUERIES]);
}

const char *tx_place_around_composite(tx_graph *graph, tx_kernel *kernel, tx_placement *placements) {
  if (placements->stage->owner != kernel->composite)
    return refusals[kernel->composite->kind].before;
  const tx_stage **known = TX_NEW_ARRAY(graph->context, const tx_stage *, kernel->stages.count);
  for (tx_placement *placement = placements; placement < placements + kernel->stages.count; placement++) {
    const tx_stage *stage = placement->stage, *result = result_behind(kernel, placements, known, placement);
    if (stage->owner == kernel->composite)
      place_inner(graph, kernel, placements, placement);
    else if (!tx_is_element_wise(stage) || !has_epilogue(kernel, result) ||
             !place_map(graph, kernel, placements, placement))
      return refusals[kernel->composite->kind].after;
    placement->per_row = true;
    placement->offset = stage->target ? NULL : tx_flatten(graph, placement->point, stage->shape, stage->rank);
  }
  return NULL;
}
