// A stage may be rounded if it has a name, or if all its readers would round it anyway, as a product does its
// operands. But these keep f32, whatever their names:
//
//   a statistic   the result of a reduction or scan that is no product, and what is computed from it element
//                 by element: it may be far beyond the range of f16, and is often subtracted
//   a score       of an attention, whose error the exponential would amplify
//   an extreme    the larger or smaller of computed values, which must go on equalling one of them
//
// So does what a loop carries, whose roundings would add up, unless a product reads it.
#include "ir/analysis/rounding.h"
#include "ir/analysis/exponential.h"
#include "ir/domain.h"
#include "ir/loop/loop.h"

// What is known of a stage, or of a node in the stage at hand.
enum {
  WEIGHS = 1 << 0,   // it reaches a product of the forward pass, by way of no other
  TOTALLED = 1 << 1, // it is a factor of the terms of a normaliser that does
  EXPONENT = 1 << 2, // it reaches the argument of an exponential that does
  SCORE = 1 << 3,
  STATISTIC = 1 << 4,
  EXTREME = 1 << 5,
  FOLLOWS_PRODUCT = 1 << 6,
  FITS = 1 << 7,         // rounding it adds no error
  NEEDED_WHOLE = 1 << 8, // by some reader that is no place for rounding
  IS_BASE = 1 << 9,      // of an update
  IS_PRODUCT = 1 << 10,
  IS_MULTIPLIED = 1 << 11, // a product reads it
  KEEPS_F32 = (STATISTIC | SCORE | EXTREME),
};

typedef struct {
  tx_graph *graph;
  unsigned *of_stage, *of_node; // by id
  int *readers;                 // how many, by stage id
} analysis;

bool tx_is_product(tx_graph *graph, const tx_stage *stage) {
  if (stage->kind != TX_STAGE_REDUCE || stage->combine != TX_COMBINE_SUM || stage->length)
    return false;
  tx_expr term = stage->body;
  while (term->op == TX_OP_NEGATE || term->op == TX_OP_DIVIDE || term->op == TX_OP_CHECK)
    term = term->operands[0];
  return term->op == TX_OP_MULTIPLY && tx_shares_a_factor(graph, stage);
}

bool tx_may_round(const tx_stage *stage) {
  return stage->body && tx_is_narrow_float(stage->type) && !stage->unrounded;
}

bool tx_rounding_shows(const tx_stage *stage) {
  if (!tx_may_round(stage) || stage->kind != TX_STAGE_MAP)
    return tx_may_round(stage);
  tx_expr value = stage->body;
  while (value->op == TX_OP_CHECK)
    value = value->operands[0];
  if (value->op == TX_OP_READ)
    return value->stage->type != stage->type || value->stage->unrounded;
  return value->op != TX_OP_CONVERT || value->target != stage->type;
}

// A stage's nodes, with nothing known of them yet.
static tx_exprs fresh_nodes(const analysis *facts, const tx_stage *stage) {
  tx_exprs nodes = tx_stage_nodes(facts->graph, stage);
  TX_EACH (node, nodes)
    facts->of_node[(*node)->id] = 0;
  return nodes;
}

static bool is_reduction(const tx_stage *stage) {
  return stage->kind == TX_STAGE_REDUCE || tx_has_lines(stage);
}

// Whether an operation gives this operand's value, or that negated.
static bool passes_on(tx_expr node, int operand) {
  return node->op == TX_OP_NEGATE || (node->op == TX_OP_CHECK && operand == 0) ||
         (node->op == TX_OP_SELECT && operand > 0);
}

static bool is_factor_of(tx_expr node, int operand) {
  return node->op == TX_OP_MULTIPLY || (node->op == TX_OP_DIVIDE && operand == 0) || passes_on(node, operand);
}

// ---- Scores, from the last stage to the first

static unsigned role_of_term(const tx_stage *stage, unsigned role) {
  if (role & IS_PRODUCT)
    return stage->is_derived ? 0 : WEIGHS;
  if (!is_reduction(stage))
    return role & (WEIGHS | TOTALLED | EXPONENT | SCORE);
  if (stage->combine == TX_COMBINE_SUM && role & WEIGHS)
    return WEIGHS | TOTALLED;
  return (role & WEIGHS) | (stage->combine == TX_COMBINE_MAX && role & EXPONENT ? SCORE : 0);
}

