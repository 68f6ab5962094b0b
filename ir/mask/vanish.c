// Follows what a mask puts in place of a score or a weight through the arithmetic after it: -inf less a
// maximum, its exponential, that over a sum. A mask is a `where` with a branch that is 0 or infinite, or a
// factor of an exponential that may be 0.
#include "ir/affine.h"
#include "ir/mask/masker.h"

enum { DEEPEST = 6 };

typedef struct {
  tx_masker *masker;
  tx_graph *graph;
  const tx_stage *stage;
  tx_masking *masking;
} mask_tracer;

static const tx_vanishing UNKNOWN = {0};

// ---- Which conditions are masks

// A test of the value itself is an activation. One of floats that are computed for each element is that or
// dropout, unless a mask of scores makes it.
static bool is_activation(const mask_tracer *tracer, tx_expr test, tx_expr branch, double value) {
  tx_graph *graph = tracer->graph;
  tx_exprs nodes = tx_nodes(graph, &test, 1);
  bool is_given = false, is_computed = false;
  TX_EACH (at, nodes) {
    if ((*at)->op != TX_OP_READ || !tx_is_float((*at)->type))
      continue;
    if (tx_mentions(graph, branch, *at))
      return true;
    const tx_stage *stage = (*at)->stage;
    *(!stage->body || tracer->masker->stages[stage->id].is_tested ? &is_given : &is_computed) = true;
  }
  unsigned tested = test->indices, others = branch->indices & ~tested;
  // A hash of the element's place has lost the indices whose extent is 1.
  bool is_of_each = is_given || is_computed ? !others : tx_most_points(tracer->stage, others) <= 1;
  return value == 0 && (is_computed || !is_given) && tested & (tested - 1) && is_of_each;
}

static bool pads_a_read(tx_graph *graph, tx_expr condition, tx_expr branch) {
  tx_exprs reads =
      condition->contents & TX_HAS_DATA ? (tx_exprs){0} : tx_find_nodes(graph, branch, TX_OP_READ);
  TX_EACH (read, reads) {
    tx_expr inside = tx_stage_has(graph, (*read)->stage, (*read)->operands);
    if (!tx_equals(inside, 1) && !(inside->contents & TX_HAS_DATA))
      return true;
  }
  return false;
}

static bool is_mask(const mask_tracer *tracer, tx_expr condition, tx_expr branch, double value) {
  tx_graph *graph = tracer->graph;
  tx_expr whole = tx_inline_integer_maps(graph, condition);
  tx_exprs nodes = tx_nodes(graph, &whole, 1);
  if (nodes.count > TX_MOST_MASK_NODES || (value == 0 && pads_a_read(graph, condition, branch)))
    return false;
  TX_EACH (node, nodes)
    if (tx_is_predicate((*node)->op) && tx_is_float((*node)->operands[0]->type) &&
        is_activation(tracer, *node, branch, value))
      return false;
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_READ && (*node)->stage->id < tracer->masker->count)
      tracer->masker->stages[(*node)->stage->id].is_tested = true;
  return true;
}

// One name may stand for a mask and an activation together.
static tx_expr masks_in(const mask_tracer *tracer, tx_expr condition, tx_expr branch, double value,
                        int room) {
  tx_graph *graph = tracer->graph;
  tx_exprs parts = tx_conjuncts(graph, tx_without_checks(graph, condition));
  tx_expr masks = tx_boolean(graph, true);
  TX_EACH (part, parts) {
    if (is_mask(tracer, *part, branch, value))
      masks = tx_and(graph, masks, *part);
    else if (room > 0 && tx_reads_map(graph, *part))
      masks =
          tx_and(graph, masks,
                 masks_in(tracer, tx_at_read(graph, *part, (*part)->stage->body), branch, value, room - 1));
  }
  return masks;
}

// Derivatives are full of conditions, from slices for instance, which matter only if the program has a mask.
static tx_vanishing of_mask(const mask_tracer *tracer, tx_expr kept, tx_expr branch, double value) {
  if (tracer->stage->is_derived && !tracer->masker->excludes_keys)
    return UNKNOWN;
  return (tx_vanishing){masks_in(tracer, kept, branch, value, DEEPEST), value, value != 0};
}

// ---- Through an expression

static bool is_known(tx_vanishing vanishing) { return vanishing.kept && !tx_equals(vanishing.kept, 1); }

static void note(const mask_tracer *tracer, tx_expr node, tx_vanishing vanishing) {
  tx_context *context = tracer->graph->context;
  if (is_known(vanishing))
    tx_map_put(context, &tracer->masking->nodes, node,
               tx_duplicate(context, &vanishing, 1, sizeof vanishing));
}

