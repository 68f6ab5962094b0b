// Makes the pattern of each batch: its largest member, with a variable for each number in which the members
// differ. An extent becomes a multiple of a size, so the templates treat it as they do a bounded size, and
// still see how it is aligned.
//
// This comes after memory is planned, since a result that replaces its operand needs no pointer of its own.
#include "ir/affine.h"
#include "passes/batch/likeness.h"
#include "passes/graph/arguments.h"
#include "passes/passes.h"
#include <stdlib.h>
#include <string.h>

// For the workspace, the counters and the fault.
enum { SPECIAL_ARGUMENTS = 3 };
// Its round, its stride, and what ends it.
enum { ARGUMENTS_OF_A_LOOP = 3 };

typedef struct {
  const tx_plan *plan;
  tx_graph *graph;
  tx_members members; // the largest first
  const tx_likeness **likenesses;
  tx_pattern *pattern;
  tx_expr *values;     // by member, of the number at hand
  tx_map replacements; // by node
  tx_map tensors;      // by buffer, the elements that the pattern gives it, where those differ
  tx_map stand_ins;    // by stage
} generaliser;

static bool all_agree(const generaliser *generaliser) {
  for (int m = 1; m < generaliser->members.count; m++)
    if (generaliser->values[m] != generaliser->values[0])
      return false;
  return true;
}

// The variable for the number that each member was given last. An earlier one serves if it is always equal.
static tx_expr variable_for(const generaliser *generaliser, tx_expr fresh) {
  tx_exprs *variables = &generaliser->pattern->variables;
  for (int k = 0; k < variables->count; k++) {
    bool is_equal = variables->items[k]->type == fresh->type;
    TX_EACH (member, generaliser->members)
      is_equal &= member->numbers.items[k] == member->numbers.items[variables->count];
    if (!is_equal)
      continue;
    TX_EACH (member, generaliser->members)
      member->numbers.count--;
    return variables->items[k];
  }
  TX_PUSH(generaliser->graph->context, *variables, fresh);
  return fresh;
}

static tx_expr generalise_real(const generaliser *generaliser) {
  for (int m = 0; m < generaliser->members.count; m++) {
    int32_t bits;
    memcpy(&bits, &(float){(float)generaliser->values[m]->value.real}, sizeof bits);
    TX_PUSH(generaliser->graph->context, generaliser->members.items[m].numbers, bits);
  }
  return variable_for(generaliser, tx_variable(generaliser->graph, TX_F32));
}

// Of constants or slices, which both have their value as their `number`.
static tx_expr generalise_integer(const generaliser *generaliser) {
  tx_graph *graph = generaliser->graph;
  int64_t divisor = 0;
  for (int m = 0; m < generaliser->members.count; m++)
    divisor = tx_common_divisor(divisor, generaliser->values[m]->number);
  tx_interval range = {INT64_MAX, 0};
  for (int m = 0; m < generaliser->members.count; m++) {
    int64_t size = generaliser->values[m]->number / divisor;
    range = tx_hull(range, (tx_interval){size, size});
    TX_PUSH(graph->context, generaliser->members.items[m].numbers, (int32_t)size);
  }
  tx_expr size = tx_size(graph, graph->sizes.count + generaliser->pattern->variables.count, range);
  return tx_times(graph, variable_for(generaliser, size), divisor);
}

// What stands for the `values`.
static tx_expr generalise(const generaliser *generaliser) {
  if (all_agree(generaliser))
    return generaliser->values[0];
  return generaliser->values[0]->type == TX_F32 ? generalise_real(generaliser)
                                                : generalise_integer(generaliser);
}

static tx_expr generalise_index(generaliser *generaliser, tx_expr index) {
  bool is_row = index == generaliser->members.items[0].kernel->row;
  for (int m = 0; m < generaliser->members.count; m++) {
    const tx_kernel *kernel = generaliser->members.items[m].kernel;
    generaliser->values[m] = tx_extent(is_row ? kernel->row : kernel->column);
  }
  tx_expr general = tx_index(generaliser->graph, (int)index->number, generalise(generaliser));
  tx_map_put(generaliser->graph->context, &generaliser->replacements, index, general);
  return general;
}

