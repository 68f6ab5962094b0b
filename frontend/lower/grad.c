#include "frontend/lower/grad.h"
#include "frontend/lower/expression.h"
#include "frontend/semantics/bindings.h"
#include "frontend/semantics/members.h"
#include "frontend/semantics/operator.h"
#include "ir/autodiff/autodiff.h"
#include "ir/loop/loop.h"
#include <string.h>

static void check_operand(tx_lowering *l, const tx_syntax *node, tx_value value) {
  tx_require_tensor(l, node, value);
  if (!tx_is_float(value.type))
    tx_reject(l, node->span, NULL, "`grad` needs floats, and `%s` is %s", tx_quote(l, node),
              tx_type_text(value));
  if (tx_free_indices(l, node->span, &value.expr, 1, tx_axes(l, value)).count > 0)
    tx_reject(l, node->span, "call this function on whole tensors",
              "`grad` needs whole values, and `%s` differs from element to element", tx_quote(l, node));
}

// Unless the scalar has one already.
static void begin_backward_pass(tx_lowering *l, const tx_syntax *node, tx_value value) {
  check_operand(l, node, value);
  if (value.rank > 0)
    tx_reject(l, node->span, "reduce it first, as in `sum[...](y[...])`",
              "`grad` needs a scalar, and `%s` is %s", tx_quote(l, node),
              tx_shape_text(l, value.shape, value.rank));
  if (tx_map_get(&l->backward_passes, value.expr))
    return;
  tx_spend(l, node->span, l->graph->stages.count);
  tx_stage *scalar = tx_store_value(l, node->span, value, (tx_exprs){0});
  scalar->taken = NULL; // the pass may serve other branches too
  tx_map_put(l->context, &l->backward_passes, value.expr, tx_backward_new(l->graph, scalar));
}

// A tensor, or a slice or another shape of one.
static tx_expr read_behind(tx_lowering *l, const tx_syntax *node, tx_value value) {
  tx_expr read = value.expr;
  while (read->op == TX_OP_CHECK)
    read = read->operands[0];
  if (!(read->contents & TX_HAS_DATA) ||
      (read->op == TX_OP_READ && tx_map_get(&l->folded_tables, read->stage)))
    tx_reject(l, node->span, "make it an input, which may have a default",
              "`%s` is made of numbers, which leave no trace in what is computed from them",
              tx_quote(l, node));
  if (read->op != TX_OP_READ)
    tx_reject(l, node->span, "give it a name, and compute the scalar from that",
              "`%s` is a new value, so nothing was computed from it", tx_quote(l, node));
  return read;
}

typedef struct {
  const tx_lowering *lowering;
  tx_span span;
} grad_site;

static void refuse(void *argument) {
  const grad_site *site = argument;
  tx_reject(site->lowering, site->span, "each `grad` of a `grad` is about three times the size of the last",
            "the program is too large: its derivatives take more than %d operations", TX_MOST_DERIVED_NODES);
}

static const tx_stacked_member *stacks_of(const tx_lowering *l, const tx_stage *stage) {
  return stage->kind == TX_STAGE_PARAMETER
             ? tx_map_get_text(&l->stacked, l->graph->parameters.items[stage->parameter].name)
             : NULL;
}

// A stack that is loaded as such does not read its members in the graph, so their shares are added here.
static tx_expr gradient_at(tx_lowering *l, tx_backward *backward, tx_expr read) {
  tx_expr total = tx_gradient(backward, read->stage, read->operands), place[TX_MAX_RANK];
  for (const tx_stacked_member *member = stacks_of(l, read->stage); member; member = member->next) {
    for (int k = 0; k <= read->count; k++)
      place[k] = k ? read->operands[k - 1] : tx_integer(l->graph, member->number);
    total = tx_add(l->graph, total, tx_gradient(backward, member->stack, place));
  }
  return total;
}

// One derivative alone could take many times the limit, so it is stopped on the way.
static tx_expr derive(tx_lowering *l, tx_span span, tx_backward *backward, tx_expr read) {
  int first_node = l->graph->node_count;
  const tx_ceiling ceiling = {first_node + TX_MOST_DERIVED_NODES - l->derived_nodes + 1, refuse,
                              &(grad_site){l, span}};
  l->graph->ceiling = &ceiling;
  tx_expr gradient = gradient_at(l, backward, read);
  l->graph->ceiling = NULL;
  l->derived_nodes += l->graph->node_count - first_node;
  return gradient;
}

