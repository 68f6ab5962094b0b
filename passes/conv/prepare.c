// Brings every spelling of a convolution to one form, a gather with an index for each group and each phase.
// That is then left to the tensor cores, unless their tiles would be so empty, or its operands so costly to
// repack, that it is faster without them.
#include "passes/conv/prepare.h"
#include "ir/affine.h"
#include "passes/conv/direct.h"
#include "passes/conv/fold.h"
#include "passes/conv/gather.h"
#include "passes/conv/phases.h"
#include "passes/cost.h"
#include "passes/gemm/operands.h"
#include "passes/gemm/prepare.h"
#include "passes/passes.h"

enum { LEAST_WORK = 1 << 17 };

// The model counts the peaks of the tensor cores and of memory. The narrow tiles of a doubtful case fall short
// of the one, and a fold's copy of the other. Both are estimates.
static const double TENSOR_CORE_FACTOR = 1.3, FOLDING_FACTOR = 1.2;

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

static bool is_candidate(tx_graph *graph, const tx_stage *sum) {
  return tx_is_plain_sum(sum) && !sum->stays_in && !(sum->body->contents & TX_HAS_CHECK) &&
         tx_stage_points(sum) > (double)tx_stage_elements(sum) && tx_is_at_least(graph, tx_stage_points(sum), LEAST_WORK);
}

// A map shares the loads of a window along contiguous data, but not those of several filters, nor of a window
// across channels; and it would compute the inserted zeros.
bool tx_is_better_as_convolution(tx_graph *graph, const tx_stage *sum) {
  tx_convolution found;
  if (!is_candidate(graph, sum))
    return false;
  bool is_transposed = tx_has_phases(graph, sum);
  return tx_find_convolution(graph, sum, is_transposed, &found) &&
         (is_transposed ||
          (found.taps && (found.filters >= 0 || (found.channel >= 0 && __builtin_popcount(found.taps) > 1))));
}

// The sum or one of its folds, and its time.
static tx_stage *best_for_tensor_cores(const convolver *convolver, tx_stage *sum,
                                       const tx_convolution *convolution, double *time) {
  tx_stage *best = sum;
  *time = tx_time_on_tensor_cores(convolver->graph, convolver->variant, sum);
  tx_stages folds = convolution ? tx_list_folds(convolver->graph, sum, convolution) : (tx_stages){0};
  TX_EACH (fold, folds) {
    double own = FOLDING_FACTOR * tx_time_on_tensor_cores(convolver->graph, convolver->variant, *fold);
    if (own < *time) {
      *time = own;
      best = *fold;
    }
  }
  return best;
}

// Gives the read of a better stage than the sum, or NULL if there is none. A sum that `is_new` is better
// itself, once it is found to be a convolution.
static tx_expr respell(const convolver *convolver, tx_stage *sum, bool is_new) {
  tx_graph *graph = convolver->graph;
  if (!is_candidate(graph, sum))
    return NULL;
  respelling form = {.sum = sum};
  tx_pick_indices(sum, tx_output_indices(sum), form.subscripts);
  is_new |= split_all(graph, &form, tx_split_phases);
  split_all(graph, &form, tx_split_groups);
  tx_convolution convolution;
  bool is_convolution = tx_find_convolution(graph, form.sum, is_new, &convolution);
  if (!is_convolution && !is_new)
    return NULL;
  double time;
  tx_stage *best = best_for_tensor_cores(convolver, form.sum, is_convolution ? &convolution : NULL, &time);
  if (is_convolution && tx_time_directly(graph, form.sum) < TENSOR_CORE_FACTOR * time)
    best = tx_prepare_direct(graph, &convolver->variant->target, form.sum, &convolution);
  else if (time == INFINITY || (!is_new && best == form.sum))
    return NULL;
  best->unrounded = sum->unrounded && tx_is_narrow_float(best->type);
  return tx_read(graph, best, form.subscripts);
}

// The map stays, or its readers would see the image through quotients and remainders.
static void prepare_sum(const convolver *convolver, tx_stage *sum) {
  tx_expr read = respell(convolver, sum, false);
  if (read) {
    tx_become_map(convolver->graph, sum, read);
    sum->must_store = read->count != sum->rank;
  }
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
