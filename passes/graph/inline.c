// A map goes into its readers where recomputing it is cheaper than storing it. It goes into all of them or
// into none, so that none sees it rounded while another does not. Maps that stay may still be fused with
// their readers.
#include "ir/analysis/rounding.h"
#include "ir/loop/loop.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/graph/arguments.h"
#include "passes/graph/prepack.h"
#include "passes/passes.h"
#include "passes/schedule/few_rows.h"
#include "passes/sort/ranks.h"

// What one stage may add to one reader, in nodes. This bounds the growth of a chain of stencils.
enum { MOST_GROWTH = 400, MOST_NESTED_GROWTH = 1600 };

typedef struct {
  tx_graph *graph;
  const tx_usage *usage;
  bool *inlined;  // by stage id
  int *arguments; // likewise, no fewer than it will have
} inliner;

// The bytes that computing all of a map reads, besides those of some tensors.
static double bytes_behind(tx_graph *graph, const tx_stage *stage, tx_stages besides) {
  double bytes = 0;
  tx_stages inputs = tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs)
    if (tx_find_stage(besides, *input) < 0)
      bytes += TX_MIN(tx_stage_size(*input), tx_stage_points(stage) * tx_stored_bytes(*input));
  return bytes;
}

// Reductions down the same columns, such as a batch norm's gradient has, are expected to be one kernel.
static bool share_a_pass(tx_graph *graph, const tx_use *a, const tx_use *b) {
  return a->read == b->read && tx_reduce_alike(graph, a->reader, b->reader);
}

static bool follows_in_a_pass(tx_graph *graph, const tx_usage *usage, const tx_use *use) {
  for (const tx_use *earlier = usage->uses.items; earlier < use; earlier++)
    if (share_a_pass(graph, earlier, use))
      return true;
  return false;
}

static bool has_shared_pass(tx_graph *graph, const tx_usage *usage) {
  TX_EACH (use, usage->uses)
    if (follows_in_a_pass(graph, usage, use))
      return true;
  return false;
}

// What is read anyway in the pass of a use.
static tx_stages read_beside(tx_graph *graph, const tx_usage *usage, const tx_use *use) {
  tx_stages all = {0};
  TX_EACH (other, usage->uses)
    if (other == use || share_a_pass(graph, use, other)) {
      tx_stages inputs = tx_stage_inputs(graph, other->reader);
      TX_EACH (input, inputs)
        TX_PUSH(graph->context, all, *input);
    }
  return all;
}

// A sum with few rows computes what they have in common once for all of them (see
// passes/schedule/few_rows.h).
static double count_sharers(const tx_stage *reader, unsigned used) {
  if (reader->kind != TX_STAGE_REDUCE || reader->combine != TX_COMBINE_SUM || reader->length ||
      !(used >> reader->rank))
    return 1;
  double rows = TX_MAX(tx_most_points(reader, tx_output_indices(reader) & ~used), 1);
  return rows <= TX_FEW_ROWS ? rows : 1;
}

// Whether it sums over data that several of its outputs share.
static bool is_product(tx_graph *graph, const tx_stage *stage) {
  return stage->kind == TX_STAGE_REDUCE && stage->combine == TX_COMBINE_SUM &&
         tx_shares_a_factor(graph, stage);
}

static bool only_masks(tx_expr body) {
  return body->op == TX_OP_SELECT && body->operands[1]->op == TX_OP_READ && tx_is_constant(body->operands[2]);
}

// A product's kernel stores such a sum at no cost. Inlined, each layer would add up all the layers before it.
static bool is_residual(tx_graph *graph, const tx_stage *stage) {
  int whole = 0;
  bool has_product = false;
  tx_stages inputs = tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs)
    if (tx_stage_elements(*input) == tx_stage_elements(stage)) {
      whole++;
      has_product |= is_product(graph, *input);
    }
  return whole > 1 && has_product && !only_masks(stage->body);
}

