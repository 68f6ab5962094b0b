// A multi-output epilogue. Where the stages after a product with few rows do not line up one to one, each row
// of the kernel computes several of their elements: both halves of a rotation, or four of a query for each of
// a key. What is stored is distributed evenly, and the rest is placed wherever that reads it. So updates can
// follow a product too.
#include "ir/affine.h"
#include "passes/plan/placement.h"
#include <stdlib.h>

enum { MOST_PARTNERS = 4, MOST_OUTPUTS_PER_ROW = 32, MOST_PLACEMENTS = 128 };

typedef struct {
  tx_graph *graph;
  tx_kernel *kernel;
  const tx_usage *usage;
  const tx_placement *stages;
  int64_t run; // so many neighbouring elements go to neighbouring rows, and the next to the same again
  tx_placements *found; // by position
  int count;
} epilogue;

static bool is_stored(const epilogue *epilogue, const tx_stage *stage) {
  const tx_usage *usage = &epilogue->usage[stage->id];
  return usage->is_result || tx_is_read_outside(epilogue->kernel, usage);
}

static int count_outer(const tx_stage *stage) {
  return stage->kind == TX_STAGE_REDUCE ? stage->rank : stage->depth;
}

static tx_expr elements_of(tx_graph *graph, const tx_stage *stage) {
  return tx_count_points(graph, stage->domain, count_outer(stage));
}

// ---- Which stages may take part

// An empty one would leave the kernel no rows.
bool tx_may_follow_product(const tx_kernel *kernel, const tx_usage *usage, const tx_stage *update) {
  if (update->kind != TX_STAGE_UPDATE || update->combine != TX_COMBINE_REPLACE || update->length ||
      tx_stage_points(update) == 0 || tx_find_stage(kernel->stages, update->base) >= 0)
    return false;
  TX_EACH (use, usage[update->id].uses)
    if (tx_find_stage(kernel->stages, use->reader) >= 0)
      return false;
  TX_EACH (use, usage[update->base->id].uses)
    if ((use->read || use->reader != update) && tx_find_stage(kernel->stages, use->reader) >= 0)
      return false;
  return true;
}

// The length of the sums; NULL if the stages are not equally long sums and what follows them.
static tx_expr find_length(const epilogue *epilogue) {
  tx_expr length = NULL;
  for (const tx_placement *each = epilogue->stages; each < epilogue->stages + epilogue->kernel->stages.count;
       each++) {
    const tx_stage *stage = each->stage;
    if (stage->kind == TX_STAGE_MAP || tx_may_follow_product(epilogue->kernel, epilogue->usage, stage))
      continue;
    tx_expr own = tx_count_terms(epilogue->graph, stage);
    if (!tx_is_plain_sum(stage) || each->inner_reads.count > 0 || (length && own != length))
      return NULL;
    length = own;
  }
  return length;
}

// ---- How they are distributed

// Where a read goes when `index` is 1, and all its reader's other indices are 0.
static int64_t offset_at(tx_graph *graph, const tx_stage *reader, tx_expr read, tx_expr index) {
  tx_expr point[TX_MAX_DOMAIN], offset = tx_flatten(graph, read->operands, read->stage->shape, read->count);
  for (int k = 0; k < reader->depth; k++)
    point[k] = tx_integer(graph, reader->domain[k] == index);
  offset = tx_substitute(graph, offset, reader->domain, point, reader->depth);
  return offset->contents & TX_HAS_DATA ? 0 : offset->range.high;
}

// The least distance between two elements of a stage that one element of another needs; 0 if none needs two.
static int64_t partners_distance(const epilogue *epilogue) {
  int64_t least = 0;
  for (const tx_placement *each = epilogue->stages; each < epilogue->stages + epilogue->kernel->stages.count;
       each++)
    TX_EACH (first, each->inner_reads)
      for (const tx_expr *second = each->inner_reads.items; second < first; second++) {
        if ((*first)->stage != (*second)->stage)
          continue;
        int64_t distance = llabs(offset_at(epilogue->graph, each->stage, *first, NULL) -
                                 offset_at(epilogue->graph, each->stage, *second, NULL));
        least = distance && (!least || distance < least) ? distance : least;
      }
  return least;
}

