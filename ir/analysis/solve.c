// Inverts a read's subscripts. Each is an equation in the reader's indices. Quotients and remainders become
// unknowns of their own, which leaves the equations linear, and those are solved one by one:
//
//   t = 64 * h + e   gives both digits
//   t = 2 * h + r    gives h, for each r
//   t = i // 2       gives i = 2 * t + m
#include "ir/analysis/solve.h"
#include "ir/affine.h"
#include <stdlib.h>

enum { MOST_DIVISIONS = 8, LARGEST_QUOTIENT_LOG2 = 56 };

typedef struct {
  tx_graph *graph;
  int depth;
  tx_exprs unknowns, equations; // each of which is zero
  tx_solution solution;
} solver;

static void replace(solver *solver, const tx_expr *from, const tx_expr *to, int count) {
  tx_graph *graph = solver->graph;
  tx_solution *solution = &solver->solution;
  TX_EACH (equation, solver->equations)
    *equation = tx_substitute(graph, *equation, from, to, count);
  for (int k = 0; k < solver->depth; k++)
    solution->point[k] = tx_substitute(graph, solution->point[k], from, to, count);
  solution->exists = tx_substitute(graph, solution->exists, from, to, count);
  solution->matches = tx_substitute(graph, solution->matches, from, to, count);
}

// ---- Making them linear

static bool is_division(const solver *solver, tx_expr node) {
  if ((node->op != TX_OP_FLOOR_DIVIDE && node->op != TX_OP_MODULO) || node->type != TX_I64 ||
      node->contents & TX_HAS_DATA || node->operands[1]->contents & TX_HAS_INDEX)
    return false;
  tx_interval dividend = node->operands[0]->range, divisor = node->operands[1]->range;
  int64_t limit = (int64_t)1 << LARGEST_QUOTIENT_LOG2;
  return divisor.low >= 0 && divisor.high > 0 && dividend.low > -limit && dividend.high < limit &&
         tx_mentions_any(solver->graph, node, solver->unknowns);
}

// Of the innermost dividend's divisions, the one by the least.
static tx_expr find_division(const solver *solver, tx_exprs nodes) {
  tx_expr found = NULL;
  TX_EACH (node, nodes)
    if (is_division(solver, *node) &&
        (!found || ((*node)->operands[0] == found->operands[0] &&
                    (*node)->operands[1]->range.high < found->operands[1]->range.high)))
      found = *node;
  return found;
}

static tx_expr new_unknown(solver *solver, tx_expr extent) {
  TX_PUSH(solver->graph->context, solver->unknowns, tx_fresh_index(solver->graph, extent));
  return solver->unknowns.items[solver->unknowns.count - 1];
}

// x = c * quotient + remainder. Divisions of x by multiples of c follow from those two.
static bool undo_a_division(solver *solver) {
  tx_graph *graph = solver->graph;
  tx_exprs nodes = tx_nodes(graph, solver->equations.items, solver->equations.count), from = {0}, to = {0};
  tx_expr division = find_division(solver, nodes);
  if (!division)
    return false;
  tx_expr x = division->operands[0], c = division->operands[1];
  int64_t least = TX_MAX(c->range.low, 1), low = tx_floor_divide(TX_I64, TX_MIN(x->range.low, 0), least),
          high = TX_MAX(x->range.high, 0) / least;
  tx_expr quotient = tx_plus(graph, new_unknown(solver, tx_integer(graph, high - low + 1)), low),
          remainder = new_unknown(solver, c),
          whole = tx_add(graph, tx_multiply(graph, quotient, c), remainder);
  TX_EACH (node, nodes) {
    if (!is_division(solver, *node) || (*node)->operands[0] != x)
      continue;
    tx_expr by = (*node)->operands[1];
    if (by != c && !(tx_is_constant(c) && tx_is_constant(by) && by->value.integer % least == 0))
      continue;
    TX_PUSH(graph->context, from, *node);
    TX_PUSH(graph->context, to,
            by != c                       ? tx_binary(graph, (*node)->op, whole, by)
            : (*node)->op == TX_OP_MODULO ? remainder
                                          : quotient);
  }
  replace(solver, from.items, to.items, from.count);
  TX_PUSH(graph->context, solver->equations, tx_subtract(graph, x, whole));
  return true;
}

// ---- Solving one

static int count_unknowns(const solver *solver, tx_expr equation) {
  int count = 0;
  TX_EACH (unknown, solver->unknowns)
    count += tx_mentions(solver->graph, equation, *unknown);
  return count;
}

static tx_expr take_simplest(solver *solver) {
  tx_exprs *equations = &solver->equations;
  int best = 0;
  for (int k = 1; k < equations->count; k++)
    best = count_unknowns(solver, equations->items[k]) < count_unknowns(solver, equations->items[best])
               ? k
               : best;
  tx_expr taken = equations->items[best];
  for (equations->count--; best < equations->count; best++)
    equations->items[best] = equations->items[best + 1];
  return taken;
}

static bool stands_alone(const solver *solver, const tx_affine *sum, tx_expr atom) {
  bool is_unknown = tx_is_among(solver->unknowns, atom);
  for (int k = 0; is_unknown && k < sum->count; k++)
    if (sum->terms[k].atom != atom && tx_mentions(solver->graph, sum->terms[k].atom, atom))
      return false;
  return is_unknown;
}