static void generalise_number(generaliser *generaliser, int position) {
  for (int m = 0; m < generaliser->members.count; m++)
    generaliser->values[m] = generaliser->likenesses[m]->numbers.items[position];
  tx_map_put(generaliser->graph->context, &generaliser->replacements, generaliser->values[0],
             generalise(generaliser));
}

static void generalise_tensor(generaliser *generaliser, int position) {
  tx_graph *graph = generaliser->graph;
  tx_buffer *const *buffers = generaliser->plan->buffers;
  tx_stage *first = generaliser->likenesses[0]->tensors.items[position];
  bool is_shared = true;
  for (int m = 0; m < generaliser->members.count; m++) {
    const tx_stage *stage = generaliser->likenesses[m]->tensors.items[position];
    is_shared &= buffers[stage->id] == buffers[first->id];
    generaliser->values[m] = tx_stored_elements(graph, stage);
  }
  if (is_shared)
    return;
  TX_PUSH(graph->context, generaliser->pattern->tensors, first);
  for (int m = 0; m < generaliser->members.count; m++)
    TX_PUSH(graph->context, generaliser->members.items[m].tensors,
            generaliser->likenesses[m]->tensors.items[position]);
  if (!all_agree(generaliser))
    tx_map_put(graph->context, &generaliser->tensors, buffers[first->id], generalise(generaliser));
}

// A stage as the pattern sees it: flat, if its length is a variable. It keeps its id, and so its buffer.
static tx_stage *stand_in(generaliser *generaliser, tx_stage *stage) {
  tx_context *context = generaliser->graph->context;
  tx_expr elements = tx_map_get(&generaliser->tensors, generaliser->plan->buffers[stage->id]);
  if (!elements)
    return stage;
  tx_stage *flat = tx_map_get(&generaliser->stand_ins, stage);
  if (!flat) {
    flat = tx_duplicate(context, stage, 1, sizeof *stage);
    flat->rank = 1;
    flat->pitch = 0;
    flat->shape = tx_duplicate(context, &elements, 1, sizeof elements);
    tx_map_put(context, &generaliser->stand_ins, stage, flat);
  }
  return flat;
}

static tx_expr generalise_node(void *state, tx_expr original, tx_expr node) {
  generaliser *generaliser = state;
  if (original->op == TX_OP_LOAD && node->op == TX_OP_LOAD)
    return tx_load(generaliser->graph, stand_in(generaliser, node->stage), node->operands[0],
                   node->operands[1], tx_load_width(node), node->operands[3]);
  tx_expr replacement = tx_map_get(&generaliser->replacements, original);
  return replacement ? replacement : node;
}

static tx_kernel *generalise_kernel(generaliser *generaliser) {
  tx_context *context = generaliser->graph->context;
  tx_kernel *kernel = tx_duplicate(context, generaliser->members.items[0].kernel, 1, sizeof *kernel);
  kernel->pattern = generaliser->pattern;
  kernel->row = generalise_index(generaliser, kernel->row);
  kernel->column = generalise_index(generaliser, kernel->column);
  for (int k = 0; k < generaliser->likenesses[0]->numbers.count; k++)
    generalise_number(generaliser, k);
  for (int k = 0; k < generaliser->likenesses[0]->tensors.count; k++)
    generalise_tensor(generaliser, k);
  tx_kernel_rewrite(generaliser->graph, kernel, generalise_node, generaliser);
  TX_EACH (store, kernel->stores)
    store->stage = stand_in(generaliser, store->stage);
  return kernel;
}

static double points_of(const tx_kernel *kernel) {
  return (double)tx_extent(kernel->row)->range.high * (double)tx_extent(kernel->column)->range.high;
}

