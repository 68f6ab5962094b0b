// Branch and bound. Interval arithmetic over a box of index values says that the condition is false
// throughout, true throughout, or undecided; an undecided box is cut in two along its widest side. A boundary
// such as `d < half` is located in a few dozen boxes at any size. A diagonal one such as `j <= i` would take
// a box for each of its points, so two inequalities that contradict each other are looked for first.
#include "ir/analysis/counterexample.h"
#include "ir/analysis/logic.h"

enum { STEP_BUDGET = 1 << 17, PREPARATION_STEPS = 32, MOST_FACTS = 12 };

// ---- Contradictions

static bool cannot_wrap(tx_expr node) {
  return node->type == TX_I64 && node->range.low > INT64_MIN / 8 && node->range.high < INT64_MAX / 8;
}

// The normal form writes every such inequality with `<`. The newest conjuncts are the nearest to the
// subscript.
static bool contradicts_itself(tx_graph *graph, tx_expr condition) {
  tx_exprs parts = tx_conjuncts(graph, condition);
  tx_expr slack[MOST_FACTS]; // each is at least zero wherever the condition is true
  for (int at = parts.count - 1, count = 0; at >= 0 && count < MOST_FACTS; at--) {
    const tx_expr *sides = parts.items[at]->operands;
    if (parts.items[at]->op != TX_OP_LESS || !cannot_wrap(sides[0]) || !cannot_wrap(sides[1]))
      continue;
    slack[count] = tx_subtract(graph, sides[1], tx_plus(graph, sides[0], 1));
    for (int k = 0; k < count; k++)
      if (tx_equals(tx_below(graph, tx_add(graph, slack[count], slack[k]), tx_integer(graph, 0)), 1))
        return true;
    count++;
  }
  return false;
}

// ---- Boxes

typedef struct slot {
  tx_expr node;
  struct slot *operands[TX_MAX_RANK];
  tx_interval side;  // of an index or a size: its part of the box
  tx_interval range; // over the box
  bool exact;        // it has one value over the box
  tx_scalar value;
} slot;

typedef struct {
  slot *slots, *condition, *probe;
  int count, steps;
  TX_VECTOR(slot *) variables;
  bool decidable; // it depends on nothing that only a run knows
} box_search;

static bool is_variable(tx_expr node) { return node->op == TX_OP_INDEX || node->op == TX_OP_SIZE; }
static bool reads_table(tx_expr node) {
  return node->op == TX_OP_READ && node->stage->kind == TX_STAGE_TABLE;
}

static box_search prepare(tx_graph *graph, tx_expr condition, tx_expr probe) {
  tx_exprs nodes = tx_oldest_first(tx_nodes(graph, (tx_expr[]){condition, probe}, 2));
  box_search s = {
      .slots = TX_NEW_ARRAY(graph->context, slot, nodes.count), .count = nodes.count, .decidable = true};
  tx_map slot_of = {0};
  for (int k = 0; k < nodes.count; k++) {
    tx_expr node = nodes.items[k];
    s.slots[k] = (slot){.node = node, .side = node->range};
    for (int operand = 0; operand < node->count; operand++)
      s.slots[k].operands[operand] = tx_map_get(&slot_of, node->operands[operand]);
    tx_map_put(graph->context, &slot_of, node, &s.slots[k]);
    if (is_variable(node))
      TX_PUSH(graph->context, s.variables, &s.slots[k]);
    s.decidable &= node->op != TX_OP_SIZE && (node->op != TX_OP_READ || reads_table(node));
  }
  s.condition = tx_map_get(&slot_of, condition);
  s.probe = tx_map_get(&slot_of, probe);
  return s;
}

static tx_scalar table_element(const tx_stage *table, const tx_scalar *subscripts) {
  int64_t offset = 0;
  for (int k = 0; k < table->rank; k++) {
    int64_t extent = table->shape[k]->value.integer;
    if (subscripts[k].integer < 0 || subscripts[k].integer >= extent)
      return (tx_scalar){0};
    offset = offset * extent + subscripts[k].integer;
  }
  return table->table[offset];
}