// A constant has its value everywhere.
static tx_vanishing of_operand(const mask_tracer *tracer, tx_expr node) {
  return tx_is_constant(node) && tx_is_float(node->type)
             ? (tx_vanishing){tx_boolean(tracer->graph, false), node->value.real, false}
             : tx_vanishing_of(tracer->masking, node);
}

static tx_vanishing where_either(tx_graph *graph, tx_vanishing a, tx_vanishing b) {
  if (!is_known(a) || !is_known(b) || a.value != b.value)
    return !is_known(a) || (is_known(b) && b.is_score && !a.is_score) ? b : a;
  return (tx_vanishing){tx_all_conjuncts(graph, a.kept, b.kept), a.value, a.is_score || b.is_score};
}

static tx_vanishing where_both(tx_graph *graph, tx_vanishing a, tx_vanishing b, double value) {
  if (!a.kept || !b.kept)
    return UNKNOWN;
  tx_expr kept = tx_equals(a.kept, 0)   ? b.kept
                 : tx_equals(b.kept, 0) ? a.kept
                                        : tx_common_conjuncts(graph, a.kept, b.kept);
  return (tx_vanishing){kept, value, a.is_score || b.is_score};
}

// where(x <= 0, 0, x), which leaves a NaN as it is.
static tx_vanishing of_clamp(const mask_tracer *tracer, tx_expr node) {
  tx_expr test = node->operands[0], x = node->operands[2];
  tx_vanishing inner = tx_vanishing_of(tracer->masking, x);
  bool clamps = inner.kept && inner.value == -INFINITY && tx_equals_real(node->operands[1], 0) &&
                (test->op == TX_OP_LESS || test->op == TX_OP_LESS_EQUAL) && test->operands[0] == x &&
                tx_equals_real(test->operands[1], 0);
  return clamps ? (tx_vanishing){inner.kept, 0, true} : UNKNOWN;
}

static tx_vanishing unless(tx_graph *graph, tx_expr exception, tx_vanishing vanishing) {
  if (vanishing.kept)
    vanishing.kept = tx_binary(graph, TX_OP_OR, vanishing.kept, exception);
  return vanishing;
}

static tx_vanishing of_choice(const mask_tracer *tracer, tx_expr node) {
  tx_graph *graph = tracer->graph;
  const tx_expr *operands = node->operands;
  tx_vanishing a = of_operand(tracer, operands[1]), b = of_operand(tracer, operands[2]),
               found = a.value == b.value ? where_both(graph, a, b, a.value) : of_clamp(tracer, node);
  // Scores with a sink before or after them, or with a switch that chooses their mask.
  if (!is_known(found) && (!(operands[0]->contents & TX_HAS_DATA) || !(operands[0]->contents & TX_HAS_INDEX)))
    found =
        where_either(graph, unless(graph, tx_unary(graph, TX_OP_NOT, operands[0]), a.is_score ? a : UNKNOWN),
                     unless(graph, operands[0], b.is_score ? b : UNKNOWN));
  for (int side = 1; side <= 2; side++) {
    tx_expr nothing = operands[3 - side];
    if (tx_is_constant(nothing) && (nothing->value.real == 0 || isinf(nothing->value.real)))
      found = where_either(graph, found,
                           of_mask(tracer, side == 1 ? operands[0] : tx_unary(graph, TX_OP_NOT, operands[0]),
                                   operands[side], nothing->value.real));
  }
  return found;
}

// Whether a subscript takes some of its values several times, as that of a convolution's window does.
static bool slides(tx_expr subscript) {
  tx_affine sum = tx_affine_of(subscript);
  double points = 1;
  for (int k = 0; k < sum.count; k++)
    points *= (double)sum.terms[k].atom->range.high - (double)sum.terms[k].atom->range.low + 1;
  return sum.count > 1 && points > (double)subscript->range.high - (double)subscript->range.low + 1;
}

static tx_vanishing of_read(const mask_tracer *tracer, tx_expr read) {
  tx_graph *graph = tracer->graph;
  tx_vanishing found = tracer->masker->stages[read->stage->id].vanishing;
  if (!found.kept)
    return UNKNOWN;
  for (int k = 0; k < read->count; k++)
    if (slides(read->operands[k]) && !(read->operands[k]->contents & TX_HAS_DATA))
      return UNKNOWN;
  found.kept = tx_at_read(graph, read, found.kept);
  if (found.value != 0)
    found =
        unless(graph, tx_unary(graph, TX_OP_NOT, tx_stage_has(graph, read->stage, read->operands)), found);
  found.kept = tx_without_checks(graph, found.kept);
  return tx_nodes(graph, &found.kept, 1).count <= TX_MOST_MASK_NODES ? found : UNKNOWN;
}

