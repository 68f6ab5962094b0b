// A kernel's text has its expressions node by node, with a position in the place of each tensor and number.
#include "passes/batch/likeness.h"
#include "passes/cost.h"
#include "passes/edit.h"
#include "passes/plan/kernel.h"
#include <inttypes.h>

// With more tensors and numbers, a kernel's parameters would hold too few members to be of use.
enum { MOST_FIELDS = 64 };

typedef struct {
  const tx_plan *plan;
  tx_context *context;
  tx_likeness likeness;
  tx_writer text;
  tx_map nodes, tensors; // positions from 1
  bool is_rigid;         // its columns and constants are part of its text
  bool is_refused;
} describer;

// A member's numbers have 32 bits.
static bool is_small_constant(tx_expr extent) {
  return tx_is_constant(extent) && extent->value.integer > 0 && extent->value.integer <= INT32_MAX;
}

static void describe_tensor(describer *describer, tx_stage *stage) {
  const tx_plan *plan = describer->plan;
  const void *key = plan->buffers ? (const void *)plan->buffers[stage->id] : stage;
  if (!tx_map_get(&describer->tensors, key)) {
    TX_PUSH(describer->context, describer->likeness.tensors, stage);
    tx_set_bits(describer->context, &describer->tensors, key, (unsigned)describer->likeness.tensors.count);
    describer->is_refused |= !is_small_constant(tx_stored_elements(plan->graph, stage));
  }
  tx_write(&describer->text, " @%u:%d", tx_bits_at(&describer->tensors, key), stage->type);
}

// Other constants are written where they are used, so it does not matter which of them equal an extent.
static bool has_position(tx_expr node) { return !tx_is_constant(node) || node->type == TX_F32; }

static void describe_operand(describer *describer, tx_expr node) {
  if (has_position(node))
    tx_write(&describer->text, " %%%u", tx_bits_at(&describer->nodes, node));
  else
    tx_write(&describer->text, " %d=%" PRId64, node->type, node->value.integer);
}

static void describe_node(describer *describer, tx_expr node) {
  tx_set_bits(describer->context, &describer->nodes, node, (unsigned)describer->nodes.count + 1);
  tx_write(&describer->text, ";%d %d", node->op, node->type);
  describer->is_refused |= node->op == TX_OP_SIZE && !tx_is_coordinate(describer->plan->graph, node);
  if (node->op == TX_OP_LOAD)
    describe_tensor(describer, node->stage);
  else if (node->op == TX_OP_SLICE || (tx_is_constant(node) && !describer->is_rigid))
    TX_PUSH(describer->context, describer->likeness.numbers, node);
  else if (node->op != TX_OP_VARIABLE)
    tx_write(&describer->text, " %" PRId64, node->number);
  for (int k = 0; node->op != TX_OP_INDEX && k < node->count; k++)
    describe_operand(describer, node->operands[k]);
}

static void describe_nodes(describer *describer, tx_exprs nodes) {
  TX_EACH (node, nodes)
    if (has_position(*node) && !tx_map_get(&describer->nodes, *node))
      describe_node(describer, *node);
}

static void describe_roots(describer *describer, const tx_kernel *kernel) {
  TX_EACH (reduction, kernel->reductions) {
    const tx_stage *stage = reduction->stage;
    tx_write(&describer->text, ";reduce %d %d %d %d %d", stage->kind, stage->combine, stage->type,
             stage->online, reduction->statistic);
    describe_operand(describer, reduction->term);
    describe_operand(describer, reduction->result);
  }
  TX_EACH (store, kernel->stores) {
    tx_write(&describer->text, ";store %d", store->per_row);
    describe_tensor(describer, store->stage);
    describe_operand(describer, store->offset);
    describe_operand(describer, store->value);
    describer->is_refused |= store->stage->kind == TX_STAGE_UPDATE;
  }
}