// The largest start first, so that the smallest fill the last wave of blocks.
static int largest_first(const void *first, const void *second) {
  const tx_kernel *a = ((const tx_member *)first)->kernel, *b = ((const tx_member *)second)->kernel;
  if (points_of(a) != points_of(b))
    return points_of(a) < points_of(b) ? 1 : -1;
  return a->stages.items[0]->id - b->stages.items[0]->id;
}

static int count_launches(const generaliser *generaliser) {
  const tx_pattern *pattern = generaliser->pattern;
  const tx_likeness *likeness = generaliser->likenesses[0];
  int shared = likeness->tensors.count - pattern->tensors.count + SPECIAL_ARGUMENTS;
  TX_EACH (number, likeness->numbers)
    shared += (*number)->op == TX_OP_SLICE;
  for (const tx_loop *loop = tx_loop_around(generaliser->members.items->kernel); loop; loop = loop->parent)
    shared += ARGUMENTS_OF_A_LOOP;
  int room = (TX_PARAMETER_WORDS - shared) / tx_member_words(pattern);
  return (generaliser->members.count + room - 1) / room;
}

// The members are dealt to as many launches as their table needs. Those have one pattern, and so one text.
static void add_launches(tx_plan *plan, const generaliser *generaliser) {
  tx_context *context = plan->graph->context;
  tx_members all = generaliser->members;
  tx_pattern *pattern = generaliser->pattern;
  int launches = count_launches(generaliser);
  pattern->capacity = (all.count + launches - 1) / launches;
  TX_EACH (member, all)
    pattern->breadth += points_of(member->kernel) / points_of(all.items[0].kernel) / launches;
  for (int launch = 0; launch < launches; launch++) {
    tx_members members = {0};
    for (int m = launch; m < all.count; m += launches)
      TX_PUSH(context, members, all.items[m]);
    tx_kernel *batch = tx_join_kernels(plan->graph, members);
    batch->pattern = pattern;
    TX_PUSH(context, plan->kernels, batch);
  }
}

static void add_family(tx_plan *plan, tx_members members, const tx_likeness *likenesses,
                       const tx_family *family) {
  tx_context *context = plan->graph->context;
  if (family->count <= 1) {
    TX_PUSH(context, plan->kernels, members.items[family->items[0]].kernel);
    return;
  }
  generaliser generaliser = {
      plan, plan->graph, .likenesses = TX_NEW_ARRAY(context, const tx_likeness *, family->count),
      .pattern = TX_NEW(context, tx_pattern), .values = TX_NEW_ARRAY(context, tx_expr, family->count)};
  for (int m = 0; m < family->count; m++) {
    generaliser.likenesses[m] = &likenesses[family->items[m]];
    TX_PUSH(context, generaliser.members, members.items[family->items[m]]);
  }
  generaliser.pattern->kernel = generalise_kernel(&generaliser);
  add_launches(plan, &generaliser);
}

// Members that work in place are no longer like those that do not.
static void divide_batch(tx_plan *plan, const tx_kernel *batch) {
  tx_context *context = plan->graph->context;
  tx_members members = batch->members;
  qsort(members.items, (size_t)members.count, sizeof *members.items, largest_first);
  tx_likeness *likenesses = TX_NEW_ARRAY(context, tx_likeness, members.count);
  for (int m = 0; m < members.count; m++) {
    members.items[m].kernel->conditions = batch->conditions;
    likenesses[m] = tx_find_likeness(plan, members.items[m].kernel);
  }
  tx_families families = tx_find_families(context, likenesses, members.count);
  TX_EACH (family, families)
    add_family(plan, members, likenesses, *family);
}

void tx_make_patterns(tx_plan *plan) {
  tx_context *context = plan->graph->context;
  int count = plan->kernels.count;
  tx_kernel **kernels = tx_duplicate(context, plan->kernels.items, (size_t)count, sizeof *kernels);
  plan->kernels.count = 0;
  for (int k = 0; k < count; k++)
    if (kernels[k]->members.count > 0)
      divide_batch(plan, kernels[k]);
    else
      TX_PUSH(context, plan->kernels, kernels[k]);
}
