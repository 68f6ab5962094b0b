// Brings every spelling of a convolution to one form, a gather with an index for each group and each phase.
// That is then left to the tensor cores, unless their tiles would be so empty, or its operands so costly to
// repack, that it is faster without them.
#include "passes/conv/prepare.h"
#include "passes/conv/boxes.h"
#include "passes/conv/direct.h"
#include "passes/conv/fold.h"
#include "passes/conv/phases.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"
#include "passes/gemm/prepare.h"
#include "passes/passes.h"

enum { SHORT_AXIS = 8 };

// In launches: what twice as many splits add to a product that merges them in its own kernel; roughly, on an
// H200.
static const double MERGING_LAUNCHES = 4;

// A sum that has the value of another at `subscripts`, which are over that one's indices.
typedef struct {
  tx_stage *sum;
  tx_expr subscripts[TX_MAX_DOMAIN];
  bool is_transposed; // it has phases
  bool is_rearranged; // it has lost an index, or has them in another order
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

// Leaves the sum or the best of its folds, and gives its time on the tensor cores.
static double choose_fold(tx_graph *graph, const tx_variant *variant, tx_stage **sum) {
  tx_convolution convolution;
  double least = tx_time_on_tensor_cores(graph, variant, *sum);
  tx_stages folds = tx_find_convolution(graph, *sum, false, &convolution)
                        ? tx_list_folds(graph, *sum, &convolution)
                        : (tx_stages){0};
  TX_EACH (fold, folds) {
    double time = tx_time_on_tensor_cores(graph, variant, *fold);
    *sum = time < least ? *fold : *sum;
    least = TX_MIN(time, least);
  }
  return least;
}

// Leaves the sum, or one by boxes if that takes less than the `time` that it has as it is, and gives the
// lesser. The partial sums mostly stay in the L2 cache.
static double choose_boxes(tx_graph *graph, const tx_variant *variant, const tx_stage *sum, double time,
                           tx_stage **best) {
  int recomputed = graph->recomputed.count;
  tx_boxed_sum boxed = tx_cut_into_boxes(graph, variant, sum);
  double by_boxes = INFINITY;
  if (boxed.partial) {
    time += MERGING_LAUNCHES * tx_launch_time(graph) * log2(boxed.parts);
    by_boxes = boxed.copying_time + tx_time_on_tensor_cores(graph, variant, boxed.partial) +
               (boxed.parts > 1 ? tx_launch_time(graph) + tx_memory_time(tx_stage_size(boxed.partial)) : 0);
  }
  if (by_boxes < time)
    *best = tx_join_boxed_sum(graph, &boxed, sum);
  else
    graph->recomputed.count = recomputed;
  return TX_MIN(by_boxes, time);
}

// The same sum with only these of its output indices, `first` before `then`.
static respelling with_outputs(tx_graph *graph, const respelling *form, unsigned first, unsigned then) {
  const tx_stage *sum = form->sum;
  tx_expr indices[TX_MAX_DOMAIN];
  int rank = tx_pick_indices(sum, first, indices);
  rank += tx_pick_indices(sum, then, indices + rank);
  int depth = rank + tx_pick_indices(sum, tx_reduced_indices(sum), indices + rank);
  respelling other = {
      tx_placed_like(tx_stage_reduce(graph, sum->type, sum->combine, indices, rank, depth, sum->body), sum),
      .is_rearranged = true};
  other.sum->guarded_share = sum->guarded_share;
  for (int k = 0; k < rank; k++)
    other.subscripts[k] = form->subscripts[indices[k]->number];
  return other;
}

// Where the stride divides the dilation, all phases of a gradient have the same sum.
static respelling without_equal_phases(tx_graph *graph, respelling form) {
  unsigned kept = 0;
  for (int k = 0; k < form.sum->rank; k++)
    kept |= form.subscripts[k]->op != TX_OP_MODULO || form.sum->body->indices >> k & 1 ? 1U << k : 0;
  return kept == tx_output_indices(form.sum) ? form : with_outputs(graph, &form, kept, 0);
}

// With channels first, the outputs of a phase lie between those of others, and a tile would write a part of
// each sector. That is many times slower than to store the channels last, for a map to transpose.
static respelling with_channels_last(tx_graph *graph, respelling form) {
  const tx_stage *sum = form.sum;
  tx_gemm_operands operands;
  int recomputed = graph->recomputed.count, last = sum->rank - 1;
  bool is_product = tx_find_gemm_operands(graph, sum, &operands);
  graph->recomputed.count = recomputed;
  if (!is_product || form.subscripts[last]->op != TX_OP_MODULO)
    return form;
  unsigned a = operands.sides[0].indices, b = operands.sides[1].indices;
  int filters = tx_longest_index(sum, (a >> (last - 1) & 1 ? b & ~a : a & ~b) & tx_output_indices(sum));
  if (filters < 0 || form.subscripts[filters]->indices == form.subscripts[last]->indices)
    return form;
  unsigned channels = 0;
  for (int k = 0; k < sum->rank; k++)
    channels |= form.subscripts[k]->indices == form.subscripts[filters]->indices ? 1U << k : 0;
  return with_outputs(graph, &form, tx_output_indices(sum) & ~channels, channels);
}

// The gradient by an image whose windows do not overlap is a plain product, with each tap after its pixel.
// With channels first, no long axis is then last. So the filter's indices are brought together, for its
// reader to take apart.
static tx_expr with_taps_together(tx_graph *graph, const tx_variant *variant, respelling form) {
  const tx_stage *sum = form.sum;
  tx_gemm_operands operands;
  int recomputed = graph->recomputed.count, last = sum->rank - 1;
  bool is_product = sum->rank > 3 && tx_find_gemm_operands(graph, sum, &operands);
  graph->recomputed.count = recomputed;
  if (!is_product || tx_size_along(sum, last) >= SHORT_AXIS)
    return NULL;
  int side = operands.sides[1].indices >> last & 1;
  unsigned all = tx_output_indices(sum),
           own = all & operands.sides[side].indices & ~operands.sides[!side].indices,
           first = own | ((own & -own) - 1);
  if (!(own >> last & 1) || first == all)
    return NULL;
  form = with_outputs(graph, &form, first, all & ~first);
  double moving = tx_launch_time(graph) + tx_memory_time(2 * tx_stage_size(sum));
  if (moving + tx_time_on_tensor_cores(graph, variant, form.sum) >=
      tx_time_on_tensor_cores(graph, variant, sum))
    return NULL;
  form.sum->unrounded = sum->unrounded;
  return tx_read(graph, form.sum, form.subscripts);
}

// Where windows do not overlap, the phases of a transposed convolution are quotients and remainders, as
// groups are. In one dimension that is a grouped product, which needs nothing more unless its few phases
// are last.
static bool has_windows_apart(tx_graph *graph, const respelling *form) {
  unsigned split = 0;
  tx_exprs nodes = tx_nodes(graph, form->subscripts, form->sum->rank);
  TX_EACH (node, nodes)
    split |= (*node)->op == TX_OP_INDEX ? 0 : (*node)->indices;
  int last = form->sum->rank - 1;
  bool ends_in_phases =
      split && form->subscripts[last]->op == TX_OP_MODULO && tx_size_along(form->sum, last) < SHORT_AXIS;
  return (__builtin_popcount(split) > 1 || ends_in_phases) && tx_stage_reads(graph, form->sum).count == 2;
}

static respelling split_indices(tx_graph *graph, tx_stage *sum) {
  respelling form = {.sum = sum};
  tx_pick_indices(sum, tx_output_indices(sum), form.subscripts);
  split_all(graph, &form, tx_split_phases);
  bool has_phases = form.sum != sum;
  split_all(graph, &form, tx_split_groups);
  form = without_equal_phases(graph, form);
  form.is_transposed = has_phases || has_windows_apart(graph, &form);
  // The crop takes a pass of its own, which a sum that is a convolution already does better without.
  if (!form.is_transposed && !tx_find_convolution(graph, form.sum, false, &(tx_convolution){0})) {
    const tx_stage *whole = form.sum;
    split_all(graph, &form, tx_split_lone_taps);
    form.is_transposed = form.sum != whole;
  }
  return form;
}

// Gives the read of a better stage than the sum, or NULL if there is none.
static tx_expr respell(tx_graph *graph, const tx_variant *variant, tx_stage *sum) {
  respelling form = split_indices(graph, sum);
  tx_convolution convolution;
  bool is_convolution = tx_find_convolution(graph, form.sum, form.is_transposed, &convolution);
  if (!is_convolution && !form.is_transposed)
    return form.sum == sum ? with_taps_together(graph, variant, form) : NULL;
  respelling best = form.is_transposed ? with_channels_last(graph, form) : form;
  double time = best.sum == form.sum ? 0 : tx_launch_time(graph) + tx_memory_time(2 * tx_stage_size(sum));
  time += choose_fold(graph, variant, &best.sum);
  if (!form.is_transposed && tx_is_filter_gradient(form.sum, &convolution))
    time = choose_boxes(graph, variant, form.sum, time, &best.sum);
  if (is_convolution && tx_time_directly(graph, variant, form.sum, &convolution) < time) {
    best = form;
    best.sum = tx_prepare_direct(graph, variant, form.sum, &convolution);
  } else if (time == INFINITY || !(form.is_transposed || form.is_rearranged || best.sum != form.sum)) {
    return NULL;
  }
  best.sum->unrounded = sum->unrounded && tx_is_narrow_float(best.sum->type);
  return tx_read(graph, best.sum, best.subscripts);
}

void tx_prepare_convolutions(tx_graph *graph, const tx_variant *variant) {
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    tx_expr read = is_candidate(graph, *stage) ? respell(graph, variant, *stage) : NULL;
    if (read) {
      tx_become_map(graph, *stage, read);
      // Or the next convolution would see its image through quotients and remainders.
      (*stage)->must_store = read->count > (*stage)->rank;
    }
    tx_put_stage(graph, *stage);
  }
}