void tx_order_as_read(tx_graph *graph, const tx_placement *reader, tx_expr *order) {
  const tx_stage *stage = reader->stage;
  int64_t strides[TX_MAX_DOMAIN];
  for (int k = 0; k < count_outer(stage); k++) {
    int64_t stride = stage->domain[k]->range.high == 0 ? INT64_MAX : 0;
    TX_EACH (read, reader->inner_reads)
      stride = TX_MAX(stride, offset_at(graph, stage, *read, stage->domain[k]) -
                                  offset_at(graph, stage, *read, NULL));
    int at = k;
    for (; at > 0 && strides[at - 1] < stride; at--) {
      strides[at] = strides[at - 1];
      order[at] = order[at - 1];
    }
    strides[at] = stride;
    order[at] = stage->domain[k];
  }
}

static tx_expr fewest_stored(const epilogue *epilogue) {
  tx_expr fewest = NULL;
  TX_EACH (stage, epilogue->kernel->stages) {
    tx_expr elements = elements_of(epilogue->graph, *stage);
    if (is_stored(epilogue, *stage) && (!fewest || elements->range.high < fewest->range.high))
      fewest = elements;
  }
  return fewest;
}

// The longest run that keeps a row's outputs within one row of each product.
static int64_t longest_run(const epilogue *epilogue, tx_expr rows) {
  int64_t run = tx_known_divisor(rows);
  TX_EACH (stage, epilogue->kernel->stages)
    if (tx_is_plain_sum(*stage) && (*stage)->rank > 0)
      run = tx_common_divisor(run, tx_known_divisor((*stage)->shape[(*stage)->rank - 1]));
  return run;
}

// ---- Placing

static void add(epilogue *epilogue, int position, tx_placement placement) {
  tx_graph *graph = epilogue->graph;
  const tx_stage *stage = placement.stage = epilogue->stages[position].stage;
  int outer = count_outer(stage);
  tx_spread(graph, stage->domain + outer, stage->depth - outer, epilogue->kernel->column, placement.point);
  placement.per_row = true;
  placement.offset = stage->target ? NULL : tx_flatten(graph, placement.point, stage->shape, stage->rank);
  TX_EACH (other, epilogue->found[position])
    if (placement.inner && other->offset == placement.offset)
      return;
  TX_PUSH(graph->context, epilogue->found[position], placement);
  epilogue->count++;
}

static bool distribute(epilogue *epilogue, int position) {
  tx_graph *graph = epilogue->graph;
  const tx_stage *stage = epilogue->stages[position].stage;
  tx_expr row = epilogue->kernel->row, elements = elements_of(graph, stage), order[TX_MAX_DOMAIN];
  int64_t share = elements->range.high / tx_extent(row)->range.high, run = epilogue->run;
  if (share > MOST_OUTPUTS_PER_ROW || tx_times(graph, tx_extent(row), share) != elements)
    return false;
  tx_order_as_read(graph, &epilogue->stages[position], order);
  tx_expr first = share == 1 ? row
                             : tx_add(graph, tx_times(graph, tx_quotient(graph, row, run), run * share),
                                      tx_remainder(graph, row, run));
  for (int k = 0; k < share; k++) {
    tx_placement placement = {0};
    tx_spread(graph, order, count_outer(stage), tx_plus(graph, first, k * run), placement.point);
    add(epilogue, position, placement);
  }
  return true;
}

typedef struct {
  tx_graph *graph;
  const tx_placement *reader;
  tx_map certain; // reads that are within their stages, at places that no data decides
} locator;