static tx_expr behind_maps(tx_graph *graph, tx_expr node) {
  for (int room = DEEPEST; room > 0 && tx_is_float(node->type); room--) {
    if (node->op == TX_OP_CONVERT)
      node = node->operands[0];
    else if (tx_reads_map(graph, node))
      node = tx_at_read(graph, node, node->stage->body);
    else
      break;
  }
  return node;
}

// where(c, 1, 0) is an integer.
static tx_vanishing of_integer(const mask_tracer *tracer, tx_expr node) {
  tx_graph *graph = tracer->graph;
  tx_expr choice = tx_inline_integer_maps(graph, node);
  while (choice->op == TX_OP_CONVERT && choice->type != TX_BOOL && !tx_is_float(choice->operands[0]->type))
    choice = choice->operands[0];
  for (int side = 1; choice->op == TX_OP_SELECT && side <= 2; side++)
    if (tx_equals(choice->operands[3 - side], 0))
      return of_mask(tracer,
                     side == 1 ? choice->operands[0] : tx_unary(graph, TX_OP_NOT, choice->operands[0]),
                     choice->operands[side], 0);
  return UNKNOWN;
}

// For a bool or an integer that is used as a float.
static tx_vanishing of_indicator(const mask_tracer *tracer, tx_expr node) {
  tx_graph *graph = tracer->graph;
  tx_expr integer = behind_maps(graph, node);
  if (tx_is_float(integer->type) || (integer->type != TX_BOOL && !(integer->contents & TX_HAS_DATA)))
    return UNKNOWN;
  return of_mask(tracer, integer->type == TX_BOOL ? integer : tx_convert(graph, integer, TX_BOOL), node, 0);
}

// A float that is given for each key, and is the same for several of the weights.
static tx_vanishing of_factor(const mask_tracer *tracer, tx_expr factor, tx_expr weight) {
  tx_graph *graph = tracer->graph;
  unsigned own = factor->indices, all = weight->indices;
  if (factor->op != TX_OP_READ || !own || own & ~all || own == all || tracer->stage->kind != TX_STAGE_MAP)
    return UNKNOWN;
  tracer->masker->stages[factor->stage->id].is_factor = true;
  return (tx_vanishing){
      tx_binary(graph, TX_OP_NOT_EQUAL, tx_without_checks(graph, factor), tx_zero(graph, factor->type)), 0,
      false};
}

// Beside a normalised weight, it would be dropout. A derivative has the factor apart from the exponential.
static void find_masking_factor(const mask_tracer *tracer, tx_expr factor, tx_expr weight) {
  tx_op op = behind_maps(tracer->graph, weight)->op;
  bool is_derived = tracer->stage->is_derived,
       is_known_factor = factor->op == TX_OP_READ && tracer->masker->stages[factor->stage->id].is_factor;
  if (tx_vanishing_of(tracer->masking, factor).kept || (!is_derived && op != TX_OP_EXP && op != TX_OP_EXP2))
    return;
  tx_vanishing found = of_indicator(tracer, factor);
  note(tracer, factor,
       found.kept || (is_derived && !is_known_factor) ? found : of_factor(tracer, factor, weight));
}

bool tx_absorbs(tx_op op, int side, double value) {
  return op == TX_OP_MULTIPLY ? value == 0
         : op == TX_OP_DIVIDE ? (side == 0 ? value == 0 : isinf(value))
                              : (op == TX_OP_ADD || op == TX_OP_SUBTRACT) && isinf(value);
}

static double evaluate(tx_expr node, double a, double b) {
  return tx_op_evaluate(node->op, node->type, (tx_scalar[]){{.real = a}, {.real = b}, {.real = b}}).real;
}

// A zero that a product leaves may have either sign. Other numbers than these would depend on rounding.
static tx_vanishing of_known_operands(const mask_tracer *tracer, tx_expr node) {
  tx_vanishing a = of_operand(tracer, node->operands[0]),
               b = of_operand(tracer, node->operands[node->count - 1]);
  if (!a.kept || !b.kept)
    return UNKNOWN;
  double value = evaluate(node, a.value, b.value);
  bool is_certain = value == evaluate(node, a.value == 0 ? -a.value : a.value, b.value) &&
                    value == evaluate(node, a.value, b.value == 0 ? -b.value : b.value);
  return is_certain && (value == 0 || value == 1 || isinf(value)) ? where_both(tracer->graph, a, b, value)
                                                                  : UNKNOWN;
}

