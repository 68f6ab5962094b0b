#include "passes/edit.h"
#include "ir/affine.h"
#include "ir/analysis/rounding.h"
#include <stdlib.h>

tx_usage *tx_find_uses(tx_graph *graph) {
  tx_usage *usage = TX_NEW_ARRAY(graph->context, tx_usage, graph->stages.count);
  TX_EACH (stage, graph->stages) {
    const tx_stage *whole = (*stage)->base ? (*stage)->base : (*stage)->operand;
    if (whole)
      TX_PUSH(graph->context, usage[whole->id].uses, (tx_use){*stage, NULL});
    tx_exprs reads = tx_stage_reads(graph, *stage);
    TX_EACH (read, reads)
      TX_PUSH(graph->context, usage[(*read)->stage->id].uses, (tx_use){*stage, *read});
  }
  TX_EACH (result, graph->results) {
    usage[result->stage->id].is_result = true;
    if (result->state >= 0)
      usage[result->stage->id].replaces = graph->parameters.items[result->state].stage;
  }
  if (graph->requirement)
    usage[graph->requirement->id].is_result = true;
  return usage;
}

tx_stage *tx_placed_like(tx_stage *stage, const tx_stage *model) {
  stage->span = model->span;
  stage->origin = model->origin;
  stage->chunk = model->chunk;
  return stage;
}

tx_stage *tx_sum_beside(tx_graph *graph, const tx_stage *model, tx_expr term) {
  return tx_placed_like(tx_reduce_like(graph, model, term->type, TX_COMBINE_SUM, term), model);
}

// Subtracting 0, unlike adding it, keeps a -0 that no write reaches.
tx_expr tx_add_to_base(tx_graph *graph, tx_stage *base, const tx_expr *element, tx_expr total) {
  tx_expr zero = tx_zero(graph, total->type);
  if (base->kind == TX_STAGE_MAP && base->body == zero)
    return total;
  return tx_subtract(graph, tx_read(graph, base, element), tx_subtract(graph, zero, total));
}

tx_stage *tx_copy_stage(tx_graph *graph, tx_stage *source, tx_dtype type) {
  const tx_expr *indices = tx_indices_of_shape(graph, source);
  tx_expr value = tx_read(graph, source, indices);
  if (value->type != tx_compute_type(type))
    value = tx_convert(graph, value, type);
  tx_stage *copy = tx_placed_like(tx_stage_map(graph, type, indices, source->rank, value), source);
  copy->name = source->name;
  return copy;
}

void tx_become_map(tx_graph *graph, tx_stage *stage, tx_expr body) {
  *stage = (tx_stage){.kind = TX_STAGE_MAP,
                      .id = stage->id,
                      .type = stage->type,
                      .name = stage->name,
                      .span = stage->span,
                      .origin = stage->origin,
                      .chunk = stage->chunk,
                      .unrounded = stage->unrounded,
                      .pitch = stage->pitch,
                      .rank = stage->rank,
                      .shape = stage->shape,
                      .depth = stage->rank,
                      .domain = tx_indices_of_shape(graph, stage),
                      .body = body};
}

typedef struct {
  tx_graph *graph;
  tx_expr read, inside;
} expansion;

// An element that does not exist cannot fail a check.
static tx_expr expand(void *state, tx_expr original, tx_expr rebuilt) {
  const expansion *at = state;
  if (original->op == TX_OP_INDEX)
    return at->read->operands[original->number];
  return original->op == TX_OP_CHECK ? tx_restrict_check(at->graph, rebuilt, at->inside) : rebuilt;
}

tx_stage *tx_blank_like(tx_graph *graph, const tx_stage *map) {
  tx_stage *blank = tx_duplicate(graph->context, map, 1, sizeof *map);
  blank->body = tx_zero(graph, map->body->type);
  blank->is_blank = true;
  blank->stays_in = map->runs_in;
  tx_put_stage(graph, blank);
  return blank;
}

void tx_become_part(tx_graph *graph, tx_stage *map, tx_stage *base, const tx_expr *domain, int depth,
                    const tx_expr *target, tx_expr body) {
  map->kind = TX_STAGE_UPDATE;
  map->combine = TX_COMBINE_REPLACE;
  map->is_part = true;
  map->base = base;
  map->domain = tx_duplicate(graph->context, domain, (size_t)depth, sizeof *domain);
  map->depth = depth;
  map->target = tx_duplicate(graph->context, target, (size_t)map->rank, sizeof *target);
  map->body = body;
}

