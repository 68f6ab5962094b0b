// Cuts go forwards from the marks: a stage cuts the index that leaves the least to be fetched. Then wishes go
// backwards, so that what is only read block by block is computed so, and a sum is reduced and scattered in
// one. Loops repeat that until their carried values settle.
#include "passes/partition/cuts.h"
#include "ir/loop/loop.h"
#include <math.h>

enum { MOST_SWEEPS = 4 };

typedef struct {
  const tx_axis_cuts *axis;
  tx_graph *graph;
  tx_stage_cut *cuts;
  const tx_usage *usage;
} chooser;

static int dimension_of(const chooser *c, const tx_stage *stage) { return c->cuts[stage->id].dimension; }

static tx_reach reach_of_read(const chooser *c, const tx_stage *reader, int index, tx_expr read,
                              int dimension) {
  return tx_reach_of(c->axis, reader, index, read->operands[dimension], read->stage->shape[dimension]);
}

static bool can_cut(const chooser *c, const tx_stage *stage, int index) {
  tx_expr extent = tx_extent(stage->domain[index]);
  return tx_is_constant(extent) && extent->value.integer % c->axis->ranks == 0 &&
         !(tx_has_lines(stage) && index == stage->axis) && !(stage->length && index == stage->depth - 1);
}

// ---- Partial sums that are added to others before they are reduced

static bool may_pass_on(const chooser *c, const tx_stage *stage) {
  const tx_usage *usage = &c->usage[stage->id];
  TX_EACH (use, usage->uses)
    if (use->reader != usage->uses.items[0].reader || !use->read != !usage->uses.items[0].read)
      return false;
  return c->cuts[stage->id].is_partial && stage->combine == TX_COMBINE_SUM && !usage->is_result;
}

static bool has_plain_subscripts(tx_expr read) {
  for (int k = 0; k < read->count; k++)
    if (read->operands[k]->contents & TX_HAS_DATA)
      return false;
  return true;
}

static bool is_scale(tx_expr node) { return tx_is_constant(node) && isnormal(node->value.real); }

// Scaling each part rounds otherwise than scaling their sum, which would show in a mean of equal numbers. So
// only gradients are scaled, as where those of several batches are averaged.
static bool is_gradient(tx_expr node) {
  return node->op == TX_OP_READ &&
         (node->stage->is_derived || (node->stage->kind == TX_STAGE_MAP && is_gradient(node->stage->body)));
}

static bool is_linear(const chooser *c, tx_expr node, int room) {
  const tx_expr *of = node->operands;
  if (room == 0)
    return false;
  switch (node->op) {
  case TX_OP_CONSTANT: return tx_equals_real(node, 0);
  case TX_OP_READ: return has_plain_subscripts(node) && may_pass_on(c, node->stage);
  case TX_OP_NEGATE: return is_linear(c, of[0], room - 1);
  case TX_OP_ADD:
  case TX_OP_SUBTRACT: return is_linear(c, of[0], room - 1) && is_linear(c, of[1], room - 1);
  case TX_OP_MULTIPLY:
  case TX_OP_DIVIDE: {
    int scaled = node->op == TX_OP_MULTIPLY && tx_is_constant(of[0]);
    return is_gradient(of[scaled]) && is_scale(of[!scaled]) && is_linear(c, of[scaled], room - 1);
  }
  case TX_OP_SELECT:
    return !(of[0]->contents & TX_HAS_DATA) && is_linear(c, of[1], room - 1) && is_linear(c, of[2], room - 1);
  default: return false;
  }
}

static bool passes_on(const chooser *c, const tx_stage *map) {
  enum { MOST_DEPTH = 16 };
  if (map->kind != TX_STAGE_MAP || !tx_is_float(map->type) || !is_linear(c, map->body, MOST_DEPTH))
    return false;
  tx_stages inputs = tx_stage_inputs(c->graph, map);
  double elements = 0;
  TX_EACH (input, inputs) {
    if (!may_pass_on(c, *input) || !tx_is_float((*input)->type))
      return false;
    elements += (double)tx_stage_elements(*input);
  }
  if (inputs.count == 0 || (double)tx_stage_elements(map) > elements)
    return false;
  TX_EACH (input, inputs)
    c->cuts[(*input)->id].is_passed_on = true;
  return true;
}

// ---- What follows from cutting an index