static void evaluate(slot *at) {
  tx_expr node = at->node;
  tx_interval ranges[TX_MAX_RANK];
  tx_scalar values[TX_MAX_RANK] = {{0}};
  at->exact = !is_variable(node) && (node->op != TX_OP_READ || reads_table(node));
  for (int k = 0; k < node->count; k++) {
    ranges[k] = at->operands[k]->range;
    values[k] = at->operands[k]->value;
    at->exact &= at->operands[k]->exact;
  }
  if (at->exact) { // intervals know nothing of floats and tables, but at a point those can be computed
    at->value = reads_table(node) ? table_element(node->stage, values) : tx_evaluate_node(node, values);
    at->range = tx_is_float(node->type) ? node->range : (tx_interval){at->value.integer, at->value.integer};
    return;
  }
  at->range = is_variable(node) ? at->side : tx_interval_of(node, node->count ? ranges : NULL);
  at->exact = at->range.low == at->range.high;
  at->value.integer = at->range.low;
}

// False if the box lies where some index is beyond an extent that is a bounded size.
static bool evaluate_box(box_search *s) {
  for (int k = 0; k < s->count; k++)
    evaluate(&s->slots[k]);
  s->steps += s->count;
  TX_EACH (variable, s->variables)
    if ((*variable)->node->op == TX_OP_INDEX && (*variable)->side.low >= (*variable)->operands[0]->range.high)
      return false;
  return true;
}

static slot *widest_side(const box_search *s) {
  slot *widest = NULL;
  int64_t width = 0;
  TX_EACH (variable, s->variables)
    if ((*variable)->side.high - (*variable)->side.low > width) {
      widest = *variable;
      width = widest->side.high - widest->side.low;
    }
  return widest;
}

// On finding a counterexample, leaves the box as one that has it at its lowest corner.
static tx_search_outcome explore(box_search *s) {
  if (s->steps > STEP_BUDGET)
    return TX_COUNTEREXAMPLE_UNKNOWN;
  if (!evaluate_box(s) || s->condition->range.high == 0)
    return TX_COUNTEREXAMPLE_NONE;
  slot *widest = widest_side(s);
  if (s->condition->range.low == 1 && s->decidable)
    return TX_COUNTEREXAMPLE_FOUND;
  if (!widest)
    return TX_COUNTEREXAMPLE_UNKNOWN;
  tx_interval whole = widest->side;
  int64_t middle = whole.low + (whole.high - whole.low) / 2;
  widest->side = (tx_interval){whole.low, middle};
  tx_search_outcome verdict = explore(s);
  if (verdict == TX_COUNTEREXAMPLE_NONE) {
    widest->side = (tx_interval){middle + 1, whole.high};
    verdict = explore(s);
  }
  if (verdict == TX_COUNTEREXAMPLE_NONE)
    widest->side = whole;
  return verdict;
}

static void describe(tx_context *context, box_search *s, tx_counterexample *counterexample) {
  int64_t *values = TX_NEW_ARRAY(context, int64_t, s->variables.count);
  TX_EACH (variable, s->variables) {
    values[counterexample->indices.count] = (*variable)->side.high = (*variable)->side.low;
    TX_PUSH(context, counterexample->indices, (*variable)->node);
  }
  evaluate_box(s);
  counterexample->values = values;
  counterexample->probed = s->probe->value.integer;
}

tx_counterexample tx_find_counterexample(tx_graph *graph, tx_expr condition, tx_expr probe) {
  if (tx_equals(condition, 0) || contradicts_itself(graph, condition))
    return (tx_counterexample){.verdict = TX_COUNTEREXAMPLE_NONE};
  box_search s = prepare(graph, condition, probe);
  tx_counterexample counterexample = {.verdict = explore(&s)};
  if (counterexample.verdict == TX_COUNTEREXAMPLE_FOUND)
    describe(graph->context, &s, &counterexample);
  counterexample.steps = s.steps + PREPARATION_STEPS * s.count;
  return counterexample;
}