static unsigned role_of_operand(tx_expr node, int operand, unsigned role) {
  if (node->op == TX_OP_CONVERT)
    return tx_is_narrow_float(node->target) ? role & (WEIGHS | TOTALLED) : role;
  bool is_power = node->op == TX_OP_EXP || node->op == TX_OP_EXP2 || (node->op == TX_OP_POWER && operand);
  if (is_power && role & WEIGHS)
    role |= EXPONENT | (role & TOTALLED ? SCORE : 0);
  return is_factor_of(node, operand) ? role : role & ~(unsigned)TOTALLED;
}

static void find_scores(const analysis *facts, const tx_stage *stage) {
  unsigned role = role_of_term(stage, facts->of_stage[stage->id]);
  tx_exprs nodes = role ? fresh_nodes(facts, stage) : (tx_exprs){0};
  facts->of_node[stage->body->id] = role;
  for (int at = nodes.count - 1; at >= 0; at--) {
    tx_expr node = nodes.items[at];
    role = tx_is_float(node->type) ? facts->of_node[node->id] : 0;
    if (node->op == TX_OP_READ)
      facts->of_stage[node->stage->id] |= role;
    for (int k = 0; k < node->count; k++)
      facts->of_node[node->operands[k]->id] |= role_of_operand(node, k, role);
  }
}

// ---- Statistics and extremes, from the first stage to the last

// Rounding a choice among a stage's elements is as good as rounding those, if nothing else sees them.
static unsigned kind_of_read(const analysis *facts, const tx_stage *source, tx_dtype type) {
  unsigned known = facts->of_stage[source->id];
  bool fits = known & FITS || (tx_may_round(source) && facts->readers[source->id] == 1);
  return fits && source->type == type ? FITS : known & EXTREME;
}

static unsigned kind_of_node(const analysis *facts, tx_expr node, tx_dtype type) {
  if (node->type != TX_F32)
    return 0;
  if (node->op == TX_OP_READ)
    return kind_of_read(facts, node->stage, type);
  if (tx_is_constant(node))
    return isnan(node->value.real) || tx_round_to(type, node->value.real) == node->value.real ? FITS : 0;
  if (node->op == TX_OP_CONVERT)
    return node->target == type ? FITS : 0;
  bool chooses = node->op == TX_OP_MAX || node->op == TX_OP_MIN;
  if (!chooses && node->op != TX_OP_SELECT)
    return passes_on(node, 0) || node->op == TX_OP_ABS ? facts->of_node[node->operands[0]->id] : 0;
  unsigned a = facts->of_node[node->operands[node->count - 2]->id],
           b = facts->of_node[node->operands[node->count - 1]->id];
  return a & b & FITS ? FITS : tx_is_extreme(node) ? EXTREME : (a | b) & EXTREME;
}

static bool reads_element_by_element(const tx_stage *map, tx_expr read) {
  for (int k = 0; k < map->rank; k++)
    if (!tx_equals(map->shape[k], 1) && !(read->indices >> k & 1))
      return false;
  return true;
}

// What a product is added to is as coarse as that, or one pooling would keep all later layers in f32.
static unsigned origin_of_map(const analysis *facts, const tx_stage *map, tx_exprs nodes) {
  unsigned found = 0;
  TX_EACH (node, nodes) {
    unsigned origin = (*node)->op == TX_OP_READ ? facts->of_stage[(*node)->stage->id] : 0;
    origin &= STATISTIC | FOLLOWS_PRODUCT;
    if (origin & ~found && reads_element_by_element(map, *node))
      found |= origin;
  }
  return found & FOLLOWS_PRODUCT ? FOLLOWS_PRODUCT : found;
}

static unsigned kind_of_stage(const analysis *facts, const tx_stage *stage) {
  unsigned of_base = stage->base ? facts->of_stage[stage->base->id] : FITS;
  if (stage->base && !tx_finds_extreme(stage->combine))
    return of_base & (STATISTIC | FOLLOWS_PRODUCT);
  if (facts->of_stage[stage->id] & IS_PRODUCT)
    return FOLLOWS_PRODUCT;
  tx_exprs nodes = fresh_nodes(facts, stage);
  if (tx_is_narrow_float(stage->type))
    TX_EACH (node, nodes)
      facts->of_node[(*node)->id] = kind_of_node(facts, *node, stage->type);
  unsigned kind = facts->of_node[stage->body->id];
  if (stage->kind == TX_STAGE_MAP)
    return kind == FITS ? FITS | (origin_of_map(facts, stage, nodes) & FOLLOWS_PRODUCT)
                        : kind | origin_of_map(facts, stage, nodes);
  return tx_finds_extreme(stage->combine) && kind == FITS && of_base & FITS ? FITS : STATISTIC;
}