// The code tests the first member's conditions for all, so no member may have other tensors in their place.
static void describe_conditions(describer *describer, const tx_kernel *kernel) {
  tx_graph *graph = describer->plan->graph;
  TX_EACH (condition, kernel->conditions) {
    tx_expr tested = *condition;
    tx_rewrite(graph, &tested, 1, tx_read_as_load, graph);
    describe_nodes(describer, tx_nodes(graph, &tested, 1));
    tx_write(&describer->text, ";if %d", tested->id);
  }
}

// An online sum's center has the extent in it, and padded rows or an index that is taken apart may want
// tiles.
static bool is_rigid(const tx_kernel *kernel, tx_exprs nodes) {
  TX_EACH (reduction, kernel->reductions)
    if (reduction->statistic >= 0)
      return true;
  TX_EACH (store, kernel->stores)
    if (store->stage->pitch)
      return true;
  TX_EACH (node, nodes)
    if (((*node)->op == TX_OP_FLOOR_DIVIDE || (*node)->op == TX_OP_MODULO) &&
        (*node)->operands[0]->type == TX_I64 && (*node)->contents == TX_HAS_INDEX)
      return true;
  return false;
}

tx_likeness tx_find_likeness(const tx_plan *plan, const tx_kernel *kernel) {
  tx_expr rows = tx_extent(kernel->row), columns = tx_extent(kernel->column);
  if (!kernel->template || !kernel->template->takes_batches || kernel->split_rows ||
      kernel->is_multi_output || kernel->composite || tx_is_one_time(kernel) || !is_small_constant(rows) ||
      !is_small_constant(columns))
    return (tx_likeness){0};
  tx_context *context = plan->graph->context;
  tx_exprs nodes = tx_kernel_nodes(plan->graph, kernel);
  describer describer = {plan, context, .text = {.context = context}, .is_rigid = is_rigid(kernel, nodes)};
  tx_write(&describer.text, "%s", kernel->template->name);
  if (describer.is_rigid)
    describe_operand(&describer, columns);
  describe_conditions(&describer, kernel);
  describe_nodes(&describer, nodes);
  describe_roots(&describer, kernel);
  tx_likeness likeness = describer.likeness;
  if (!describer.is_refused && likeness.tensors.count + likeness.numbers.count <= MOST_FIELDS)
    likeness.text = tx_written(&describer.text);
  return likeness;
}

tx_families tx_find_families(tx_context *context, const tx_likeness *likenesses, int count) {
  tx_families families = {0};
  tx_map by_text = {0};
  for (int k = 0; k < count; k++) {
    const char *text = likenesses[k].text;
    tx_family *family = text ? tx_map_get_text(&by_text, text) : NULL;
    if (!family) {
      family = TX_NEW(context, tx_family);
      TX_PUSH(context, families, family);
    }
    if (text)
      tx_map_put_text(context, &by_text, text, family);
    TX_PUSH(context, *family, k);
  }
  return families;
}

tx_kernel *tx_join_kernels(const tx_graph *graph, tx_members members) {
  tx_context *context = graph->context;
  const tx_kernel *first = members.items[0].kernel;
  tx_kernel *batch = TX_NEW(context, tx_kernel);
  *batch = (tx_kernel){.name = first->name,
                       .template = first->template,
                       .reason = tx_format(context, "%s; %d like kernels are one launch",
                                           first->template->reason, members.count),
                       .span = first->span,
                       .conditions = first->conditions,
                       .microseconds = tx_launch_time(graph),
                       .row = first->row,
                       .column = first->column,
                       .members = members};
  TX_UNSHARE(context, batch->conditions);
  TX_EACH (member, members) {
    TX_EACH (stage, member->kernel->stages)
      TX_PUSH(context, batch->stages, *stage);
    TX_EACH (reduction, member->kernel->reductions)
      TX_PUSH(context, batch->reductions, *reduction);
    TX_EACH (store, member->kernel->stores)
      TX_PUSH(context, batch->stores, *store);
    batch->flops += member->kernel->flops;
    batch->microseconds += member->kernel->microseconds - tx_launch_time(graph);
  }
  return batch;
}
