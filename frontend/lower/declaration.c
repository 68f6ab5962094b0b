// Declarations: sizes become numbers, and inputs, weights and states become parameters of the graph.
#include "frontend/lower/call.h"
#include "frontend/lower/expression.h"
#include "frontend/lower/mesh.h"
#include "frontend/lower/statement.h"
#include "frontend/semantics/bindings.h"
#include "frontend/semantics/group.h"
#include "frontend/semantics/promote.h"
#include "frontend/semantics/scope.h"
#include <inttypes.h>
#include <string.h>

static bool uses_a_setting(const tx_lowering *l, const tx_syntax *root) {
  TX_EACH_NODE (walk, l->context, root)
    if (tx_calls_builtin(l, walk.node, "setting"))
      return true;
  return false;
}

static tx_expr add_size(tx_lowering *l, const char *name, tx_interval range, int64_t initial) {
  tx_expr size = tx_size(l->graph, l->graph->sizes.count, range);
  TX_PUSH(l->context, l->graph->sizes, (tx_bounded_size){name, size, .initial = initial});
  return size;
}

// Its range, if the caller wants the size loose. An extent of 0 or 1 follows rules of its own, so it stays.
static bool is_loose(const tx_lowering *l, const char *name, int64_t value, tx_interval *range) {
  const tx_loose_sizes *loose = &l->bindings->loose;
  range->low = 2;
  TX_EACH (each, loose->names)
    if (strcmp(*each, name) == 0)
      return value >= range->low && !__builtin_mul_overflow(value, loose->headroom, &range->high);
  return false;
}

static tx_expr plain_size(tx_lowering *l, const tx_statement *declaration, const tx_size_override *given) {
  const char *name = declaration->name;
  if (!given && !declaration->value)
    tx_reject(l, declaration->span,
              tx_format(l->context,
                        "bind a tensor that has it as a dimension, set it with `-D %s=8`, or give "
                        "it a default with `size %s = 8`",
                        name, name),
              "the size `%s` has no value", name);
  if (!given)
    return tx_lower_extent(l, declaration->value, "a size");
  tx_interval range;
  if (is_loose(l, name, given->value, &range))
    return add_size(l, name, range, given->value);
  // A default that follows a bounded size goes on following it, as long as the caller agrees. But a setting
  // that is overridden need not exist.
  bool follows = declaration->value && !uses_a_setting(l, declaration->value);
  tx_expr usual = follows ? tx_lower_integer(l, declaration->value, "a size") : NULL;
  return usual && tx_initial_value(l, usual) == given->value ? usual : tx_integer(l->graph, given->value);
}

static tx_expr bounded_size(tx_lowering *l, const tx_statement *declaration, const tx_size_override *given) {
  tx_lower_extent(l, declaration->value, "a bound");
  int64_t bound = tx_lower_constant(l, declaration->value, "a bound");
  if (l->frame->file != l->module->main)
    return tx_integer(l->graph, bound);
  if (given && given->value > bound) {
    const char *message =
        tx_format(l->context, "the size `%s` is at most %" PRId64 ", but is %" PRId64 " by %s",
                  declaration->name, bound, given->value, given->source);
    tx_fail(l->context, given->span.source ? TX_ERROR_PROGRAM : TX_ERROR_USAGE, "%s",
            tx_describe_at(l->context, declaration->span, "error", message, NULL));
  }
  return add_size(l, declaration->name, (tx_interval){0, bound}, given ? given->value : bound);
}

static void lower_size(tx_lowering *l, const tx_statement *declaration) {
  const tx_size_override *given =
      l->frame->file == l->module->main ? tx_map_get_text(&l->overrides, declaration->name) : NULL;
  tx_expr size = declaration->declares == TX_DECLARED_SIZE ? plain_size(l, declaration, given)
                                                           : bounded_size(l, declaration, given);
  tx_define_symbol(l, declaration->name, declaration->span, TX_SYMBOL_SIZE, tx_number(size));
}

static tx_scalar default_value(tx_lowering *l, const tx_syntax *node, tx_dtype type) {
  tx_value value = tx_lower_operand(l, node);
  if (!tx_is_known(value))
    tx_reject(l, node->span, NULL, "a default must be a compile-time number that uses no bounded size");
  if (!tx_is_float(type) && (tx_is_float(value.type) || !tx_fits(value, type)))
    tx_reject(l, node->span, NULL, "`%s` does not fit in %s", tx_quote(l, node), tx_type_name(type));
  return tx_convert(l->graph, value.expr, type)->value;
}