static void classify(const analysis *facts, tx_stage *stage) {
  unsigned known = facts->of_stage[stage->id] |=
      stage->body         ? kind_of_stage(facts, stage)
      : tx_is_exit(stage) ? facts->of_stage[stage->base->id] & (STATISTIC | EXTREME | FOLLOWS_PRODUCT)
                          : 0;
  bool is_named = stage->is_named || stage->kind == TX_STAGE_UPDATE || known & IS_BASE;
  stage->unrounded =
      stage->body && tx_is_narrow_float(stage->type) && !(known & FITS) && (!is_named || known & KEEPS_F32);
}

// ---- Operands, from the last stage to the first

static void find_needs(const analysis *facts, const tx_stage *reader) {
  bool multiplies = facts->of_stage[reader->id] & IS_PRODUCT,
       replaces = reader->kind == TX_STAGE_UPDATE && reader->combine == TX_COMBINE_REPLACE,
       moves = (reader->kind == TX_STAGE_MAP || replaces) && tx_may_round(reader);
  tx_exprs nodes = fresh_nodes(facts, reader);
  facts->of_node[reader->body->id] = multiplies || moves ? 0 : NEEDED_WHOLE;
  if (reader->base)
    facts->of_stage[reader->base->id] |= NEEDED_WHOLE;
  for (int at = nodes.count - 1; at >= 0; at--) {
    tx_expr node = nodes.items[at];
    unsigned need = tx_is_float(node->type) ? facts->of_node[node->id] : NEEDED_WHOLE;
    if (node->op == TX_OP_READ)
      facts->of_stage[node->stage->id] |= moves && node->stage->type != reader->type ? NEEDED_WHOLE : need;
    for (int k = 0; k < node->count; k++)
      facts->of_node[node->operands[k]->id] |=
          (multiplies ? is_factor_of(node, k) : passes_on(node, k)) ? need : NEEDED_WHOLE;
  }
}

static void note_stage(const analysis *facts, const tx_stage *stage) {
  facts->of_stage[stage->id] |= stage->kind == TX_STAGE_PARAMETER    ? FITS
                                : tx_is_product(facts->graph, stage) ? IS_PRODUCT
                                                                     : 0;
  if (stage->base)
    facts->of_stage[stage->base->id] |= IS_BASE;
  tx_stages inputs = tx_stage_inputs(facts->graph, stage);
  TX_EACH (input, inputs) {
    facts->readers[(*input)->id]++;
    facts->of_stage[(*input)->id] |= facts->of_stage[stage->id] & IS_PRODUCT ? IS_MULTIPLIED
                                     : stage->loop                           ? NEEDED_WHOLE
                                                                             : 0;
  }
}

// ---- Loops

static bool needs_f32(const analysis *facts, const tx_stage *exit) {
  const tx_stage *next = exit->base;
  unsigned known = facts->of_stage[next->id];
  if (!exit->twin)
    return next->unrounded && (next->loop || known & KEEPS_F32);
  return next->unrounded || exit->twin->base->unrounded ||
         !(known & FITS || next->kind == TX_STAGE_UPDATE || facts->of_stage[exit->twin->id] & IS_MULTIPLIED);
}

// Returns whether that told anything new.
static bool widen_exit(const analysis *facts, tx_stage *exit) {
  if (exit->unrounded || !tx_is_narrow_float(exit->type) || !needs_f32(facts, exit))
    return false;
  if (exit->twin) {
    exit->twin->unrounded = true;
    exit->base->unrounded |= exit->base->body && !(facts->of_stage[exit->base->id] & FITS);
  }
  return exit->unrounded = true;
}

static void widen_loops(const analysis *facts) {
  for (bool changed = true; changed;) {
    changed = false;
    TX_EACH (loop, facts->graph->loops)
      TX_EACH (exit, (*loop)->exits)
        changed |= widen_exit(facts, *exit);
  }
}

void tx_mark_unrounded(tx_graph *graph) {
  int count = graph->stages.count;
  tx_stage **stages = graph->stages.items;
  const analysis facts = {graph, TX_NEW_ARRAY(graph->context, unsigned, count),
                          TX_NEW_ARRAY(graph->context, unsigned, graph->node_count),
                          TX_NEW_ARRAY(graph->context, int, count)};
  for (int id = 0; id < count; id++)
    note_stage(&facts, stages[id]);
  for (int id = count - 1; id >= 0; id--)
    if (stages[id]->body)
      find_scores(&facts, stages[id]);
  for (int id = 0; id < count; id++)
    classify(&facts, stages[id]);
  for (int id = count - 1; id >= 0; id--) {
    stages[id]->unrounded &= (facts.of_stage[id] & (NEEDED_WHOLE | STATISTIC)) != 0;
    if (stages[id]->body)
      find_needs(&facts, stages[id]);
  }
  widen_loops(&facts);
}

