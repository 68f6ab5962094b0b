// A map that only lays tensors side by side for a product or the caller, as the gradient of a tensor that was
// sliced does, becomes a chain of updates. Each fills one part, and can do that in the kernel that computes
// it:
//
//   c[i < 2 * n] = where(i < n, a[i], 0) + where(i >= n, b[i - n], 0)  =>  c[i < n] := a[i]; c[i + n] := b[i]
#include "ir/affine.h"
#include "ir/analysis/logic.h"
#include "ir/loop/loop.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/passes.h"
#include <stdlib.h>

enum { MOST_PARTS = 4, DEEPEST = 2 * MOST_PARTS /* of the sums and choices that are looked into */ };

typedef struct {
  int64_t first;
  tx_expr domain[TX_MAX_RANK], target[TX_MAX_RANK], body;
  int ready; // the id of its last input
} part;

typedef struct {
  tx_graph *graph;
  const tx_usage *usage;
  tx_stage *whole;
  int axis, count;
  int64_t starts[MOST_PARTS + 1]; // in order; more than MOST_PARTS are too many
  part parts[MOST_PARTS];
} concatenation;

// ---- Where the parts start

static void add_start(concatenation *found, int64_t start) {
  int at = 0;
  while (at < found->count && found->starts[at] < start)
    at++;
  if (found->count > MOST_PARTS || start < 0 || start >= found->whole->shape[found->axis]->value.integer ||
      (at < found->count && found->starts[at] == start))
    return;
  for (int k = found->count++; k > at; k--)
    found->starts[k] = found->starts[k - 1];
  found->starts[at] = start;
}

// For the axis's index, 1; for its quotient by a number, as after a reshape, that number; and otherwise 0.
static int64_t step_of(const concatenation *found, tx_expr atom) {
  tx_expr index = found->whole->domain[found->axis];
  return tx_is_grouping(atom) && atom->op == TX_OP_FLOOR_DIVIDE && atom->operands[0] == index
             ? atom->operands[1]->value.integer
             : atom == index;
}

// For a comparison of either with a number.
static void add_bound(concatenation *found, tx_expr test) {
  if ((test->op != TX_OP_LESS && test->op != TX_OP_EQUAL) || test->operands[0]->type != TX_I64)
    return;
  tx_affine gap = tx_affine_of(tx_subtract(found->graph, test->operands[0], test->operands[1]));
  int64_t step = gap.count == 1 ? step_of(found, gap.terms[0].atom) : 0;
  if (step < 1 || step > INT32_MAX || (gap.terms[0].factor != 1 && gap.terms[0].factor != -1) ||
      gap.constant < -INT32_MAX || gap.constant > INT32_MAX)
    return;
  int64_t root = -gap.constant * gap.terms[0].factor;
  if (test->op == TX_OP_EQUAL || gap.terms[0].factor > 0)
    add_start(found, root * step);
  if (test->op == TX_OP_EQUAL || gap.terms[0].factor < 0)
    add_start(found, (root + 1) * step);
}

static void find_starts(concatenation *found, tx_expr value, int depth) {
  bool scales =
      (value->op == TX_OP_MULTIPLY || value->op == TX_OP_DIVIDE) && tx_is_constant(value->operands[1]);
  if (depth == DEEPEST ||
      !(scales || value->op == TX_OP_ADD || value->op == TX_OP_CONVERT || value->op == TX_OP_SELECT))
    return;
  tx_exprs tests = value->op == TX_OP_SELECT ? tx_conjuncts(found->graph, value->operands[0]) : (tx_exprs){0};
  TX_EACH (test, tests)
    add_bound(found, *test);
  for (int k = value->op == TX_OP_SELECT; k < value->count; k++)
    find_starts(found, value->operands[k], depth + 1);
}

// ---- The parts

static bool is_only_for(const tx_usage *usage, const tx_stage *reader) {
  TX_EACH (use, usage->uses)
    if (use->reader != reader)
      return false;
  return !usage->is_result;
}

// Returns whether it may spare an input the way through memory.
static bool make_part(const concatenation *found, part *part, int64_t first, int64_t end) {
  tx_graph *graph = found->graph;
  const tx_stage *whole = found->whole;
  for (int k = 0; k < whole->rank; k++) {
    part->domain[k] =
        k == found->axis ? tx_index(graph, k, tx_integer(graph, end - first)) : whole->domain[k];
    part->target[k] = k == found->axis ? tx_plus(graph, part->domain[k], first) : whole->domain[k];
  }
  part->first = first;
  part->body = tx_substitute(graph, whole->body, whole->domain, part->target, whole->rank);
  bool spares = false;
  tx_exprs reads = tx_find_nodes(graph, part->body, TX_OP_READ);
  TX_EACH (read, reads) {
    const tx_stage *input = (*read)->stage;
    part->ready = TX_MAX(part->ready, input->id);
    spares |=
        input->body && !input->base && !input->prepacked && is_only_for(&found->usage[input->id], whole) &&
        tx_product(graph, input->shape, input->rank) == tx_count_points(graph, part->domain, whole->rank);
  }
  return spares;
}