// Under a temperature that is data, -inf stays so only if that is positive.
static tx_vanishing of_scaling(const mask_tracer *tracer, tx_expr node, int side) {
  tx_graph *graph = tracer->graph;
  tx_vanishing scaled = tx_vanishing_of(tracer->masking, node->operands[side]);
  tx_expr by = tx_without_checks(graph, node->operands[1 - side]);
  if (!scaled.kept || !isinf(scaled.value) || tx_is_constant(by) || tx_nodes(graph, &by, 1).count > DEEPEST ||
      !(node->op == TX_OP_MULTIPLY || (node->op == TX_OP_DIVIDE && side == 0)))
    return UNKNOWN;
  return unless(graph, tx_binary(graph, TX_OP_LESS_EQUAL, by, tx_zero(graph, by->type)), scaled);
}

static tx_vanishing of_arithmetic(const mask_tracer *tracer, tx_expr node) {
  tx_vanishing found = UNKNOWN;
  if (node->op == TX_OP_LOG && behind_maps(tracer->graph, node->operands[0])->type == TX_BOOL)
    note(tracer, node->operands[0], of_indicator(tracer, node->operands[0]));
  for (int side = 0; node->op == TX_OP_MULTIPLY && side < 2; side++)
    find_masking_factor(tracer, node->operands[side], node->operands[1 - side]);
  for (int side = 0; node->count == 2 && side < 2; side++) {
    tx_vanishing own = tx_vanishing_of(tracer->masking, node->operands[side]);
    bool absorbs = own.kept && tx_absorbs(node->op, side, own.value);
    if (absorbs)
      own.value = evaluate(node, side == 0 ? own.value : 1, side == 0 ? 1 : own.value);
    found = where_either(tracer->graph, found, absorbs ? own : of_scaling(tracer, node, side));
  }
  return is_known(found) ? found : of_known_operands(tracer, node);
}

static tx_vanishing of_node(const mask_tracer *tracer, tx_expr node) {
  switch (node->op) {
  case TX_OP_READ: return of_read(tracer, node);
  case TX_OP_SELECT: return of_choice(tracer, node);
  case TX_OP_CHECK:
  case TX_OP_CONVERT: {
    if (!tx_is_float(node->operands[0]->type))
      return of_integer(tracer, node->operands[0]);
    bool saturates = node->op == TX_OP_CONVERT && tx_type_bytes(node->target) == 1;
    tx_vanishing inner = tx_vanishing_of(tracer->masking, node->operands[0]);
    return saturates && inner.value != 0 ? UNKNOWN : inner;
  }
  default: return tx_is_table_op(node->op) && node->count <= 2 ? of_arithmetic(tracer, node) : UNKNOWN;
  }
}

// ---- Through a stage

static tx_exprs reduced_indices(const tx_stage *stage) {
  int count = stage->depth - stage->rank;
  return (tx_exprs){(tx_expr *)stage->domain + stage->rank, count, count};
}

// A causal mask leaves each key to some query.
static bool may_exclude_keys(tx_graph *graph, const tx_stage *stage, tx_vanishing term) {
  for (int k = 0; k < stage->rank; k++)
    if (tx_equals(tx_for_some(graph, term.kept, (tx_exprs){(tx_expr *)stage->domain + k, 1, 1}), 1))
      return false;
  return term.is_score || tx_shares_a_factor(graph, stage);
}

// The derivative by an excluded key is a sum over the queries, and vanishes as all its terms do.
static void follow_reduction(const mask_tracer *tracer, tx_vanishing term) {
  const tx_stage *stage = tracer->stage;
  tx_masking *masking = tracer->masking;
  if (!stage->is_derived && !tracer->masker->excludes_keys && tx_masked_keys(tracer->masker, stage))
    tracer->masker->excludes_keys = may_exclude_keys(tracer->graph, stage, term);
  bool mixes_heads = term.is_score && !tx_masked_keys(tracer->masker, stage);
  if ((stage->is_derived || mixes_heads) && stage->combine == TX_COMBINE_SUM && term.value == 0) {
    term.kept = tx_for_some(tracer->graph, term.kept, reduced_indices(stage));
    masking->vanishing = is_known(term) ? term : UNKNOWN;
  }
}

void tx_find_vanishing(tx_masker *masker, const tx_stage *stage) {
  mask_tracer tracer = {masker, masker->graph, stage, &masker->stages[stage->id]};
  tx_exprs nodes = tx_nodes(masker->graph, &stage->body, 1);
  TX_EACH (node, nodes)
    if (tx_is_float((*node)->type))
      note(&tracer, *node, of_node(&tracer, *node));
  tx_vanishing term = tx_vanishing_of(tracer.masking, stage->body);
  if (!term.kept)
    return;
  if (stage->kind == TX_STAGE_MAP)
    tracer.masking->vanishing = term;
  else if (stage->kind == TX_STAGE_REDUCE && !stage->length)
    follow_reduction(&tracer, term);
}
