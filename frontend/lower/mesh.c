#include "frontend/lower/mesh.h"
#include "frontend/lower/expression.h"
#include "frontend/semantics/bindings.h"
#include "frontend/semantics/hint.h"
#include "frontend/semantics/members.h"
#include <inttypes.h>
#include <string.h>

// ---- The mesh

// 0 if it is left to take the remaining ranks.
static int64_t wanted_size(const tx_lowering *l, const tx_statement *axis) {
  const tx_size_override *given = tx_map_get_text(&l->overrides, axis->name);
  if (given && given->value < 1)
    tx_fail(l->context, TX_ERROR_USAGE, "error: the axis `%s` must have at least one rank", axis->name);
  return given ? given->value : axis->value ? axis->value->value.integer : 0;
}

static _Noreturn void reject_count(const tx_lowering *l, tx_statements axes, const tx_statement *open) {
  tx_writer sizes = {.context = l->context};
  tx_span span = {0};
  TX_EACH (axis, axes)
    if (*axis != open) {
      span = (*axis)->span;
      tx_write(&sizes, "%s%s = %" PRId64, sizes.length ? ", " : "", (*axis)->name, wanted_size(l, *axis));
    }
  tx_reject(l, span, "set an axis with -D, or run on another number of GPUs",
            "%d ranks do not fill a mesh with %s", l->bindings->ranks, tx_written(&sizes));
}

// Gives the axis that has none, or NULL, and leaves in `rest` the ranks that remain for it.
static const tx_statement *divide_ranks(const tx_lowering *l, tx_statements axes, int64_t *rest) {
  const tx_statement *open = NULL;
  bool divides = true;
  TX_EACH (axis, axes) {
    int64_t size = wanted_size(l, *axis);
    if (size == 0 && open)
      tx_reject(l, (*axis)->span, tx_format(l->context, "give one a size, as with `-D %s=2`", (*axis)->name),
                "only one axis can take the remaining ranks, and `%s` does", open->name);
    open = size == 0 ? *axis : open;
    divides &= size == 0 || *rest % size == 0;
    *rest /= TX_MAX(size, 1);
  }
  if (!divides || (!open && *rest != 1))
    reject_count(l, axes, open);
  return open;
}

void tx_lower_mesh(tx_lowering *l) {
  tx_statements axes = l->module->main->axes;
  int64_t rest = TX_MAX(l->bindings->ranks, 1);
  bool is_alone = rest == 1;
  if (!is_alone && axes.count == 0)
    tx_fail(l->context, TX_ERROR_USAGE,
            "error: the program has no mesh, so it cannot run on %d GPUs\n"
            "hint: write `mesh data`, and cut a dimension as in `input x: f32[B in data, D]`",
            l->bindings->ranks);
  const tx_statement *open = is_alone ? NULL : divide_ranks(l, axes, &rest);
  TX_EACH (axis, axes)
    l->graph->mesh.axes[l->graph->mesh.count++] =
        (tx_mesh_axis){(*axis)->name, is_alone || *axis == open ? (int)rest : (int)wanted_size(l, *axis)};
}

// ---- Marks

static int axis_named(const tx_lowering *l, const tx_syntax *node) {
  tx_speller speller = {.wanted = node->kind == TX_SYNTAX_NAME ? node->name : ""};
  for (int axis = 0; axis < l->graph->mesh.count; axis++) {
    if (strcmp(l->graph->mesh.axes[axis].name, speller.wanted) == 0)
      return axis;
    tx_speller_offer(&speller, l->graph->mesh.axes[axis].name);
  }
  tx_reject(l, node->span, tx_spelling_hint(l->context, &speller, "name the axes in the program's `mesh`"),
            "`%s` is not an axis of the mesh", tx_quote(l, node));
}

