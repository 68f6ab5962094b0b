#include "frontend/semantics/bindings.h"
#include "frontend/text.h"
#include <inttypes.h>
#include <string.h>

static const tx_statement *declaration_of(const tx_module *module, const char *name) {
  return tx_map_get_text(&module->main->declarations, name);
}

static _Noreturn void reject_name(tx_context *context, const tx_module *module, const char *name,
                                  const char *wanted) {
  tx_speller speller = {.wanted = name};
  TX_EACH (declaration, module->main->declared)
    if (strcmp(declaration->name, name) != 0)
      tx_speller_offer(&speller, declaration->name);
  const char *message = tx_format(context, "the program declares no %s `%s`", wanted, name);
  tx_fail(context, TX_ERROR_USAGE, "%s",
          tx_describe_at(context, (tx_span){0}, "error", message, tx_spelling_hint(context, &speller, NULL)));
}

static const tx_definition *definition_of(const tx_bindings *bindings, const char *name) {
  TX_EACH (definition, bindings->definitions)
    if (strcmp(definition->name, name) == 0)
      return definition;
  return NULL;
}

static tx_dtype defined_type(tx_context *context, const tx_definition *definition) {
  tx_dtype type;
  if (!tx_type_named(definition->value, &type))
    tx_fail(context, TX_ERROR_USAGE, "error: `%s` is a type name, and `%s` is not a type\nhint: %s",
            definition->name, definition->value, TX_ALL_TYPES);
  return type;
}

static tx_dtype resolve_type(tx_context *context, const tx_bindings *bindings,
                             const tx_statement *declaration) {
  for (;; declaration = declaration->alias) {
    if (declaration->declares == TX_DECLARED_TYPE && definition_of(bindings, declaration->name))
      return defined_type(context, definition_of(bindings, declaration->name));
    if (!declaration->alias)
      return declaration->element_type;
  }
}

tx_dtype tx_type_of(const tx_lowering *l, const tx_statement *declaration) {
  return resolve_type(l->context, declaration->file == l->module->main ? l->bindings : &(tx_bindings){0},
                      declaration);
}

tx_dtype tx_declared_type(tx_context *context, const tx_module *module, const tx_bindings *bindings,
                          const char *name) {
  const tx_statement *declaration = declaration_of(module, name);
  if (!declaration || !declaration->type)
    reject_name(context, module, name, "tensor");
  return resolve_type(context, bindings, declaration);
}

int tx_leading_dimensions(const tx_statement *declaration, const tx_known_tensor *given) {
  return declaration->takes_any_rank && given ? TX_MAX(given->rank - declaration->items.count, 0) : 0;
}

int64_t tx_fixed_extent(const tx_module *module, const tx_bindings *bindings, const char *name,
                        int dimension) {
  const tx_syntax *extent = declaration_of(module, name)->items.items[dimension];
  if (extent->kind == TX_SYNTAX_INTEGER)
    return TX_MAX(extent->value.integer, -1);
  if (extent->kind != TX_SYNTAX_NAME)
    return -1;
  const tx_definition *size = definition_of(bindings, extent->name);
  uint64_t value;
  if (size)
    return tx_read_integer(size->value, &value) && value <= INT64_MAX ? (int64_t)value : -1;
  TX_EACH (known, bindings->tensors) {
    const tx_statement *other =
        known->group || strcmp(known->name, name) == 0 ? NULL : declaration_of(module, known->name);
    for (int axis = 0; other && axis < TX_MIN(known->rank, other->items.count); axis++)
      if (other->items.items[axis]->kind == TX_SYNTAX_NAME &&
          strcmp(other->items.items[axis]->name, extent->name) == 0)
        return known->shape[tx_leading_dimensions(other, known) + axis];
  }
  return -1;
}

// The size that a dimension consists of, or NULL.
static const tx_statement *size_alone(const tx_module *module, const tx_syntax *extent) {
  const tx_statement *size = extent->kind == TX_SYNTAX_NAME ? declaration_of(module, extent->name) : NULL;
  return size && tx_declares_size(size->declares) ? size : NULL;
}

bool tx_sets_a_size(const tx_module *module, const char *name) {
  const tx_statement *declaration = declaration_of(module, name);
  for (int k = 0; declaration && k < declaration->items.count; k++)
    if (size_alone(module, declaration->items.items[k]))
      return true;
  return false;
}

static void override(tx_lowering *l, const char *name, tx_size_override new) {
  const tx_size_override *old = tx_map_get_text(&l->overrides, name);
  if (!old)
    tx_map_put_text(l->context, &l->overrides, name, tx_duplicate(l->context, &new, 1, sizeof new));
  else if (old->value != new.value)
    tx_fail_at(l->context, new.span, NULL, "the size `%s` is %" PRId64 " by %s, but %" PRId64 " by %s", name,
               old->value, old->source, new.value, new.source);
}

static void apply_definition(tx_lowering *l, const tx_definition *definition) {
  const char *name = definition->name;
  const tx_statement *declaration = declaration_of(l->module, name);
  if (!declaration || declaration->declares >= TX_DECLARED_INPUT)
    reject_name(l->context, l->module, name, "size or type");
  uint64_t value = 0;
  if (declaration->declares == TX_DECLARED_TYPE)
    value = defined_type(l->context, definition);
  else if (!tx_read_integer(definition->value, &value) || value > INT64_MAX)
    tx_fail(l->context, TX_ERROR_USAGE,
            "error: the size `%s` must be an integer from 0 to 2^63 - 1, not `%s`", name, definition->value);
  const tx_size_override *old = tx_map_get_text(&l->overrides, name);
  if (old && old->value != (int64_t)value)
    tx_fail(l->context, TX_ERROR_USAGE, "error: `%s` is defined twice, with different values", name);
  override(l, name, (tx_size_override){.value = (int64_t)value, .source = "its definition with -D"});
}