// The product's kernel can store it narrow, where its readers would need the whole sum. A lone reader that is
// such a map too takes its place there.
static bool narrows_a_product(tx_graph *graph, const tx_stage *stage, const tx_usage *usage) {
  int64_t elements = tx_stage_elements(stage);
  const tx_stage *reader = usage->uses.count == 1 ? usage->uses.items[0].reader : NULL;
  if (reader && reader->kind == TX_STAGE_MAP && tx_stage_elements(reader) == elements)
    return false;
  if (!tx_may_round(stage) || !tx_is_worth_narrowing(graph, (double)elements))
    return false;
  tx_stages inputs = tx_stage_inputs(graph, stage);
  TX_EACH (input, inputs)
    if (tx_stage_elements(*input) == elements && tx_stage_size(*input) > tx_stage_size(stage) &&
        !(*input)->owner && is_product(graph, *input))
      return true;
  return false;
}

// Its readers would need the state's old value, which then could not be overwritten.
static bool renews_a_state(tx_graph *graph, const tx_stage *stage, const tx_usage *usage) {
  return usage->replaces && tx_find_stage(tx_stage_inputs(graph, stage), usage->replaces) >= 0;
}

// Subscripts that follow a loop's counter count as the numbers that they would be if it were unrolled.
static int count_growth(const tx_stage *stage, tx_exprs nodes) {
  int count = nodes.count;
  TX_EACH (node, nodes)
    count -=
        stage->runs_in && (*node)->type == TX_I64 && !(*node)->indices && (*node)->contents & TX_HAS_DATA;
  return count;
}

typedef struct {
  double cost;       // of one evaluation
  bool is_by_passes; // its readers cannot join its producer, so what else they read is known
  double recomputing, storing;
} inlining_times;

// Only a reader's first use of a map reaches memory.
static void weigh_use(tx_graph *graph, const tx_stage *stage, const tx_usage *usage, const tx_use *use,
                      bool is_first, inlining_times *times) {
  unsigned used = use->read->indices;
  double evaluations = tx_evaluations(use->reader, used) / count_sharers(use->reader, used),
         share = is_first ? TX_MIN(tx_stage_points(use->reader) / TX_MAX(tx_stage_points(stage), 1), 1) : 0,
         behind = bytes_behind(graph, stage,
                               times->is_by_passes ? read_beside(graph, usage, use) : (tx_stages){0}),
         rounds = tx_repetitions(use->reader->runs_in) / tx_repetitions(stage->runs_in);
  times->recomputing +=
      rounds * (tx_compute_time(evaluations * times->cost) + tx_memory_time(share * behind));
  times->storing += rounds * (tx_compute_time(evaluations) + tx_memory_time(share * tx_stage_size(stage)));
}

static bool pays_to_inline(const inliner *inliner, const tx_stage *stage, bool may_prepack) {
  const tx_usage *usage = &inliner->usage[stage->id];
  if (stage->must_store || tx_picks_ranks(inliner->graph, stage) ||
      renews_a_state(inliner->graph, stage, usage) ||
      (!stage->must_inline && narrows_a_product(inliner->graph, stage, usage)) ||
      (usage->uses.count > 1 && !stage->must_inline && is_residual(inliner->graph, stage)))
    return false;
  tx_exprs nodes = tx_stage_nodes(inliner->graph, stage);
  double cost = tx_nodes_cost(nodes), behind = bytes_behind(inliner->graph, stage, (tx_stages){0}),
         points = TX_MAX(tx_stage_points(stage), 1);
  inlining_times times = {cost, .is_by_passes = has_shared_pass(inliner->graph, usage)};
  if (may_prepack)
    times.storing = tx_keeping_time(inliner->graph, tx_stage_size(stage));
  else if (!usage->is_result)
    times.storing = tx_launch_time(inliner->graph) + tx_compute_time(points * cost) +
                    tx_memory_time(behind + tx_stage_size(stage));

  int reader = -1;
  int growth = 0, each = count_growth(stage, nodes);
  TX_EACH (use, usage->uses) {
    growth = each + (use->reader->id == reader ? growth : 0);
    if (tx_needs_memory(use) || growth > (stage->must_inline ? MOST_NESTED_GROWTH : MOST_GROWTH))
      return false;
    if (!follows_in_a_pass(inliner->graph, usage, use))
      weigh_use(inliner->graph, stage, usage, use, use->reader->id != reader, &times);
    reader = use->reader->id;
  }
  return times.recomputing <= times.storing || stage->must_inline; // whose reads will come from registers
}

