// Lowers a whole program: runs its top level, then makes results of what its outputs and states have become.
#include "frontend/lower/expression.h"
#include "frontend/lower/grad.h"
#include "frontend/lower/mesh.h"
#include "frontend/lower/statement.h"
#include "frontend/semantics/bindings.h"
#include "frontend/semantics/bounds.h"
#include "frontend/semantics/hint.h"
#include "frontend/semantics/members.h"
#include "frontend/semantics/promote.h"
#include "frontend/semantics/scope.h"
#include "ir/analysis/rounding.h"
#include "ir/loop/loop.h"
#include "ir/mask/mask.h"
#include <inttypes.h>
#include <string.h>

// Members of groups were added as the program named them, perhaps before a later declaration.
static void order_parameters(tx_graph *graph) {
  int count = graph->parameters.count, next = 0;
  const tx_parameter *old = tx_duplicate(graph->context, graph->parameters.items, (size_t)count, sizeof *old);
  for (int members = 0; members < 2; members++)
    for (int k = 0; k < count; k++)
      if ((old[k].group != NULL) == members) {
        old[k].stage->parameter = next;
        graph->parameters.items[next++] = old[k];
      }
}

static tx_value last_value(tx_lowering *l, const char *name, tx_span span) {
  const tx_syntax node = {.kind = TX_SYNTAX_NAME, .name = name, .span = span};
  return tx_lower_operand_or_group(l, &node);
}

static void add_result(tx_lowering *l, const char *name, tx_span span, tx_value value, tx_dtype type,
                       int state) {
  if (tx_stored_type(value) != type)
    value = tx_convert_value(l, value, type);
  tx_stage *stage = tx_stage_of(l, value);
  if (!stage || stage->type != type) {
    const tx_symbol *defined = tx_local(l->frame, name);
    stage = tx_store_value(l, defined ? defined->span : span, value, (tx_exprs){0});
    stage->name = name;
  }
  TX_PUSH(l->context, l->graph->results, (tx_result){name, stage, .state = state});
}

static void add_output(tx_lowering *l, const char *name, tx_span span, tx_value value) {
  tx_require_64_bits(l, &span, value);
  tx_require_fit(l, span, value, TX_I64);
  add_result(l, name, span, value, value.type, -1);
}

static void add_group_output(tx_lowering *l, const tx_statement *output, tx_value group) {
  tx_require_members(l, output->span, group.part);
  tx_spend(l, output->span, group.part->count);
  for (int k = 0; k < group.part->count; k++)
    add_output(l, tx_format(l->context, "%s.%s", output->name, tx_member_name(group.part, k)), output->span,
               tx_member_at(l, output->span, group, k));
}

// A state that is also called an output is one result.
static void add_outputs(tx_lowering *l) {
  const tx_source_file *main = l->module->main;
  tx_map seen = {0};
  TX_EACH (each, main->statements) {
    const tx_statement *output = *each;
    if (output->kind != TX_STATEMENT_OUTPUT || tx_map_get_text(&seen, output->name))
      continue;
    tx_map_put_text(l->context, &seen, output->name, output);
    const tx_statement *declared = tx_map_get_text(&main->declarations, output->name);
    if (declared && tx_declares_state(declared->declares))
      continue;
    tx_value value = last_value(l, output->name, output->span);
    if (tx_is_group(value))
      add_group_output(l, output, value);
    else
      add_output(l, output->name, output->span, value);
  }
}

static void write_back(tx_lowering *l, tx_span span, tx_value old, tx_value value) {
  const tx_parameter *state = &l->graph->parameters.items[old.expr->stage->parameter];
  if (!tx_same_shape(value, old))
    tx_reject(l, span, tx_shape_hint(l, NULL, &value, 1), "the state `%s` is declared as %s, but ends as %s",
              state->name, tx_shape_text(l, old.shape, old.rank), tx_shape_text(l, value.shape, value.rank));
  add_result(l, state->name, span, value, old.type, state->stage->parameter);
}

static void add_state(tx_lowering *l, const tx_parameter *state) {
  tx_span span = tx_local(l->frame, state->name)->span;
  tx_value value = last_value(l, state->name, span);
  if (tx_is_group(value))
    tx_reject(l, span, tx_group_hint(l, value.part), "the state `%s` is a tensor, but ends as a group",
              state->name);
  write_back(l, span, tx_stage_value(l, state->stage), value);
}