static const tx_known_tensor *as_whole(const tx_lowering *l, const tx_known_tensor *block) {
  const tx_statement *declaration = declaration_of(l->module, block->name);
  tx_known_tensor *whole = tx_duplicate(l->context, block, 1, sizeof *block);
  int64_t *shape = tx_duplicate(l->context, block->shape, (size_t)block->rank, sizeof *shape);
  for (int k = 0; declaration && k < TX_MIN(block->rank, declaration->items.count); k++) {
    const tx_syntax *mark = declaration->items.items[k]->axis;
    int64_t *extent = &shape[tx_leading_dimensions(declaration, block) + k];
    for (int axis = 0; mark && axis < l->graph->mesh.count; axis++)
      if (strcmp(l->graph->mesh.axes[axis].name, mark->name) == 0 &&
          __builtin_mul_overflow(*extent, l->graph->mesh.axes[axis].size, extent))
        *extent = INT64_MAX;
  }
  whole->shape = shape;
  return whole;
}

static void apply_shape(tx_lowering *l, const tx_known_tensor *tensor) {
  tx_map_put_text(l->context, &l->known_tensors, tensor->name, tensor);
  if (l->bindings->gradients &&
      strchr(tensor->name, '.')) // an output's gradient, whose shape is not declared
    return;
  const tx_statement *declaration = declaration_of(l->module, tensor->name);
  if (!declaration || !tx_declares_tensor(declaration->declares))
    reject_name(l->context, l->module, tensor->name, "tensor");
  int leading = tx_leading_dimensions(declaration, tensor);
  if (tensor->rank != leading + declaration->items.count)
    tx_fail_at(l->context, declaration->span, NULL,
               "`%s` is declared with %s%d dimension%s, but is given as %s", tensor->name,
               declaration->takes_any_rank ? "at least " : "", declaration->items.count,
               declaration->items.count == 1 ? "" : "s", tx_known_shape_text(l, tensor));
  for (int k = 0; k < declaration->items.count; k++) {
    const tx_syntax *extent = declaration->items.items[k];
    const tx_statement *size = size_alone(l->module, extent);
    if (size)
      override(l, size->name,
               (tx_size_override){tensor->shape[leading + k],
                                  tx_format(l->context, "the shape of `%s`", tensor->name), extent->span});
  }
}

const tx_expr *tx_known_shape(const tx_lowering *l, const tx_known_tensor *tensor) {
  tx_expr *shape = TX_NEW_ARRAY(l->context, tx_expr, tensor->rank);
  for (int k = 0; k < tensor->rank; k++)
    shape[k] = tx_integer(l->graph, tensor->shape[k]);
  return shape;
}

const char *tx_known_shape_text(const tx_lowering *l, const tx_known_tensor *tensor) {
  return tensor->rank ? tx_shape_text(l, tx_known_shape(l, tensor), tensor->rank) : "a scalar";
}

int64_t tx_initial_value(const tx_lowering *l, tx_expr extent) {
  int64_t *sizes = TX_NEW_ARRAY(l->context, int64_t, l->graph->sizes.count);
  for (int k = 0; k < l->graph->sizes.count; k++)
    sizes[k] = l->graph->sizes.items[k].initial;
  return tx_evaluate_size(extent, sizes);
}

const char *tx_gradient_name(tx_context *context, const char *name) {
  return tx_format(context, "%s.grad", name);
}

// Or a member of one, as far as can be told before lowering.
static bool is_output(tx_context *context, const tx_module *module, const char *name) {
  name = tx_copy_text(context, name, strcspn(name, "."));
  TX_EACH (statement, module->main->statements)
    if ((*statement)->kind == TX_STATEMENT_OUTPUT && strcmp((*statement)->name, name) == 0)
      return true;
  return false;
}

static bool is_input(tx_context *context, const tx_module *module, const char *name) {
  size_t length = strcspn(name, ".");
  const tx_statement *found = declaration_of(module, tx_copy_text(context, name, length));
  return found && (name[length] ? tx_declares_group(found->declares) : tx_declares_tensor(found->declares));
}

void tx_check_gradients(tx_context *context, const tx_module *module, const tx_gradients *gradients) {
  TX_EACH (declaration, module->main->declared)
    if (tx_declares_state(declaration->kind))
      tx_fail_at(context, declaration->span, "take it as an input, and give its new value as an output",
                 "`%s` is a state, so the program has no backward program", declaration->name);
  TX_EACH (name, gradients->outputs) {
    if (!is_output(context, module, *name))
      tx_fail(context, TX_ERROR_USAGE, "error: the program has no output `%s`", *name);
    if (is_input(context, module, tx_gradient_name(context, *name)))
      tx_fail(context, TX_ERROR_USAGE, "error: the output `%s` has the name of a group", *name);
  }
  TX_EACH (name, gradients->inputs)
    if (!is_input(context, module, *name))
      tx_fail(context, TX_ERROR_USAGE, "error: the program has no input or weight `%s`", *name);
}

void tx_apply_definitions(tx_lowering *l) {
  TX_EACH (definition, l->bindings->definitions)
    apply_definition(l, definition);
}

void tx_apply_shapes(tx_lowering *l) {
  TX_EACH (tensor, l->bindings->tensors) {
    const tx_statement *group = tensor->group ? declaration_of(l->module, tensor->group) : NULL;
    if (!tensor->group)
      apply_shape(l, tensor->is_block ? as_whole(l, tensor) : tensor);
    else if (!group || !tx_declares_group(group->declares))
      reject_name(l->context, l->module, tensor->group, "group");
  }
}
