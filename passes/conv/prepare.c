// Brings every spelling of a convolution to one form, a gather with an index for each group and each phase.
// That is then left to the tensor cores, unless their tiles would be so empty, or its operands so costly to
// repack, that it is faster without them.
#include "passes/conv/prepare.h"
#include "passes/conv/direct.h"
#include "passes/conv/fold.h"
#include "passes/conv/phases.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"
#include "passes/gemm/prepare.h"
#include "passes/passes.h"

// The model counts the peaks of the tensor cores and of memory. The narrow tiles of a doubtful case fall
// short of the one, and a fold's copy of the other. Both are estimates.
static const double TENSOR_CORE_FACTOR = 1.3, FOLDING_FACTOR = 1.2;

typedef struct {
  tx_graph *graph;
  const tx_variant *variant;
} convolver;

// A sum that has the value of another at `subscripts`, which are over that one's indices.
typedef struct {
  tx_stage *sum;
  tx_expr subscripts[TX_MAX_DOMAIN];
} respelling;

static void split_all(tx_graph *graph, respelling *form,
                      tx_stage *(*split)(tx_graph *, const tx_stage *, tx_expr *)) {
  tx_expr finer[TX_MAX_DOMAIN];
  for (tx_stage *next; (next = split(graph, form->sum, finer)); form->sum = next) {
    for (int k = 0; k < next->rank; k++)
      finer[k] = tx_substitute(graph, finer[k], form->sum->domain, form->subscripts, form->sum->rank);
    for (int k = 0; k < next->rank; k++)
      form->subscripts[k] = finer[k];
  }
}

static bool is_candidate(tx_graph *graph, const tx_stage *sum) {
  return tx_is_plain_sum(sum) && !sum->stays_in && !(sum->body->contents & TX_HAS_CHECK) &&
         tx_stage_points(sum) > (double)tx_stage_elements(sum) &&
         tx_is_at_least(graph, tx_stage_points(sum), TX_LEAST_CONVOLUTION);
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

// Where windows do not overlap, the phases of a transposed convolution are quotients and remainders, as
// groups are. In one dimension that is a grouped product, which needs nothing more.
static bool has_windows_apart(tx_graph *graph, const respelling *form) {
  unsigned split = 0;
  for (int k = 0; k < form->sum->rank; k++)
    split |= form->subscripts[k]->op == TX_OP_INDEX ? 0 : form->subscripts[k]->indices;
  return __builtin_popcount(split) > 1 && tx_stage_reads(graph, form->sum).count == 2;
}

// Gives the read of a better stage than the sum, or NULL if there is none.
static tx_expr respell(const convolver *convolver, tx_stage *sum) {
  tx_graph *graph = convolver->graph;
  respelling form = {.sum = sum};
  tx_pick_indices(sum, tx_output_indices(sum), form.subscripts);
  split_all(graph, &form, tx_split_phases);
  bool has_phases = form.sum != sum;
  split_all(graph, &form, tx_split_groups);
  bool is_transposed = has_phases || has_windows_apart(graph, &form);
  tx_convolution convolution;
  bool is_convolution = tx_find_convolution(graph, form.sum, is_transposed, &convolution);
  if (!is_convolution && !is_transposed)
    return NULL;
  double time;
  tx_stage *best = best_for_tensor_cores(convolver, form.sum, is_convolution ? &convolution : NULL, &time);
  if (is_convolution && tx_time_directly(graph, form.sum) < TENSOR_CORE_FACTOR * time)
    best = tx_prepare_direct(graph, &convolver->variant->target, form.sum, &convolution);
  else if (time == INFINITY || (!is_transposed && best == form.sum))
    return NULL;
  best->unrounded = sum->unrounded && tx_is_narrow_float(best->type);
  return tx_read(graph, best, form.subscripts);
}

void tx_prepare_convolutions(tx_graph *graph, const tx_variant *variant) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    tx_expr read = is_candidate(graph, *stage) ? respell(&(convolver){graph, variant}, *stage) : NULL;
    if (read) {
      tx_become_map(graph, *stage, read);
      // Or the next convolution would see its image through quotients and remainders.
      (*stage)->must_store = read->count != (*stage)->rank;
    }
    tx_put_stage(graph, *stage);
  }
}