tx_expr tx_expand_read(tx_graph *graph, tx_expr read) {
  expansion at = {graph, read, tx_stage_has(graph, read->stage, read->operands)};
  tx_expr body = read->stage->body;
  if (tx_rounding_shows(read->stage))
    TX_PUSH(graph->context, graph->recomputed, read->stage);
  if (tx_equals(at.inside, 1))
    return tx_at_read(graph, read, body);
  tx_rewrite(graph, &body, 1, expand, &at);
  return tx_select(graph, at.inside, body, tx_zero(graph, body->type));
}

// The operand whose distinct values stay distinct in the node, as in i64(pos + i32(t)); or NULL.
static tx_expr preserved_operand(tx_expr node) {
  if (tx_is_float(node->type) || node->type == TX_BOOL)
    return NULL;
  const tx_expr *operands = node->operands;
  if (node->op == TX_OP_CONVERT) {
    bool fits = node->range.low == operands[0]->range.low && node->range.high == operands[0]->range.high;
    return fits && !tx_is_float(operands[0]->type) ? operands[0] : NULL;
  }
  if (node->op != TX_OP_ADD && node->op != TX_OP_SUBTRACT)
    return NULL;
  return !(operands[0]->contents & TX_HAS_INDEX)   ? operands[1]
         : !(operands[1]->contents & TX_HAS_INDEX) ? operands[0]
                                                   : NULL;
}

static bool tells_apart(tx_graph *graph, tx_expr subscript, tx_expr index, int room);

// The positions of an argsort are distinct along its axis.
static bool read_tells_apart(tx_graph *graph, tx_expr read, tx_expr index, int room) {
  const tx_stage *stage = read->stage;
  if (room == 0 || !tx_stays_inside(graph, read))
    return false;
  if (stage->kind == TX_STAGE_MAP)
    return tells_apart(graph, tx_at_read(graph, read, stage->body), index, room - 1);
  if (stage->kind != TX_STAGE_SORT || !tx_finds_position(stage->combine))
    return false;
  for (int k = 0; k < read->count; k++)
    if (k != stage->axis && read->operands[k]->indices & index->indices)
      return false;
  return tells_apart(graph, read->operands[stage->axis], index, room - 1);
}

// Whether it differs for each value of the index, while the others stay. It looks behind so many reads.
static bool tells_apart(tx_graph *graph, tx_expr subscript, tx_expr index, int room) {
  while (preserved_operand(subscript))
    subscript = preserved_operand(subscript);
  if (subscript->type != TX_I64)
    return false;
  int64_t stride = tx_stride_along(graph, subscript, index);
  if (stride != TX_UNEVEN_STRIDE)
    return stride != 0;
  tx_affine sum = tx_affine_of(subscript);
  return sum.count == 1 && llabs(sum.terms[0].factor) == 1 && sum.terms[0].atom->op == TX_OP_READ &&
         read_tells_apart(graph, sum.terms[0].atom, index, room);
}

// It is enough that each index moves some subscript whose other indices are told apart already.
bool tx_writes_once(tx_graph *graph, const tx_stage *update) {
  enum { MOST_READS = 4 };
  unsigned told = 0;
  for (int index = 0; index < update->depth; index++)
    told |= update->never_collides || tx_extent(update->domain[index])->range.high <= 1 ? 1U << index : 0;
  for (int round = 0; round < 2; round++)
    for (int k = 0; k < update->rank; k++) {
      tx_expr subscript =
          tx_may_be_dropped(update->target[k]) ? update->target[k]->operands[1] : update->target[k];
      unsigned rest = update->target[k]->indices & ~told;
      if (__builtin_popcount(rest) == 1 &&
          tells_apart(graph, subscript, update->domain[__builtin_ctz(rest)], MOST_READS))
        told |= rest;
    }
  return told == tx_all_indices(update);
}

static bool reduces_down_columns(tx_graph *graph, const tx_stage *stage) {
  if (stage->kind != TX_STAGE_REDUCE || stage->rank == 0 || stage->owner || stage->length ||
      tx_shares_a_factor(graph, stage))
    return false;
  tx_exprs reads = tx_stage_reads(graph, stage);
  TX_EACH (read, reads)
    if (tx_varies_by_term(stage, *read) &&
        (*read)->operands[(*read)->count - 1] != stage->domain[stage->rank - 1])
      return false;
  return true;
}

bool tx_reduce_alike(tx_graph *graph, const tx_stage *a, const tx_stage *b) {
  return a != b && a->rank == b->rank && a->depth == b->depth &&
         tx_are_same(a->domain, b->domain, a->depth) && reduces_down_columns(graph, a) &&
         reduces_down_columns(graph, b);
}