// Unrolled, a value of the last round may be one that others of that round were computed from.
static void check_loops(const tx_lowering *l, const tx_syntax *call, const tx_backward *backward,
                        const tx_stage *by) {
  tx_stages sources = by->kind == TX_STAGE_MAP ? tx_stage_inputs(l->graph, by) : (tx_stages){0};
  TX_PUSH(l->context, sources, (tx_stage *)by);
  TX_EACH (source, sources)
    if (tx_is_exit(*source) && (*source)->loop->may_unroll)
      tx_reject(l, call->span, NULL, TX_BETTER_UNROLLED);
  if (tx_feeds_through_rounds(backward, by))
    tx_reject(l, call->span, "move `grad` after the loop, or give it a value that the body defines",
              "in a loop, `grad` cannot follow `%s` through the earlier rounds",
              tx_quote(l, call->items.items[1]));
}

static tx_value gradient(tx_lowering *l, const tx_syntax *call, tx_value *operands) {
  const tx_syntax *scalar = call->items.items[0], *by = call->items.items[1];
  tx_backward *backward = tx_map_get(&l->backward_passes, operands[0].expr);
  tx_value value = operands[1];
  check_operand(l, by, value);
  tx_expr read = read_behind(l, by, value);
  if (l->graph->loops.count > 0)
    check_loops(l, call, backward, read->stage);
  if (!tx_feeds(backward, read->stage) && !stacks_of(l, read->stage) &&
      !l->member) // checkpoints hold buffers that no loss uses
    tx_remark_at(l, call->span, "note",
                 tx_format(l->context, "this is zero, since `%s` was not computed from `%s`",
                           tx_quote(l, scalar), tx_quote(l, by)),
                 NULL);
  value.expr =
      tx_substitute(l->graph, value.expr, &read, (tx_expr[]){derive(l, call->span, backward, read)}, 1);
  value.depends = TX_FROM_DATA;
  value.part = NULL;
  // A stage of its own, so that a derivative by it is not one by a part of the backward pass.
  return tx_in_new_stage(l, call->span, value);
}

tx_value tx_lower_grad(tx_lowering *l, const tx_syntax *call) {
  const char *role = "an operand of `grad`";
  if (l->rolling && l->rolling->is_short) // before a derivative is taken in vain
    tx_reject(l, call->span, NULL, TX_BETTER_UNROLLED);
  tx_value operands[2] = {tx_lower_whole(l, call->items.items[0], role)};
  begin_backward_pass(l, call->items.items[0], operands[0]);
  operands[1] = tx_lower_whole(l, call->items.items[1], role);
  // Kernels run in this order. A first layer's gradient would bring the whole pass with it, and leave all
  // that the others need in memory.
  return tx_map_members_backwards(l, call, gradient, operands, 2);
}

static tx_value stop(tx_lowering *l, const tx_syntax *call, tx_value *operands) {
  tx_value value = operands[0];
  if (!tx_is_float(value.type) || tx_is_number(value))
    return value;
  value = tx_in_new_stage(l, call->span, value);
  value.expr->stage->stops = true;
  return value;
}

tx_value tx_lower_stop_grad(tx_lowering *l, const tx_syntax *call) {
  tx_value value = tx_lower_operand_or_group(l, call->items.items[0]);
  return tx_map_members(l, call, stop, &value, 1);
}

// ---- Backward programs

static void require_float(const tx_lowering *l, const char *name, const tx_stage *stage) {
  if (!tx_is_float(stage->type))
    tx_reject(l, stage->span, NULL, "`%s` is %s, and only floats have gradients", name,
              tx_type_name(stage->type));
}

static tx_stage *output_named(const tx_lowering *l, const char *name) {
  TX_EACH (result, l->graph->results)
    if (strcmp(result->name, name) == 0)
      return result->stage;
  tx_fail(l->context, TX_ERROR_USAGE, "error: the program has no output `%s` that is a tensor", name);
}