// What is not a float stays, so that `model = average` does not clear a checkpoint's integers.
static void add_state_group(tx_lowering *l, const tx_group *group) {
  const char *name = group->root.name;
  tx_span span = tx_local(l->frame, name)->span;
  tx_value old = {.part = &group->root}, value = last_value(l, name, span);
  if (!tx_is_group(value))
    tx_reject(
        l, span,
        tx_format(l->context, "to fill every member, write as in `%s = where(true, 0, %s)`", name, name),
        "the state `%s` is a group, but ends as a tensor", name);
  tx_join_groups(l, span, (tx_value[]){old, value}, 2);
  for (int k = 0; k < old.part->count; k++)
    write_back(l, span, tx_member_at(l, span, old, k),
               tx_member_at(l, span, tx_is_float_member(old.part, k) ? value : old, k));
}

static void lower_program(tx_lowering *l) {
  l->graph = tx_graph_new(l->context);
  tx_apply_definitions(l);
  tx_lower_mesh(l);
  tx_apply_shapes(l);
  l->frame = tx_top_level(l, l->module->main);
  order_parameters(l->graph);
  add_outputs(l);
  TX_EACH (parameter, l->graph->parameters)
    if (parameter->kind == TX_PARAMETER_STATE && !parameter->group)
      add_state(l, parameter);
  TX_EACH (group, l->groups)
    if (tx_declares_state((*group)->declaration->declares))
      add_state_group(l, *group);
}

static _Noreturn void reject_resultless(const tx_lowering *l) {
  tx_statements statements = l->module->main->statements;
  tx_span end = statements.count ? statements.items[statements.count - 1]->span
                                 : (tx_span){.source = l->module->main->source};
  tx_reject(l, end, "mark a result, as in `output y = ...`", "the program has no output and no state");
}

static void lower_all(void *argument) {
  tx_lowering *l = argument, fresh = *l;
  lower_program(l);
  if (tx_propagate_f64(l)) {
    fresh.first_origins = l->origins;
    *l = fresh;
    lower_program(l);
  }
  tx_remark_on_groups(l);
  bool has_results = l->graph->results.count > 0;
  if (l->bindings->gradients && has_results)
    tx_make_backward(l);
  tx_mark_unrounded(l->graph);
  tx_raise_unmasked(l, tx_apply_masks(l->graph));
  if (!has_results)
    reject_resultless(l);
  tx_graph_prune(l->graph);
  tx_keep_members_narrow(l);
}

// The loop whose body failed, or else all that are short enough, or else all. False if none was rolled.
static bool unroll_suspects(const tx_lowering *l, tx_map *unrolled) {
  size_t before = unrolled->count;
  for (int takes_long = 0; takes_long < 2 && unrolled->count == before; takes_long++)
    TX_EACH (rolled, l->rolled)
      if (l->rolling ? *rolled == l->rolling : takes_long || (*rolled)->may_unroll)
        tx_map_put(l->context, unrolled, (*rolled)->statement, *rolled);
  return unrolled->count > before;
}

// Where a loop can be neither rolled nor unrolled, the first says more about why.
tx_graph *tx_lower(tx_context *context, const tx_module *module, const tx_bindings *bindings) {
  tx_map unrolled = {0};
  const char *when_rolled = NULL;
  for (;;) {
    tx_lowering l = {.context = context, .module = module, .bindings = bindings, .unrolled = &unrolled};
    tx_status status = tx_protect(context, lower_all, &l);
    if (status == TX_OK)
      return l.graph;
    bool is_too_large = status == TX_ERROR_PROGRAM && tx_is_too_large(&l);
    if (status != TX_ERROR_PROGRAM || is_too_large || !unroll_suspects(&l, &unrolled))
      tx_fail(context, status, "%s", is_too_large && when_rolled ? when_rolled : context->message);
    when_rolled =
        strstr(context->message, TX_BETTER_UNROLLED) ? NULL : tx_format(context, "%s", context->message);
  }
}

void tx_check_extents(tx_context *context, const tx_graph *graph, const int64_t *sizes) {
  TX_EACH (each, graph->stages) {
    const tx_stage *stage = *each;
    for (int k = 0; k < stage->rank + stage->depth; k++) {
      tx_expr extent = k < stage->rank ? stage->shape[k] : tx_extent(stage->domain[k - stage->rank]);
      if (extent->range.low < 0 && tx_evaluate_size(extent, sizes) < 0)
        tx_fail_at(context, stage->span, "the bounded sizes of this run make it so",
                   "an extent cannot be negative, and one here is %" PRId64, tx_evaluate_size(extent, sizes));
    }
  }
}