// Whether the chosen terms, whose factors fall, never carry into each other.
static bool are_digits(const tx_affine *sum, const bool *chosen) {
  double span = 0;
  for (int k = sum->count - 1; k >= 0; k--) {
    double factor = fabs((double)sum->terms[k].factor);
    if (chosen[k] && factor <= span)
      return false;
    span += chosen[k] ? factor * (double)sum->terms[k].atom->range.high : 0;
  }
  return true;
}

// The longest indices go first, since those that are left have to be tried one by one.
static void choose_digits(const solver *solver, const tx_affine *sum, bool *chosen) {
  bool tried[TX_MAX_TERMS + 1] = {0};
  for (int round = 0; round < sum->count; round++) {
    int longest = -1;
    for (int k = 0; k < sum->count; k++)
      if (!tried[k] && (longest < 0 || sum->terms[k].atom->range.high > sum->terms[longest].atom->range.high))
        longest = k;
    tried[longest] = true;
    chosen[longest] = stands_alone(solver, sum, sum->terms[longest].atom);
    chosen[longest] = chosen[longest] && are_digits(sum, chosen);
  }
}

static void assign(solver *solver, tx_expr unknown, tx_expr value) {
  int kept = 0;
  TX_EACH (other, solver->unknowns)
    if (*other != unknown)
      solver->unknowns.items[kept++] = *other;
  solver->unknowns.count = kept;
  replace(solver, &unknown, &value, 1);
  solver->solution.exists =
      tx_and(solver->graph, solver->solution.exists, tx_within(solver->graph, value, tx_extent(unknown)));
}

// An index with a negative factor counts from its end.
static void solve(solver *solver, tx_expr equation) {
  tx_graph *graph = solver->graph;
  tx_affine sum = tx_affine_of(equation);
  bool chosen[TX_MAX_TERMS + 1] = {0};
  choose_digits(solver, &sum, chosen);
  tx_expr corners[TX_MAX_TERMS + 1], rest = tx_unary(graph, TX_OP_NEGATE, equation);
  for (int k = 0; k < sum.count; k++) {
    if (!chosen[k])
      continue;
    corners[k] =
        sum.terms[k].factor < 0 ? tx_plus(graph, tx_extent(sum.terms[k].atom), -1) : tx_integer(graph, 0);
    rest = tx_substitute(graph, rest, &sum.terms[k].atom, &corners[k], 1);
  }
  for (int k = 0; k < sum.count; k++) {
    if (!chosen[k])
      continue;
    int64_t factor = sum.terms[k].factor;
    tx_expr digit = tx_quotient(graph, rest, llabs(factor));
    assign(solver, sum.terms[k].atom, factor < 0 ? tx_subtract(graph, corners[k], digit) : digit);
    rest = tx_remainder(graph, rest, llabs(factor));
  }
  solver->solution.matches =
      tx_and(graph, solver->solution.matches, tx_binary(graph, TX_OP_EQUAL, rest, tx_integer(graph, 0)));
}

tx_solution tx_solve_read(tx_graph *graph, const tx_stage *reader, tx_expr read, const tx_expr *subscripts) {
  solver solver = {graph, reader->depth,
                   .solution = {.exists = tx_boolean(graph, true), .matches = tx_boolean(graph, true)}};
  for (int k = 0; k < reader->depth; k++) {
    solver.solution.point[k] = reader->domain[k];
    if (read->indices >> k & 1)
      TX_PUSH(graph->context, solver.unknowns, reader->domain[k]);
  }
  for (int k = 0; k < read->count; k++)
    TX_PUSH(graph->context, solver.equations, tx_subtract(graph, read->operands[k], subscripts[k]));
  for (int k = 0; k < MOST_DIVISIONS && undo_a_division(&solver); k++)
    continue;
  while (solver.equations.count > 0)
    solve(&solver, take_simplest(&solver));
  // An index with one value is a number to the equations.
  for (int k = solver.unknowns.count - 1; k >= 0; k--)
    if (solver.unknowns.items[k]->range.high <= 0)
      assign(&solver, solver.unknowns.items[k], tx_integer(graph, 0));
  solver.solution.free = solver.unknowns;
  return solver.solution;
}

bool tx_invert_read(tx_graph *graph, const tx_stage *reader, tx_expr read, const tx_expr *wanted,
                    tx_expr *point) {
  tx_expr element[TX_MAX_RANK], points = tx_integer(graph, 1);
  for (int k = 0; k < reader->depth; k++)
    point[k] = reader->domain[k]->range.high == 0 ? tx_integer(graph, 0) : reader->domain[k];
  read = tx_substitute(graph, read, reader->domain, point, reader->depth);
  for (int k = 0; k < read->count; k++) // `wanted` may have the reader's own indices
    element[k] = tx_fresh_index(graph, read->stage->shape[k]);
  tx_solution solution = tx_solve_read(graph, reader, read, element);
  for (int k = 0; k < reader->depth; k++) {
    if (!tx_is_constant(point[k]))
      point[k] = read->indices >> k & 1
                     ? tx_substitute(graph, solution.point[k], element, wanted, read->count)
                     : NULL;
    points = point[k] ? tx_multiply(graph, points, tx_extent(reader->domain[k])) : points;
  }
  return solution.free.count == 0 && tx_equals(tx_and(graph, solution.exists, solution.matches), 1) &&
         points == tx_product(graph, read->stage->shape, read->count);
}
