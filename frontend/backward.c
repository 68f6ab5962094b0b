#include "frontend/backward.h"
#include "frontend/semantics/bindings.h"
#include "frontend/semantics/group.h"
#include "frontend/semantics/operator.h"
#include "ir/autodiff/autodiff.h"
#include <string.h>

static bool is_output(const tx_module *module, const char *name) {
  TX_EACH (statement, module->main->statements)
    if ((*statement)->kind == TX_STATEMENT_OUTPUT && strcmp((*statement)->name, name) == 0)
      return true;
  return false;
}

static bool is_input(tx_context *context, const tx_module *module, const char *name) {
  size_t length = strcspn(name, ".");
  const tx_statement *found =
      tx_map_get_text(&module->main->declarations, tx_copy_text(context, name, length));
  return found && (name[length] ? found->declares == TX_DECLARED_GROUP : tx_declares_tensor(found->declares));
}

void tx_check_gradients(tx_context *context, const tx_module *module, const tx_gradients *gradients) {
  TX_EACH (declaration, module->declarations)
    if (declaration->kind == TX_DECLARED_STATE)
      tx_fail_at(context, declaration->span, "take it as an input, and give its new value as an output",
                 "`%s` is a state, so the program has no backward program", declaration->name);
  TX_EACH (name, gradients->outputs) {
    if (!is_output(module, *name))
      tx_fail(context, TX_ERROR_USAGE, "error: the program has no output `%s`", *name);
    if (is_input(context, module, tx_gradient_name(context, *name)))
      tx_fail(context, TX_ERROR_USAGE, "error: the output `%s` has the name of a group", *name);
  }
  TX_EACH (name, gradients->inputs)
    if (!is_input(context, module, *name))
      tx_fail(context, TX_ERROR_USAGE, "error: the program has no input or weight `%s`", *name);
}

static void require_float(const tx_lowering *l, const char *name, const tx_stage *stage) {
  if (!tx_is_float(stage->type))
    tx_reject(l, stage->span, NULL, "`%s` is %s, and only floats have gradients", name,
              tx_type_name(stage->type));
}

static tx_stage *output_named(const tx_lowering *l, const char *name) {
  TX_EACH (result, l->graph->results)
    if (strcmp(result->name, name) == 0)
      return result->stage;
  TX_BUG(l->context, "the output %s has no result", name);
}

// A member of a group that the program never names becomes a parameter here, so that it gets zeros.
static tx_stage *input_named(tx_lowering *l, const char *name) {
  TX_EACH (parameter, l->graph->parameters)
    if (strcmp(parameter->name, name) == 0)
      return parameter->stage;
  char *rest = tx_copy_text(l->context, name, strlen(name));
  const tx_statement *group = tx_map_get_text(&l->module->main->declarations, strsep(&rest, "."));
  tx_value member = tx_group_value(l, group);
  while (rest && member.part)
    member = tx_member(l, group->span, member.part, strsep(&rest, "."));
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
    total = tx_operate(l, span, "+", (tx_value[]){total, weighted_sum(l, outputs.items[k])}, 2);
  return tx_backward_new(l->graph, tx_store_value(l, span, total, (tx_exprs){0}));
}

static void add_gradient(tx_lowering *l, tx_backward *backward, const char *name, tx_stage *input) {
  require_float(l, name, input);
  tx_value value = tx_stage_value(l, input);
  value.expr = tx_gradient(backward, input, value.expr->operands);
  tx_stage *stage = tx_store_value(l, input->span, value, (tx_exprs){0});
  stage->name = tx_gradient_name(l->context, name);
  TX_PUSH(l->context, l->graph->results, (tx_result){stage->name, stage, -1});
}

void tx_turn_backward(tx_lowering *l) {
  const tx_gradients *gradients = l->bindings->gradients;
  tx_stages inputs = {0};
  TX_EACH (name, gradients->inputs)
    TX_PUSH(l->context, inputs, input_named(l, *name));
  tx_backward *backward = backward_pass(l, gradients->outputs);
  l->graph->results.count = 0;
  for (int k = 0; k < inputs.count; k++)
    add_gradient(l, backward, gradients->inputs.items[k], inputs.items[k]);
}