// A member of a group that the program never names becomes a parameter here, so that it gets zeros.
static tx_stage *input_named(tx_lowering *l, const char *name) {
  TX_EACH (parameter, l->graph->parameters)
    if (strcmp(parameter->name, name) == 0)
      return parameter->stage;
  char *rest = tx_copy_text(l->context, name, strlen(name));
  const tx_statement *group = tx_map_get_text(&l->module->main->declarations, strsep(&rest, "."));
  tx_value member = tx_group_value(l, group, NULL);
  while (rest && member.part)
    member = tx_member(l, group->span, member, strsep(&rest, "."));
  if (rest || !member.expr)
    tx_reject(l, group->span, NULL, "the group has no tensor `%s`", name);
  return tx_stage_of(l, member);
}

static bool has_shape(const tx_lowering *l, const tx_known_tensor *given, const tx_stage *stage) {
  bool same = given->rank == stage->rank;
  for (int k = 0; same && k < stage->rank; k++)
    same = given->shape[k] == tx_initial_value(l, stage->shape[k]);
  return same;
}

static tx_stage *incoming_gradient(tx_lowering *l, const char *name, const tx_stage *output) {
  tx_parameter parameter = {.name = tx_gradient_name(l->context, name), .kind = TX_PARAMETER_INPUT};
  const tx_known_tensor *given = tx_map_get_text(&l->known_tensors, parameter.name);
  if (given && !has_shape(l, given, output))
    tx_reject(l, output->span, NULL, "`%s` is given as %s, but `%s` is %s", parameter.name,
              tx_known_shape_text(l, given), name,
              output->rank ? tx_shape_text(l, output->shape, output->rank) : "a scalar");
  tx_stage *stage = tx_stage_parameter(l->graph, parameter, output->type, output->shape, output->rank);
  stage->span = output->span;
  return stage;
}

// sum[...](y[...] * y.grad[...]), which is never computed: only its derivatives are results.
static tx_value weighted_sum(tx_lowering *l, const char *name) {
  tx_stage *output = output_named(l, name);
  require_float(l, name, output);
  tx_value y = tx_stage_value(l, output), weight = tx_stage_value(l, incoming_gradient(l, name, output));
  tx_expr term = tx_binary(l->graph, TX_OP_MULTIPLY, y.expr, weight.expr);
  const tx_expr *axes = tx_axes(l, y).items;
  tx_stage *sum = y.rank ? tx_stage_reduce(l->graph, term->type, TX_COMBINE_SUM, axes, 0, y.rank, term)
                         : tx_stage_map(l->graph, term->type, axes, 0, term);
  sum->span = output->span;
  return tx_stage_value(l, sum);
}

static tx_backward *backward_pass(tx_lowering *l, tx_tensor_names outputs) {
  tx_value total = weighted_sum(l, outputs.items[0]);
  tx_span span = total.expr->stage->span;
  for (int k = 1; k < outputs.count; k++)
    total = tx_apply_operator(l, span, "+", (tx_value[]){total, weighted_sum(l, outputs.items[k])}, 2);
  return tx_backward_new(l->graph, tx_store_value(l, span, total, (tx_exprs){0}));
}

static void add_gradient(tx_lowering *l, tx_backward *backward, const char *name, tx_stage *input) {
  require_float(l, name, input);
  tx_value value = tx_stage_value(l, input);
  value.expr = gradient_at(l, backward, value.expr);
  tx_stage *stage = tx_store_value(l, input->span, value, (tx_exprs){0});
  stage->name = tx_gradient_name(l->context, name);
  TX_PUSH(l->context, l->graph->results, (tx_result){stage->name, stage, .state = -1});
}

void tx_make_backward(tx_lowering *l) {
  const tx_gradients *gradients = l->bindings->gradients;
  tx_stages inputs = {0};
  TX_EACH (name, gradients->inputs)
    TX_PUSH(l->context, inputs, input_named(l, *name));
  tx_backward *backward = backward_pass(l, gradients->outputs);
  l->graph->results.count = 0;
  for (int k = 0; k < inputs.count; k++)
    add_gradient(l, backward, gradients->inputs.items[k], inputs.items[k]);
}
