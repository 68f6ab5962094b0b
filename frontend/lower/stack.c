// `stack`: the numbered parts of a group as one, whose tensors have a first dimension more. Weights that lie
// in a checkpoint are loaded so, and take no second copy. Any others are joined as `concat` would join them.
#include "frontend/lower/call.h"
#include "frontend/lower/expression.h"
#include "frontend/semantics/bindings.h"
#include "frontend/semantics/members.h"
#include "frontend/semantics/operator.h"
#include <string.h>

typedef struct {
  tx_lowering *l;
  tx_span span;
  tx_value group;
  tx_group_node **parts; // by their numbers
  int count;
} stacker;

static void check_members(const stacker *s, const tx_group_node *part) {
  const tx_group_node *first = s->parts[0];
  for (int k = 0; k < TX_MAX(first->count, part->count); k++) {
    int order = k == first->count  ? 1
                : k == part->count ? -1
                                   : tx_compare_names(tx_member_name(first, k), tx_member_name(part, k));
    const tx_group_node *has = order < 0 ? first : part, *lacks = order < 0 ? part : first;
    if (order != 0)
      tx_reject(s->l, s->span, NULL, "the parts of a stack must be alike, and `%s` lacks the `%s` of `%s`",
                tx_group_path(s->l, lacks), tx_printable(s->l->context, tx_member_name(has, k)),
                tx_group_path(s->l, has));
  }
}

static void list_parts(stacker *s) {
  tx_lowering *l = s->l;
  const tx_group_node *whole = s->group.part;
  tx_require_members(l, s->span, whole);
  tx_spend(l, s->span, whole->count);
  s->count = whole->members.count;
  s->parts = TX_NEW_ARRAY(l->context, tx_group_node *, s->count);
  for (int n = 0; n < s->count; n++) {
    tx_group_node *part = s->parts[n] = tx_map_get_text(&whole->by_name, tx_format(l->context, "%d", n));
    if (!part || part->tensor)
      tx_reject(l, s->span, tx_group_hint(l, whole),
                "`stack` needs parts that are numbered from 0, and `%s` has no part %d",
                tx_group_path(l, whole), n);
    check_members(s, part);
  }
}

// Of the k-th tensor of a part, among those of the whole.
static int position(const stacker *s, int n, int k) { return s->parts[n]->first - s->group.part->first + k; }

static const tx_known_tensor *tensor_of(const stacker *s, int n, int k) {
  return tx_tensor_at(s->parts[n], k)->tensor;
}

static bool can_be_loaded(const stacker *s, int k) {
  const tx_known_tensor *first = tensor_of(s, 0, k);
  for (int n = 0; n < s->count; n++) {
    const tx_known_tensor *own = tensor_of(s, n, k);
    if ((s->group.members && s->group.members[position(s, n, k)].expr) || !own->is_in_checkpoint ||
        own->type != first->type || own->rank != first->rank ||
        (own->rank && memcmp(own->shape, first->shape, (size_t)own->rank * sizeof *own->shape) != 0))
      return false;
  }
  return first->rank < TX_MAX_RANK && !tx_declares_state(s->group.part->group->declaration->declares);
}

static tx_stage *add_stack(const stacker *s, int k, const char *name) {
  tx_lowering *l = s->l;
  tx_known_tensor *tensor = tx_duplicate(l->context, tensor_of(s, 0, k), 1, sizeof *tensor);
  int64_t *shape = TX_NEW_ARRAY(l->context, int64_t, tensor->rank + 1);
  for (int axis = 0; axis <= tensor->rank; axis++)
    shape[axis] = axis ? tensor->shape[axis - 1] : s->count;
  tensor->name = name;
  tensor->shape = shape;
  tensor->rank++;
  tx_stage *stage = tx_add_member_parameter(l, s->span, s->group.part->group, tensor);
  const char **slices = TX_NEW_ARRAY(l->context, const char *, s->count);
  for (int n = 0; n < s->count; n++) {
    slices[n] = tx_format(l->context, "%s.%s", tensor->group, tensor_of(s, n, k)->name);
    tx_stacked_member place = {stage, n, tx_map_get_text(&l->stacked, slices[n])};
    tx_map_put_text(l->context, &l->stacked, slices[n], tx_duplicate(l->context, &place, 1, sizeof place));
  }
  l->graph->parameters.items[stage->parameter].slices = slices;
  return stage;
}

// It is named as its slices are, with `*` for the number.
static tx_value loaded(const stacker *s, int k) {
  tx_group_node *whole = (tx_group_node *)s->group.part;
  const char *name = tx_format(s->l->context, "%.*s*.%s", (int)whole->name_start, tensor_of(s, 0, k)->name,
                               tx_member_name(s->parts[0], k));
  tx_stage *stage = tx_map_get_text(&whole->stacks, name);
  if (!stage)
    tx_map_put_text(s->l->context, &whole->stacks, name, stage = add_stack(s, k, name));
  return tx_stage_value(s->l, stage);
}

static tx_value slice_of(const stacker *s, int n, int k) {
  tx_lowering *l = s->l;
  tx_value first = tx_member_at(l, s->span, s->group, position(s, 0, k)),
           own = tx_member_at(l, s->span, s->group, position(s, n, k));
  if (!tx_same_shape(first, own))
    tx_reject(l, s->span, NULL, "the parts of a stack must be alike, and `%s` is %s in `%s` but %s in `%s`",
              tx_printable(l->context, tx_member_name(s->parts[0], k)),
              tx_shape_text(l, first.shape, first.rank), tx_group_path(l, s->parts[0]),
              tx_shape_text(l, own.shape, own.rank), tx_group_path(l, s->parts[n]));
  tx_exprs shape = {0};
  TX_PUSH(l->context, shape, tx_integer(l->graph, 1));
  shape = tx_concatenate(l, shape, (tx_exprs){(tx_expr *)own.shape, own.rank, own.rank});
  tx_set_shape(l, s->span, &own, shape.items, shape.count);
  own.part = NULL;
  return tx_in_new_stage(l, s->span, own);
}

static tx_value joined(const stacker *s, int k, int first, int count) {
  if (count == 1)
    return slice_of(s, first, k);
  tx_value halves[2] = {joined(s, k, first, count / 2)};
  halves[1] = joined(s, k, first + count / 2, count - count / 2);
  return tx_in_new_stage(s->l, s->span, tx_join_values(s->l, s->span, halves, 0));
}

// The result shares the tree of the first part, so that alone tells which members the program names.
tx_value tx_lower_stack(tx_lowering *l, const tx_syntax *call) {
  stacker s = {l, call->span, .group = tx_lower_whole(l, call->items.items[0], "the argument of `stack`")};
  if (!tx_is_group(s.group))
    tx_reject(l, call->items.items[0]->span, "`concat` joins tensors",
              "`stack` takes a group or a part of one, and `%s` is neither",
              tx_quote(l, call->items.items[0]));
  list_parts(&s);
  tx_value stack = {.part = s.parts[0], .members = TX_NEW_ARRAY(l->context, tx_value, s.parts[0]->count)};
  for (int k = 0; k < stack.part->count; k++)
    stack.members[k] = can_be_loaded(&s, k) ? loaded(&s, k) : joined(&s, k, 0, s.count);
  for (int n = 0; n < s.count; n++) {
    s.parts[n]->named = true;
    for (int k = 0; n > 0 && k < stack.part->count; k++)
      tx_note_naming(l, tx_tensor_at(s.parts[n], k));
  }
  return stack;
}