static tx_expr locate_node(void *state, tx_expr original, tx_expr node) {
  locator *locator = state;
  if (original->op == TX_OP_INDEX)
    return locator->reader->point[original->number];
  if (original->op != TX_OP_READ || !node->stage->body)
    return node;
  unsigned contents = 0;
  for (int k = 0; k < node->count; k++)
    contents |= node->operands[k]->contents;
  if (!(contents & TX_HAS_DATA) &&
      tx_equals(tx_is_inside(locator->graph, node->stage, original->operands, node->operands), 1))
    tx_map_put(locator->graph->context, &locator->certain, node, node);
  return node;
}

// At the reader's own place, the branches that it does not take have fallen away.
static bool place_operands(epilogue *epilogue, const tx_placement *reader) {
  tx_stage placed = *reader->stage;
  locator locator = {.graph = epilogue->graph, .reader = reader};
  tx_stage_rewrite(epilogue->graph, &placed, locate_node, &locator);
  tx_exprs reads = tx_stage_reads(epilogue->graph, &placed);
  TX_EACH (node, reads) {
    int position = tx_find_stage(epilogue->kernel->stages, (*node)->stage);
    if (position < 0)
      continue;
    if (!tx_map_get(&locator.certain, *node))
      return false;
    tx_placement operand = {.inner = true};
    for (int k = 0; k < (*node)->count; k++)
      operand.point[k] = (*node)->operands[k];
    add(epilogue, position, operand);
  }
  return epilogue->count <= MOST_PLACEMENTS;
}

// Fails if any sum would be computed twice.
static bool try_distribution(epilogue *epilogue, tx_expr rows, int64_t run) {
  tx_kernel *kernel = epilogue->kernel;
  if (tx_known_divisor(rows) % run != 0)
    return false;
  kernel->row = tx_index(epilogue->graph, (int)kernel->row->number, rows);
  epilogue->run = run;
  epilogue->count = 0;
  epilogue->found = TX_NEW_ARRAY(epilogue->graph->context, tx_placements, kernel->stages.count);
  for (int k = 0; k < kernel->stages.count; k++)
    if (is_stored(epilogue, kernel->stages.items[k]) && !distribute(epilogue, k))
      return false;
  for (int k = kernel->stages.count - 1; k >= 0; k--) {
    const tx_stage *stage = kernel->stages.items[k];
    if (tx_is_plain_sum(stage) && epilogue->found[k].count > tx_stage_elements(stage) / rows->range.high)
      return false;
    TX_EACH (reader, epilogue->found[k])
      if (epilogue->stages[k].inner_reads.count > 0 && !place_operands(epilogue, reader))
        return false;
  }
  return true;
}

static bool find_distribution(epilogue *epilogue) {
  tx_expr fewest = fewest_stored(epilogue);
  if (try_distribution(epilogue, fewest, longest_run(epilogue, fewest)))
    return true;
  int64_t distance = partners_distance(epilogue);
  for (int partners = 2; distance && partners <= MOST_PARTNERS; partners *= 2)
    if (tx_known_divisor(fewest) % partners == 0 &&
        try_distribution(epilogue, tx_quotient(epilogue->graph, fewest, partners), distance))
      return true;
  return false;
}

tx_placements tx_place_multi_output(tx_graph *graph, tx_kernel *kernel, const tx_usage *usage,
                                    const tx_placement *stages) {
  epilogue epilogue = {.graph = graph, .kernel = kernel, .usage = usage, .stages = stages};
  tx_placements all = {0};
  tx_expr length = find_length(&epilogue);
  if (!length)
    return all;
  kernel->column = tx_index(graph, (int)kernel->column->number, length);
  kernel->is_multi_output = find_distribution(&epilogue);
  for (int k = 0; kernel->is_multi_output && k < kernel->stages.count; k++)
    TX_EACH (placement, epilogue.found[k])
      TX_PUSH(graph->context, all, *placement);
  return all;
}