static tx_expr declared_extent(tx_lowering *l, const tx_statement *declaration, int dimension) {
  const tx_known_tensor *given = tx_map_get_text(&l->known_tensors, declaration->name);
  int leading = tx_leading_dimensions(declaration, given);
  if (dimension < leading)
    return tx_integer(l->graph, given->shape[dimension]);
  const tx_syntax *node = declaration->items.items[dimension - leading];
  tx_expr extent = tx_lower_extent(l, node, "a dimension");
  // A graph with loose sizes never runs, so any tensor may follow them.
  if (declaration->declares != TX_DECLARED_INPUT && l->bindings->loose.names.count == 0)
    tx_lower_constant(l, node,
                      declaration->declares == TX_DECLARED_STATE ? "the shape of a state"
                                                                 : "the shape of a weight");
  if (given && given->shape[dimension] != tx_initial_value(l, extent))
    tx_reject(l, node->span,
              given->is_block && node->axis ? "that counts all ranks, since each binds only its own block"
                                            : NULL,
              "`%s` is given as %s, but its dimension %d must be %" PRId64, declaration->name,
              tx_known_shape_text(l, given), dimension, tx_initial_value(l, extent));
  return extent;
}

static void lower_tensor(tx_lowering *l, const tx_statement *declaration) {
  int rank = declaration->items.count +
             tx_leading_dimensions(declaration, tx_map_get_text(&l->known_tensors, declaration->name));
  tx_expr *shape = TX_NEW_ARRAY(l->context, tx_expr, rank);
  for (int k = 0; k < rank; k++)
    shape[k] = declared_extent(l, declaration, k);
  tx_set_shape(l, declaration->span, &(tx_value){0}, shape, rank);
  tx_dtype type = tx_type_of(l, declaration);
  tx_parameter parameter = {.name = declaration->name,
                            .kind = declaration->declares == TX_DECLARED_INPUT   ? TX_PARAMETER_INPUT
                                    : declaration->declares == TX_DECLARED_STATE ? TX_PARAMETER_STATE
                                                                                 : TX_PARAMETER_WEIGHTS,
                            .has_default = declaration->value != NULL};
  if (declaration->value)
    parameter.default_value = default_value(l, declaration->value, type);
  tx_stage *stage = tx_stage_parameter(l->graph, parameter, type, shape, rank);
  stage->span = declaration->span;
  tx_mark_parameter(l, declaration, stage);
  tx_define_symbol(l, declaration->name, declaration->span, TX_SYMBOL_VALUE, tx_stage_value(l, stage));
}

static void lower_group(tx_lowering *l, const tx_statement *declaration) {
  if (declaration->type && !tx_is_float(tx_type_of(l, declaration)))
    tx_reject(l, declaration->type->span, NULL, "a group's type is that of its floats, so it cannot be %s",
              tx_type_name(tx_type_of(l, declaration)));
  const tx_syntax *like = declaration->value;
  tx_value other = like ? tx_lower_any(l, like) : (tx_value){0};
  if (like && !tx_is_group(other))
    tx_reject(l, like->span, "write `state m.*: f32[model]`, or `state m: f32[N]` for a tensor",
              "a group takes its members from another group, and `%s` is not one", tx_quote(l, like));
  if (like)
    tx_require_members(l, like->span, other.part);
  tx_value group = tx_group_value(l, declaration, like ? &other : NULL);
  // All of a state is written back, whether or not the program uses it.
  for (int k = 0; tx_declares_state(declaration->declares) && k < group.part->count; k++) {
    tx_spend(l, declaration->span, 1);
    tx_member_at(l, declaration->span, group, k);
  }
  tx_define_symbol(l, declaration->name, declaration->span, TX_SYMBOL_VALUE, group);
}

void tx_lower_declaration(tx_lowering *l, const tx_statement *declaration) {
  if (tx_declares_size(declaration->declares))
    lower_size(l, declaration);
  else if (tx_declares_tensor(declaration->declares))
    lower_tensor(l, declaration);
  else if (tx_declares_group(declaration->declares))
    lower_group(l, declaration);
}