// ---- Factors

// Arithmetic on narrow floats has their type, which the product's own shows.
tx_dtype tx_factor_type(tx_graph *graph, const tx_stage *product, tx_expr factor) {
  tx_exprs nodes = tx_is_narrow_float(product->type) ? tx_nodes(graph, &factor, 1) : (tx_exprs){0};
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_READ && (*node)->stage->type == product->type)
      return product->type;
  return factor->type;
}

static double largest_of_type(tx_dtype type) {
  return type == TX_F16 || type == TX_F8E5M2 ? 65504 : type == TX_F8E4M3 ? 448 : INFINITY;
}

typedef struct {
  tx_graph *graph;
  tx_map bounds; // by node
  int room;      // how many more stages may be looked into
} magnitudes;

static double largest_of(magnitudes *known, tx_expr value);

// A stage that keeps f32 is bounded by how it is computed, so a mean is no larger than its terms.
static double largest_of_stage(magnitudes *known, const tx_stage *stage) {
  if (!stage->unrounded)
    return largest_of_type(stage->type);
  bool is_sum = stage->kind == TX_STAGE_REDUCE && stage->combine == TX_COMBINE_SUM,
       chooses =
           is_reduction(stage) && (stage->combine == TX_COMBINE_MAX || stage->combine == TX_COMBINE_MIN);
  if ((stage->kind != TX_STAGE_MAP && !is_sum && !chooses) || known->room-- <= 0)
    return INFINITY;
  return largest_of(known, stage->body) * tx_most_points(stage, is_sum ? tx_reduced_indices(stage) : 0);
}

// A bound on a node's finite magnitudes, given those of its operands.
static double largest_of_node(magnitudes *known, tx_expr node, const double *of) {
  if (!tx_is_float(node->type))
    return fmax(fabs((double)node->range.low), fabs((double)node->range.high));
  switch (node->op) {
  case TX_OP_CONSTANT: return isfinite(node->value.real) ? fabs(node->value.real) : 0;
  case TX_OP_READ: return largest_of_stage(known, node->stage);
  case TX_OP_CONVERT: return fmin(of[0], largest_of_type(node->target));
  case TX_OP_SELECT: return fmax(of[1], of[2]);
  case TX_OP_MIN:
  case TX_OP_MAX: return fmax(of[0], of[1]);
  case TX_OP_CHECK:
  case TX_OP_NEGATE:
  case TX_OP_ABS: return of[0];
  case TX_OP_ADD:
  case TX_OP_SUBTRACT: return of[0] + of[1];
  case TX_OP_MULTIPLY: return of[0] * of[1];
  case TX_OP_DIVIDE: {
    tx_expr least = tx_match_offset_exponential(node->operands[1], TX_OP_EXP).offset;
    return tx_is_constant(node->operands[1]) ? of[0] / of[1]
           : least && least->value.real >= 1 ? of[0]
                                             : INFINITY;
  }
  case TX_OP_SIGN:
  case TX_OP_SIN:
  case TX_OP_COS:
  case TX_OP_TANH:
  case TX_OP_ERF: return 1;
  case TX_OP_SQRT: return sqrt(of[0]);
  default: return INFINITY;
  }
}

static double largest_of(magnitudes *known, tx_expr value) {
  tx_context *context = known->graph->context;
  tx_exprs nodes = tx_nodes(known->graph, &value, 1);
  TX_EACH (at, nodes) {
    if (tx_map_get(&known->bounds, *at))
      continue;
    double operands[TX_MAX_RANK] = {0};
    for (int k = 0; k < (*at)->count; k++)
      operands[k] = *(const double *)tx_map_get(&known->bounds, (*at)->operands[k]);
    double bound = largest_of_node(known, *at, operands);
    tx_map_put(context, &known->bounds, *at, tx_duplicate(context, &bound, 1, sizeof bound));
  }
  return *(const double *)tx_map_get(&known->bounds, value);
}

bool tx_is_within_f16(tx_graph *graph, tx_expr value) {
  enum { MOST_STAGES = 16 };
  return isfinite(tx_round_to(TX_F16, largest_of(&(magnitudes){.graph = graph, .room = MOST_STAGES}, value)));
}