// The map's arguments take the place of its own tensor among those of each reader, if all have room.
static bool pass_on_arguments(const inliner *inliner, const tx_stage *stage) {
  const tx_usage *usage = &inliner->usage[stage->id];
  int more = tx_count_arguments(inliner->graph, stage) - 1;
  TX_EACH (use, usage->uses)
    if (inliner->arguments[use->reader->id] + more > TX_MOST_STAGE_ARGUMENTS)
      return false;
  TX_EACH (use, usage->uses)
    if (use == usage->uses.items || use->reader != use[-1].reader)
      inliner->arguments[use->reader->id] += more;
  return true;
}

// A map of f32 that ends in a rounding, as `f32(bf16(a @ b))` does, loses nothing if it is stored narrow.
static void narrow_if_rounded(tx_stage *stage, const tx_usage *usage) {
  if (stage->kind != TX_STAGE_MAP || stage->type != TX_F32 || stage->owner || usage->is_result ||
      stage->body->op != TX_OP_CONVERT || !tx_is_narrow_float(stage->body->target))
    return;
  TX_EACH (use, usage->uses)
    if (tx_needs_memory(use))
      return;
  stage->type = stage->body->target;
  stage->unrounded = false;
}

static tx_expr replace_read(void *state, tx_expr original, tx_expr node) {
  const inliner *inliner = state;
  bool replaced = original->op == TX_OP_READ && node->op == TX_OP_READ && inliner->inlined[node->stage->id];
  return replaced ? tx_expand_read(inliner->graph, node) : node;
}

// Levels that are unpacked only to be packed in another way go early, or their reader would not count as
// needing weights alone.
static bool has_one_use(tx_graph *graph, const tx_stage *stage, const tx_usage *usage) {
  int count = usage->uses.count;
  return !usage->is_result &&
         (count == 1 || (count > 1 && !tx_is_float(stage->type) && tx_dequantises(graph, stage) &&
                         usage->uses.items[count - 1].reader == usage->uses.items->reader));
}

static void inline_maps(tx_graph *graph, bool shared_too) {
  inliner inliner = {graph, tx_find_uses(graph), TX_NEW_ARRAY(graph->context, bool, graph->stages.count),
                     TX_NEW_ARRAY(graph->context, int, graph->stages.count)};
  TX_EACH (stage, graph->stages)
    inliner.arguments[(*stage)->id] = tx_count_arguments(graph, *stage);
  tx_map needs = {0};
  tx_stages stages = tx_outer_stages(graph);
  TX_EACH (stage, stages) {
    tx_stage_rewrite(graph, *stage, replace_read, &inliner);
    const tx_usage *usage = &inliner.usage[(*stage)->id];
    narrow_if_rounded(*stage, usage);
    bool may_prepack = tx_note_needs(graph, &needs, *stage, usage->is_result) == TX_NEEDS_WEIGHTS;
    bool eligible = (*stage)->kind == TX_STAGE_MAP && (shared_too || has_one_use(graph, *stage, usage));
    inliner.inlined[(*stage)->id] =
        eligible && pays_to_inline(&inliner, *stage, may_prepack) && pass_on_arguments(&inliner, *stage);
  }
}

void tx_inline_single(tx_graph *graph) { inline_maps(graph, false); }
void tx_inline(tx_graph *graph) { inline_maps(graph, true); }
