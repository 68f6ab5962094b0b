// A read touches no more elements than its subscripts have values. So a slice counts as a slice, whichever it
// is, and a gather as the rows that it asks for.
#include "passes/plan/traffic.h"
#include "base/work.h"
#include "ir/affine.h"
#include "passes/plan/placement.h"

typedef struct {
  tx_graph *graph;
  const tx_kernel *kernel;
  const int64_t *sizes;
  tx_map values; // by node, a double: at most so many in one run
  double bytes;
} counter;

static double span_of(tx_interval range) { return (double)range.high - (double)range.low + 1; }

static double length_of(const counter *counter, tx_expr extent) {
  int64_t length = counter->sizes ? tx_evaluate_size(extent, counter->sizes) : extent->range.high;
  return (double)TX_MAX(length, 0);
}

static double values_of(const counter *counter, tx_expr node) {
  return *(const double *)tx_map_get(&counter->values, node);
}

// The combinations of the indices that they use.
static double count_points(const counter *counter, const tx_expr *subscripts, int rank) {
  double points = 1;
  tx_exprs nodes = tx_nodes(counter->graph, subscripts, rank);
  TX_EACH (node, nodes)
    points *= (*node)->op == TX_OP_INDEX ? length_of(counter, tx_extent(*node)) : 1;
  return points;
}

// What uses no index only shifts the rest, however wide its own range is.
static double moving_span(tx_expr subscript) {
  tx_affine sum = tx_affine_of(subscript);
  double span = 1;
  for (int k = 0; k < sum.count; k++)
    if (sum.terms[k].atom->contents & TX_HAS_INDEX)
      span += fabs((double)sum.terms[k].factor) * (span_of(sum.terms[k].atom->range) - 1);
  return span;
}

static double count_values(const counter *counter, tx_expr node) {
  if (!(node->contents & TX_HAS_INDEX))
    return 1;
  if (node->op == TX_OP_INDEX)
    return length_of(counter, tx_extent(node));
  double values = 1;
  for (int k = 0; k < (node->op == TX_OP_CHECK ? 1 : node->count); k++)
    values *= values_of(counter, node->operands[k]);
  return TX_MIN(values, node->type == TX_I64 ? moving_span(node) : span_of(node->range));
}

static void note_values(counter *counter, const tx_expr *subscripts, int rank) {
  tx_context *context = counter->graph->context;
  tx_exprs nodes = tx_nodes(counter->graph, subscripts, rank);
  TX_EACH (node, nodes)
    if (!tx_map_get(&counter->values, *node))
      tx_map_put(context, &counter->values, *node,
                 tx_duplicate(context, &(double){count_values(counter, *node)}, 1, sizeof(double)));
}

// Accesses to one tensor touch no more than they do apart, nor than the box around them.
typedef struct {
  double apart, sides[TX_MAX_RANK], together; // in elements
  tx_map seen[TX_MAX_RANK];                   // the subscripts that each side has counted
} footprint;

// A kernel that runs a loop's rounds itself touches other elements in each, if its subscripts have the
// counter.
static double count_rounds(const counter *counter, const tx_expr *subscripts, int rank) {
  const tx_loop *loop = counter->kernel->loop;
  tx_exprs nodes = loop ? tx_nodes(counter->graph, subscripts, rank) : (tx_exprs){0};
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_COUNTER && (*node)->number == loop->number)
      return tx_repetitions(loop) / tx_repetitions(loop->parent);
  return 1;
}

// Returns the bytes that it adds.
static double add_access(counter *counter, footprint *footprint, const tx_stage *stage,
                         const tx_expr *subscripts) {
  note_values(counter, subscripts, stage->rank);
  double elements = 1, box = 1, before = footprint->together;
  for (int k = 0; k < stage->rank; k++) {
    double length = length_of(counter, stage->shape[k]), points = count_points(counter, &subscripts[k], 1);
    double values = fmin(length, fmin(values_of(counter, subscripts[k]), points));
    elements *= values;
    footprint->sides[k] += tx_map_get(&footprint->seen[k], subscripts[k]) ? 0 : values;
    tx_map_put(counter->graph->context, &footprint->seen[k], subscripts[k], footprint);
    box *= fmin(length, footprint->sides[k]);
  }
  footprint->apart += fmin(elements, count_points(counter, subscripts, stage->rank));
  footprint->together = fmin(footprint->apart, box);
  return (footprint->together - before) * tx_type_bytes(stage->type) *
         count_rounds(counter, subscripts, stage->rank);
}

static double count_reads(counter *counter, const tx_kernel *kernel) {
  tx_context *context = counter->graph->context;
  tx_map footprints = {0}, counted = {0}; // by stage, and by read
  double bytes = 0;
  TX_EACH (stage, kernel->stages) {
    tx_exprs reads = tx_stage_reads(counter->graph, *stage);
    TX_EACH (read, reads) {
      const tx_stage *source = (*read)->stage;
      if (tx_find_stage(kernel->stages, source) >= 0 || tx_map_get(&counted, *read))
        continue;
      tx_map_put(context, &counted, *read, *read);
      if (!tx_map_get(&footprints, source))
        tx_map_put(context, &footprints, source, TX_NEW(context, footprint));
      bytes += add_access(counter, tx_map_get(&footprints, source), source, (*read)->operands);
    }
  }
  return bytes;
}

// An update that adds also reads what it writes.
static double count_write(counter *counter, const tx_stage *stage) {
  double bytes = add_access(counter, &(footprint){0}, stage, stage->target ? stage->target : stage->domain);
  return bytes * (tx_merges_writes(stage) ? 2 : 1);
}

static void count(tx_context *scratch, void *argument) {
  counter *counter = argument;
  const tx_kernel *kernel = counter->kernel;
  counter->graph = tx_graph_layer(scratch, counter->graph);
  counter->bytes = count_reads(counter, kernel);
  TX_EACH (store, kernel->stores) // a multi-output epilogue has several in a row of one stage
    if (store == kernel->stores.items || store->stage != store[-1].stage)
      counter->bytes += count_write(counter, store->stage);
}

double tx_count_traffic(tx_context *context, tx_graph *graph, const tx_kernel *kernel, const int64_t *sizes) {
  counter counter = {graph, kernel, .sizes = sizes};
  tx_scoped(context, count, &counter);
  return counter.bytes;
}
