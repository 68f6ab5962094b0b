// The scales may be in the operands, or on the sums of the blocks. The second spelling becomes the first:
//
//   sum[g](s[m, n, g] * sum[k](a[m, g, k] * b[n, g, k]))  =>  sum[g, k](a[m, g, k] * b[n, g, k] * s[m, n, g])
#include "passes/gemm/scales.h"
#include "ir/analysis/factors.h"
#include "ir/plan/quantised.h"
#include "ir/plan/tensor_core.h"
#include "passes/edit.h"
#include "passes/gemm/operands.h"
#include "passes/passes.h"

enum { MOST_MAPS = 8 };

typedef struct {
  tx_graph *graph;
  const tx_stage *sum;
  const tx_usage *usage; // while blocks are joined; otherwise NULL
  tx_factors parts, scales;
  int room; // for more maps
} splitter;

static bool is_fp8(tx_dtype type) { return tx_is_float(type) && tx_type_bytes(type) == 1; }

static bool has_one_reader(const splitter *s, const tx_stage *stage) {
  return s->usage[stage->id].uses.count == 1 && !s->usage[stage->id].is_result;
}

// Of the blocks' sums, a scale lacks some index.
static bool is_scale(const splitter *s, tx_expr value) {
  if (s->usage)
    return value->indices != tx_all_indices(s->sum);
  return tx_is_constant_in_runs(s->graph, value, s->sum->domain[s->sum->depth - 1], TX_SWIZZLE_BYTES);
}

// An 8-bit float is exact in every wider type.
static bool changes_nothing(tx_expr node) {
  if (node->op != TX_OP_CONVERT || node->operands[0]->type != TX_F32)
    return false;
  tx_expr inner = node->operands[0];
  return node->target == TX_F32 || (tx_is_half(node->target) && inner->op == TX_OP_READ &&
                                    inner->stage->kind == TX_STAGE_PARAMETER && is_fp8(inner->stage->type));
}

static bool may_take_in(const splitter *s, tx_expr value) {
  return tx_reads_map(s->graph, value) && !is_fp8(value->stage->type) && !value->stage->must_store &&
         (!s->usage || has_one_reader(s, value->stage));
}

static void split(splitter *s, tx_factor factor) {
  tx_expr value = factor.value;
  bool may_split = factor.op == TX_OP_MULTIPLY && s->room > 0;
  if (is_scale(s, value)) {
    TX_PUSH(s->graph->context, s->scales, factor);
  } else if (may_split &&
             (value->op == TX_OP_MULTIPLY || value->op == TX_OP_DIVIDE || changes_nothing(value))) {
    s->room -= value->count - 1;
    for (int k = 0; k < value->count; k++)
      split(s, (tx_factor){value->operands[k], k ? value->op : TX_OP_MULTIPLY});
  } else if (may_split && may_take_in(s, value)) {
    s->room--;
    split(s, (tx_factor){tx_expand_read(s->graph, value), TX_OP_MULTIPLY});
  } else {
    TX_PUSH(s->graph->context, s->parts, factor);
  }
}

static bool may_have_scales(const tx_stage *sum) {
  return tx_is_plain_sum(sum) && sum->body->type == TX_F32 && sum->depth > sum->rank && !sum->stays_in;
}

static bool multiplies_fp8(tx_graph *graph, const tx_stage *sum, tx_expr term, tx_gemm_operands *operands) {
  tx_stage bare = *sum;
  bare.body = term;
  return tx_find_gemm_operands(graph, &bare, operands) && !operands->scale &&
         is_fp8(operands->sides[0].type) && operands->sides[0].type == operands->sides[1].type;
}

tx_expr tx_take_block_scale(tx_graph *graph, const tx_stage *sum, tx_expr *term) {
  if (!may_have_scales(sum))
    return NULL;
  int recomputed = graph->recomputed.count;
  splitter s = {graph, sum, .room = 2 * MOST_MAPS};
  split(&s, (tx_factor){sum->body, TX_OP_MULTIPLY});
  tx_expr scale = tx_apply_factors(graph, NULL, s.scales);
  *term = tx_apply_factors(graph, NULL, s.parts);
  if (scale && tx_varies_by_term(sum, scale) && !(scale->contents & TX_HAS_CHECK) && s.parts.count == 2 &&
      multiplies_fp8(graph, sum, *term, &(tx_gemm_operands){0}))
    return scale;
  graph->recomputed.count = recomputed;
  return NULL;
}

static tx_expr widen_read(void *graph, tx_expr original, tx_expr node) {
  (void)original;
  if (node->op != TX_OP_READ || !tx_is_narrow_float(node->stage->type) ||
      node->stage->kind == TX_STAGE_PARAMETER)
    return node;
  tx_stage *copy = tx_copy_stage(graph, node->stage, TX_F32);
  return tx_read(graph, copy, node->operands);
}

tx_expr tx_with_wide_scales(tx_graph *graph, tx_expr scale) {
  tx_rewrite(graph, &scale, 1, widen_read, graph);
  return scale;
}

// ---- Joining the sums of blocks

// The outer sum must run over blocks of both operands.
static bool sums_blocks(const splitter *s, tx_expr read) {
  const tx_stage *inner = read->op == TX_OP_READ ? read->stage : NULL;
  tx_gemm_operands operands;
  if (!inner || !may_have_scales(inner) || !has_one_reader(s, inner) || !tx_stays_inside(s->graph, read) ||
      read->contents & TX_HAS_CHECK || inner->runs_in != s->sum->runs_in || inner->chunk != s->sum->chunk ||
      s->sum->depth + inner->depth - inner->rank > TX_MAX_DOMAIN ||
      !multiplies_fp8(s->graph, inner, inner->body, &operands))
    return false;
  for (int k = 0; k < read->count; k++)
    if (tx_varies_by_term(s->sum, read->operands[k]) &&
        !((operands.sides[0].indices & operands.sides[1].indices) >> k & 1))
      return false;
  return true;
}

static void join(const splitter *s, tx_stage *sum, tx_expr read) {
  tx_graph *graph = s->graph;
  const tx_stage *inner = read->stage;
  int depth = sum->depth + inner->depth - inner->rank;
  tx_expr *domain = TX_NEW_ARRAY(graph->context, tx_expr, depth), point[TX_MAX_DOMAIN];
  for (int k = 0; k < sum->depth; k++)
    domain[k] = sum->domain[k];
  for (int k = 0, next = sum->depth; k < inner->depth; k++)
    if (k < inner->rank) {
      point[k] = read->operands[k];
    } else {
      point[k] = domain[next] = tx_index(graph, next, tx_extent(inner->domain[k]));
      next++;
    }
  sum->body = tx_apply_factors(graph, tx_substitute(graph, inner->body, inner->domain, point, inner->depth),
                               s->scales);
  sum->domain = domain;
  sum->depth = depth;
}

void tx_join_block_sums(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  TX_EACH (stage, graph->stages) {
    if (!may_have_scales(*stage))
      continue;
    int recomputed = graph->recomputed.count;
    splitter s = {graph, *stage, usage, .room = 2 * MOST_MAPS};
    split(&s, (tx_factor){(*stage)->body, TX_OP_MULTIPLY});
    if (s.parts.count == 1 && s.parts.items->op == TX_OP_MULTIPLY && sums_blocks(&s, s.parts.items->value))
      join(&s, *stage, s.parts.items->value);
    else
      graph->recomputed.count = recomputed;
  }
}