// The dimension that an update writes only in its own block, or TX_WHOLE.
static int written_locally(const chooser *c, const tx_stage *update, int index) {
  int of_base = dimension_of(c, update->base);
  for (int k = 0; k < update->rank; k++) {
    tx_expr target =
        tx_may_be_dropped(update->target[k]) ? update->target[k]->operands[1] : update->target[k];
    tx_reach reach = tx_reach_of(c->axis, update, index, target, update->shape[k]);
    if (tx_is_local(reach) && !reach.unwrapped && (of_base == TX_WHOLE || of_base == k))
      return k;
  }
  return TX_WHOLE;
}

// All of it would have to be gathered again, however little is written.
static bool updates_a_whole_state(const chooser *c, const tx_stage *stage) {
  while (stage->target)
    stage = stage->base;
  return stage->kind == TX_STAGE_PARAMETER && dimension_of(c, stage) == TX_WHOLE &&
         c->graph->parameters.items[stage->parameter].kind == TX_PARAMETER_STATE;
}

// Gives false if the stage cannot be computed so.
static bool cut_at(const chooser *c, const tx_stage *stage, int index, tx_stage_cut *cut) {
  cut->index = index;
  if (!stage->target) {
    cut->is_partial = index >= stage->rank;
    cut->dimension = cut->is_partial ? TX_WHOLE : index;
    return true;
  }
  cut->dimension = updates_a_whole_state(c, stage) ? TX_WHOLE : written_locally(c, stage, index);
  cut->is_partial = cut->dimension == TX_WHOLE;
  return !cut->is_partial || (stage->combine == TX_COMBINE_SUM && dimension_of(c, stage->base) == TX_WHOLE);
}

// In bytes. INFINITY if no operand's cut leads to that index.
static double traffic_under(const chooser *c, const tx_stage *stage, tx_exprs reads,
                            const tx_stage_cut *cut) {
  double bytes = cut->is_partial ? 2 * tx_stage_size(stage) : 0;
  bool is_led = stage->target && dimension_of(c, stage->base) != TX_WHOLE;
  TX_EACH (read, reads) {
    int dimension = dimension_of(c, (*read)->stage);
    if (dimension == TX_WHOLE)
      continue;
    tx_reach reach = reach_of_read(c, stage, cut->index, *read, dimension);
    double extent = (double)TX_MAX((*read)->stage->shape[dimension]->range.high, 1);
    bytes +=
        tx_stage_size((*read)->stage) * (reach.is_near ? (double)(reach.before + reach.after) / extent : 1);
    is_led |= reach.is_near;
  }
  return is_led ? bytes : INFINITY;
}

static void choose_index(const chooser *c, const tx_stage *stage) {
  tx_stage_cut *chosen = &c->cuts[stage->id], trial = *chosen;
  tx_exprs reads = tx_stage_reads(c->graph, stage);
  double least = INFINITY;
  if (stage->target)
    chosen->dimension = dimension_of(c, stage->base);
  else if (chosen->wish != TX_WHOLE && can_cut(c, stage, chosen->wish))
    cut_at(c, stage, chosen->wish, chosen);
  for (int index = 0; index < stage->depth; index++) {
    double bytes = can_cut(c, stage, index) && cut_at(c, stage, index, &trial)
                       ? traffic_under(c, stage, reads, &trial)
                       : INFINITY;
    if (bytes < least) {
      *chosen = trial;
      least = bytes;
    }
  }
  if (stage->target && chosen->is_partial)
    c->cuts[stage->base->id].is_passed_on = may_pass_on(c, stage->base);
}

// ---- Forwards

static int dimension_of_mark(const chooser *c, const tx_stage *mark) {
  int wish = c->cuts[mark->id].wish, own = mark->base ? dimension_of(c, mark->base) : TX_WHOLE;
  switch (mark->kind) {
  case TX_STAGE_CARRIED: return wish == TX_WHOLE ? own : wish;
  case TX_STAGE_FINAL: return dimension_of(c, mark->twin);
  case TX_STAGE_STACKED: return own + (own >= mark->axis);
  default: return TX_WHOLE;
  }
}

static bool follows_partial(const chooser *c, const tx_stage *stage) {
  tx_stages inputs = stage->kind == TX_STAGE_MAP ? tx_stage_inputs(c->graph, stage) : (tx_stages){0};
  TX_EACH (input, inputs)
    if (c->cuts[(*input)->id].follows_partial && tx_stage_elements(*input) == tx_stage_elements(stage))
      return true;
  return c->cuts[stage->id].is_partial;
}