// Gives whether there are several blocks.
static bool check_cut(const tx_lowering *l, tx_span span, const char *tensor, tx_expr extent, int axis) {
  const tx_mesh_axis *along = &l->graph->mesh.axes[axis];
  if (!tx_is_constant(extent) && l->bindings->loose.names.count == 0)
    tx_reject(l, span, "cut a dimension of a fixed size",
              "a bounded size cannot be cut, and %s has one there", tensor);
  if (tx_is_constant(extent) && extent->value.integer % along->size != 0)
    tx_reject(l, span, "pad the dimension, or cut another",
              "a dimension of %s has %" PRId64 " elements, which the %d ranks of `%s` do not divide", tensor,
              extent->value.integer, along->size, along->name);
  return along->size > 1;
}

void tx_mark_parameter(tx_lowering *l, const tx_statement *declaration, tx_stage *parameter) {
  unsigned named = 0;
  for (int k = 0; k < declaration->items.count; k++) {
    const tx_syntax *mark = declaration->items.items[k]->axis;
    if (!mark)
      continue;
    int axis = axis_named(l, mark), dimension = parameter->rank - declaration->items.count + k;
    if (named >> axis & 1)
      tx_reject(l, mark->span, NULL, "`%s` cuts another dimension of `%s` already", mark->name,
                declaration->name);
    named |= 1U << axis;
    if (check_cut(l, mark->span, tx_format(l->context, "`%s`", declaration->name),
                  parameter->shape[dimension], axis))
      tx_mark(&parameter->layout, axis, dimension);
  }
}

// A member of a group is loaded as its first mark for each axis says.
static tx_layout *layout_to_mark(tx_lowering *l, const tx_syntax *call, tx_value *value, unsigned axes) {
  tx_stage *stage = tx_stage_of(l, *value);
  if (stage && stage->kind == TX_STAGE_PARAMETER && l->graph->parameters.items[stage->parameter].group &&
      !(stage->layout.marked & axes))
    return &stage->layout;
  *value = tx_in_new_stage(l, call->span, *value);
  return &value->expr->stage->layout;
}

static tx_value make_whole(tx_lowering *l, const tx_syntax *call, tx_value *operands) {
  tx_value value = operands[0];
  if (l->bindings->ranks < 2 || tx_is_number(value))
    return value;
  tx_layout *layout = layout_to_mark(l, call, &value, ~0U);
  for (int axis = 0; axis < l->graph->mesh.count; axis++)
    tx_mark(layout, axis, TX_WHOLE);
  return value;
}

// The scalars of a group stay whole. In a function that is called on elements, a stage has further dimensions
// before the value's own.
static tx_value cut(tx_lowering *l, const tx_syntax *call, tx_value *operands) {
  tx_value value = operands[0];
  const tx_syntax *tensor = call->items.items[0], *number = call->items.items[1];
  int64_t dimension = tx_lower_constant(l, number, "the number of a dimension");
  int axis = axis_named(l, call->items.items[2]);
  if (l->member && value.rank == 0)
    return value;
  if (dimension < -value.rank || dimension >= value.rank)
    tx_reject(l, number->span, "dimensions count from 0, or from -1 at the end",
              "`%s` is %s, so it has no dimension %" PRId64, tx_quote(l, tensor),
              tx_shape_text(l, value.shape, value.rank), dimension);
  int from_end = (int)(dimension < 0 ? dimension : dimension - value.rank);
  if (!check_cut(l, number->span, tx_format(l->context, "`%s`", tx_quote(l, tensor)),
                 value.shape[value.rank + from_end], axis))
    return value;
  tx_layout *layout = layout_to_mark(l, call, &value, 1U << axis);
  tx_mark(layout, axis, value.expr->stage->rank + from_end);
  return value;
}

tx_value tx_lower_shard(tx_lowering *l, const tx_syntax *call) {
  if (call->items.count == 2)
    tx_reject(l, call->span, "write `shard(x, dimension, axis)`, or `shard(x)` for `x` whole",
              "`shard` takes 1 or 3 arguments, not 2");
  tx_value value = tx_lower_whole(l, call->items.items[0], "the tensor of `shard`");
  if (!tx_is_group(value))
    tx_require_tensor(l, call->items.items[0], value);
  return tx_map_members(l, call, call->items.count == 1 ? make_whole : cut, &value, 1);
}
