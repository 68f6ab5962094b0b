// Brings every spelling of a convolution to one form, a gather with an index for each group and each phase.
// That is then left to the tensor cores, unless their tiles would be so empty, or its operands so costly to
// repack, that it is faster without them.
#include "passes/gemm/prepare.h"
#include "ir/affine.h"
#include "passes/conv/direct.h"
#include "passes/conv/gather.h"
#include "passes/conv/phases.h"
#include "passes/cost.h"
#include "passes/gemm/operands.h"
#include "passes/passes.h"

enum { LEAST_WORK = 1 << 17 };

// Its model counts their peak, of which the narrow tiles of a doubtful case fall well short; an estimate.
static const double TENSOR_CORE_FACTOR = 1.3;

typedef struct {
  tx_graph *graph;
  const tx_variant *variant;
  tx_map read_once; // a set of stages
  tx_map crops;     // by update, its only use, if that takes a box of it
} convolver;

// A sum that has the value of another at `subscripts`, which are over that one's indices.
typedef struct {
  tx_stage *sum;
  tx_expr subscripts[TX_MAX_DOMAIN];
} respelling;

static bool split_all(tx_graph *graph, respelling *form,
                      tx_stage *(*split)(tx_graph *, const tx_stage *, tx_expr *)) {
  tx_expr finer[TX_MAX_DOMAIN];
  const tx_stage *first = form->sum;
  for (tx_stage *next; (next = split(graph, form->sum, finer)); form->sum = next) {
    for (int k = 0; k < next->rank; k++)
      finer[k] = tx_substitute(graph, finer[k], form->sum->domain, form->subscripts, form->sum->rank);
    for (int k = 0; k < next->rank; k++)
      form->subscripts[k] = finer[k];
  }
  return form->sum != first;
}

// Gives the read of a better stage than the sum, or NULL if there is none. A sum that `is_new` is better
// itself, once it is found to be a convolution.
static tx_expr respell(const convolver *convolver, tx_stage *sum, bool is_new) {
  tx_graph *graph = convolver->graph;
  if (!tx_is_plain_sum(sum) || sum->stays_in || sum->body->contents & TX_HAS_CHECK ||
      tx_stage_points(sum) < 1 || !tx_is_at_least(graph, tx_stage_points(sum), LEAST_WORK))
    return NULL;
  respelling form = {.sum = sum};
  tx_pick_indices(sum, tx_output_indices(sum), form.subscripts);
  is_new |= split_all(graph, &form, tx_split_phases);
  split_all(graph, &form, tx_split_groups);
  tx_convolution convolution;
  bool slides = tx_find_convolution(graph, form.sum, &convolution);
  if (!slides && !is_new)
    return NULL;
  double time = TENSOR_CORE_FACTOR * tx_time_on_tensor_cores(graph, convolver->variant, form.sum);
  if (slides && tx_time_directly(graph, form.sum) < time)
    form.sum = tx_prepare_direct(graph, &convolver->variant->target, form.sum, &convolution);
  else if (!is_new || time == INFINITY)
    return NULL;
  form.sum->unrounded = sum->unrounded && tx_is_narrow_float(form.sum->type);
  return tx_read(graph, form.sum, form.subscripts);
}

// The map stays, or its readers would see the image through quotients and remainders.
static void prepare_sum(const convolver *convolver, tx_stage *sum) {
  tx_expr read = respell(convolver, sum, false);
  if (!read)
    return;
  tx_become_map(convolver->graph, sum, read);
  sum->must_store = read->count != sum->rank;
}

// Only what its reader takes is gathered, so that the reader can follow in the same kernel.
static void prepare_update(const convolver *convolver, tx_stage *update) {
  tx_graph *graph = convolver->graph;
  const tx_use *crop = tx_map_get(&convolver->crops, update);
  const tx_stage *box = crop ? crop->reader : update;
  const tx_expr *own = tx_indices_of_shape(graph, box), *place = crop ? crop->read->operands : own;
  tx_expr indices[TX_MAX_RANK], element[TX_MAX_RANK];
  for (int k = 0; k < box->rank; k++)
    indices[k] = tx_fresh_index(graph, box->shape[k]);
  for (int k = 0; k < box->rank; k++)
    element[k] = tx_substitute(graph, place[k], own, indices, box->rank);
  tx_stage *sum = tx_gather_windows(graph, update, &convolver->read_once, indices, element);
  tx_expr total = sum ? respell(convolver, sum, true) : NULL;
  if (!total)
    return;
  tx_expr value = tx_add_to_base(graph, update->base, place, total);
  if (!crop) {
    tx_become_map(graph, update, value);
    update->must_store = true;
    return;
  }
  tx_replace_use(graph, crop, value);
  crop->reader->must_store = true;
}

static bool is_crop(tx_graph *graph, const tx_use *use) {
  if (!use->read || use->reader->kind != TX_STAGE_MAP || use->reader->owner ||
      use->reader->rank != use->read->count || !tx_stays_inside(graph, use->read))
    return false;
  for (int k = 0; k < use->read->count; k++)
    if (!tx_is_constant(tx_subtract(graph, use->read->operands[k], use->reader->domain[k])))
      return false;
  return true;
}

static void note_single_uses(convolver *convolver) {
  tx_graph *graph = convolver->graph;
  const tx_usage *usage = tx_find_uses(graph);
  TX_EACH (stage, graph->stages) {
    const tx_usage *own = &usage[(*stage)->id];
    if (own->uses.count != 1 || own->is_result)
      continue;
    tx_map_put(graph->context, &convolver->read_once, *stage, *stage);
    if (tx_merges_writes(*stage) && is_crop(graph, own->uses.items))
      tx_map_put(graph->context, &convolver->crops, *stage, own->uses.items);
  }
}

void tx_prepare_convolutions(tx_graph *graph, const tx_variant *variant) {
  convolver convolver = {.graph = graph, .variant = variant};
  note_single_uses(&convolver);
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    (tx_merges_writes(*stage) ? prepare_update : prepare_sum)(&convolver, *stage);
    tx_put_stage(graph, *stage);
  }
}