static void choose_cut(const chooser *c, const tx_stage *stage) {
  tx_stage_cut *cut = &c->cuts[stage->id];
  *cut = (tx_stage_cut){TX_WHOLE, TX_WHOLE, .wish = cut->wish};
  if (stage->kind == TX_STAGE_PARAMETER)
    cut->dimension = tx_cut_dimension(&stage->layout, c->axis->axis);
  else if (tx_is_marked(&stage->layout, c->axis->axis))
    cut->index = cut->dimension = tx_cut_dimension(&stage->layout, c->axis->axis);
  else if (stage->loop)
    cut->dimension = dimension_of_mark(c, stage);
  else if (stage->operand)
    cut->dimension = tx_dimension_through(stage, dimension_of(c, stage->operand));
  else if (passes_on(c, stage))
    cut->is_partial = true;
  else if (stage->body)
    choose_index(c, stage);
  if (cut->is_partial && stage->combine == TX_COMBINE_SUM)
    cut->dimension = cut->wish;
  cut->follows_partial = follows_partial(c, stage);
}

// ---- Backwards

enum { INDIFFERENT = -2 };

// A dimension, TX_WHOLE or INDIFFERENT.
static int wish_of_use(const chooser *c, const tx_stage *stage, const tx_use *use) {
  const tx_stage *reader = use->reader;
  const tx_stage_cut *cut = &c->cuts[reader->id];
  if (!use->read)
    return reader->operand || reader->kind == TX_STAGE_STACKED || cut->is_partial ? TX_WHOLE : cut->dimension;
  int index = cut->index == TX_WHOLE && !reader->target && !cut->is_partial ? cut->wish : cut->index;
  if (index == TX_WHOLE)
    return tx_is_marked(&reader->layout, c->axis->axis) ? TX_WHOLE : INDIFFERENT;
  for (int k = 0; k < stage->rank; k++)
    if (tx_is_local(reach_of_read(c, reader, index, use->read, k)))
      return k;
  return TX_WHOLE;
}

// A reader that is indifferent will follow the cut, which may cost a gather further on. That is worth it only
// after a partial sum, where it is the other half of the all-reduce.
static int wish_of_readers(const chooser *c, const tx_stage *stage) {
  const tx_usage *usage = &c->usage[stage->id];
  int wish = usage->replaces ? dimension_of(c, usage->replaces) : usage->is_result ? TX_WHOLE : INDIFFERENT;
  TX_EACH (use, usage->uses) {
    int own = wish_of_use(c, stage, use);
    if (own == INDIFFERENT && c->cuts[stage->id].follows_partial)
      continue;
    wish = own != INDIFFERENT && (wish == INDIFFERENT || wish == own) ? own : TX_WHOLE;
  }
  return wish == INDIFFERENT ? TX_WHOLE : wish;
}

static int wish_for(const chooser *c, const tx_stage *stage) {
  const tx_stage_cut *cut = &c->cuts[stage->id];
  if (stage->kind == TX_STAGE_CARRIED)
    return dimension_of(c, stage->twin->base);
  if (!stage->body || cut->is_passed_on || (!cut->is_partial && stage->target))
    return TX_WHOLE;
  int wish = wish_of_readers(c, stage);
  return wish == TX_WHOLE || cut->is_partial || can_cut(c, stage, wish) ? wish : TX_WHOLE;
}

// Gives whether any has changed.
static bool make_wishes(const chooser *c) {
  bool has_changed = false;
  for (int id = c->graph->stages.count - 1; id >= 0; id--) {
    int wish = wish_for(c, c->graph->stages.items[id]);
    has_changed |= wish != c->cuts[id].wish;
    c->cuts[id].wish = wish;
  }
  return has_changed;
}

void tx_choose_cuts(tx_axis_cuts *axis) {
  tx_graph *graph = axis->graph;
  axis->cuts = TX_NEW_ARRAY(graph->context, tx_stage_cut, graph->stages.count);
  chooser c = {axis, graph, axis->cuts, tx_find_uses(graph)};
  TX_EACH (stage, graph->stages)
    c.cuts[(*stage)->id].wish = TX_WHOLE;
  for (int sweep = 0; sweep == 0 || (sweep < MOST_SWEEPS && make_wishes(&c)); sweep++)
    TX_EACH (stage, graph->stages)
      choose_cut(&c, *stage);
}