// Each update waits for the one before, so they take the order of their inputs.
static int by_readiness(const void *first, const void *second) {
  const part *a = first, *b = second;
  return a->ready != b->ready ? a->ready - b->ready : a->first < b->first ? -1 : 1;
}

static bool keeps_vectors(const concatenation *found, int64_t position) {
  const tx_stage *whole = found->whole;
  tx_expr run = tx_product(found->graph, whole->shape + found->axis + 1, whole->rank - found->axis - 1);
  return tx_is_multiple(tx_times(found->graph, run, position * tx_type_bytes(whole->type)), TX_VECTOR_BYTES);
}

// Then they fuse with each other and with other work on it, which saves a loop a launch in every round.
static bool share_an_input(const concatenation *found) {
  tx_graph *graph = found->graph;
  tx_exprs reads = tx_find_nodes(graph, found->parts[0].body, TX_OP_READ);
  TX_EACH (read, reads) {
    const tx_stage *input = (*read)->stage;
    int sharers = 0;
    for (const part *each = found->parts; each < found->parts + found->count; each++)
      sharers += tx_mentions(graph, each->body, *read) &&
                 tx_product(graph, input->shape, input->rank) ==
                     tx_count_points(graph, each->domain, found->whole->rank);
    if (sharers == found->count)
      return true;
  }
  return false;
}

static bool find_parts(concatenation *found) {
  const tx_stage *whole = found->whole;
  tx_expr extent = whole->shape[found->axis];
  if (!tx_is_constant(extent))
    return false;
  add_start(found, 0);
  find_starts(found, whole->body, 0);
  if (found->count < 2 || found->count > MOST_PARTS)
    return false;
  found->starts[found->count] = extent->value.integer;
  bool pays = false;
  for (int k = 0; k < found->count; k++) {
    if (!keeps_vectors(found, found->starts[k + 1]))
      return false;
    pays |= make_part(found, &found->parts[k], found->starts[k], found->starts[k + 1]);
  }
  qsort(found->parts, (size_t)found->count, sizeof *found->parts, by_readiness);
  return pays || (whole->runs_in && share_an_input(found));
}

// ---- The pass

// Any other map may be computed in its readers' kernel, and not be stored at all.
static bool must_be_stored(const tx_usage *usage) {
  TX_EACH (use, usage->uses)
    if (use->reader->precision_parts)
      return true;
  return usage->is_result;
}

static const concatenation *recognise(tx_graph *graph, const tx_usage *usage, tx_stage *stage) {
  if (stage->kind != TX_STAGE_MAP || stage->owner || stage->prepacked || stage->pitch ||
      usage[stage->id].replaces || !must_be_stored(&usage[stage->id]) ||
      !tx_is_worth_narrowing(graph, (double)tx_stage_elements(stage) * tx_repetitions(stage->runs_in)))
    return NULL;
  for (int axis = 0; axis < stage->rank; axis++) {
    concatenation found = {graph, usage, stage, .axis = axis};
    if (find_parts(&found))
      return tx_duplicate(graph->context, &found, 1, sizeof found);
  }
  return NULL;
}

// The map keeps its readers as the last update.
static void fill_in_parts(tx_graph *graph, const concatenation *found) {
  tx_stage *whole = found->whole, *base = tx_blank_like(graph, whole);
  for (const part *each = found->parts; each < found->parts + found->count; each++) {
    bool is_last = each == found->parts + found->count - 1;
    tx_stage *update = is_last ? whole : tx_duplicate(graph->context, whole, 1, sizeof *whole);
    tx_become_part(graph, update, base, each->domain, whole->rank, each->target, each->body);
    if (!is_last)
      tx_put_stage(graph, update);
    base = update;
  }
}

void tx_split_concatenations(tx_graph *graph) {
  const tx_usage *usage = tx_find_uses(graph);
  tx_map found = {0};
  TX_EACH (stage, graph->stages)
    tx_map_put(graph->context, &found, *stage, recognise(graph, usage, *stage));
  tx_stages stages = tx_take_stages(graph);
  TX_EACH (stage, stages) {
    if (tx_map_get(&found, *stage))
      fill_in_parts(graph, tx_map_get(&found, *stage));
    tx_put_stage(graph, *stage);
  }
}
