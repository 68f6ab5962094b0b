#include "frontend/lower/subscript.h"
#include "frontend/lower/expression.h"
#include "frontend/semantics/group.h"
#include "frontend/semantics/hint.h"
#include "frontend/semantics/operator.h"

// Range inference has usually lowered a base already. That value serves unless it depends on the guard.
tx_value tx_lower_base(tx_lowering *l, const tx_syntax *node) {
  const tx_value *known = tx_map_get(&l->frame->bases, node);
  if (known)
    return *known;
  int checks = l->guarded_checks;
  tx_value value = tx_materialize(l, node->span, tx_lower_whole(l, node, "what stands before a subscript"));
  if (node->kind != TX_SYNTAX_NAME && l->guarded_checks == checks)
    tx_map_put(l->context, &l->frame->bases, node, tx_duplicate(l->context, &value, 1, sizeof value));
  return value;
}

int tx_covered_dimensions(const tx_lowering *l, const tx_syntax *read, tx_value tensor) {
  int count = 0, rank = tensor.rank;
  TX_EACH (subscript, read->items)
    count += (*subscript)->kind != TX_SYNTAX_ELLIPSIS;
  bool has_ellipsis = count < read->items.count;
  if (count > rank || (count < rank && l->frame->at.elements && !has_ellipsis))
    tx_reject(l, read->span,
              tx_shape_hint(l, count < rank ? "here a tensor needs all its subscripts" : NULL, &tensor, 1),
              "`%s` has %d dimension%s, but %d subscript%s", tx_quote(l, read->left), rank,
              rank == 1 ? "" : "s", count, count == 1 ? "" : "s");
  return has_ellipsis ? rank - count : 0;
}

static void add_subscript(tx_indexing *access, const tx_syntax *written, tx_expr subscript) {
  access->written[access->count] = written;
  access->subscripts[access->count++] = subscript;
}

static void add_ellipsis(tx_lowering *l, tx_indexing *access, const tx_syntax *node, int covered) {
  const tx_binder *binder = tx_lone_binder(l, node);
  if (!binder)
    tx_reject(l, node->span, "it is bound on the left, `y[...] = `, or by a reduction, `sum[...]`",
              "`...` is not bound here");
  for (int k = binder->count - covered; k < binder->count; k++)
    add_subscript(access, node,
                  tx_broadcast_index(l, access->tensor.shape[access->count], binder->indices[k]));
  if (covered)
    tx_depend_on(&access->selector, tx_binder_value(binder));
}

// A u64 of 2^63 or more turns negative, which is just as far out of range.
static void add_integer(tx_lowering *l, tx_indexing *access, const tx_syntax *node) {
  const tx_binder *binder = tx_lone_binder(l, node);
  tx_value value = binder ? tx_binder_value(binder) : tx_lower_operand(l, node);
  if (value.rank > 0)
    tx_reject(l, node->span, "gather with an indexed definition, as in `y[t, d] = table[ids[t], d]`",
              "a subscript must be a scalar, and `%s` is %s", tx_quote(l, node),
              tx_shape_text(l, value.shape, value.rank));
  tx_require_64_bits(l, &node->span, value);
  if (tx_is_float(value.type) || value.type == TX_BOOL)
    tx_reject(l, node->span, value.type == TX_BOOL ? "select with `where`" : "`//` divides integers",
              "a subscript must be an integer, not %s", tx_type_text(value));
  add_subscript(access, node, tx_convert(l->graph, value.expr, TX_I64));
  tx_depend_on(&access->selector, value);
}

void tx_lower_access(tx_lowering *l, const tx_syntax *node, tx_value tensor, tx_indexing *access) {
  tx_require_tensor(l, node->left, tensor);
  *access = (tx_indexing){.node = node, .tensor = tensor, .selector = {.type = TX_BOOL}};
  int covered = tx_covered_dimensions(l, node, tensor);
  TX_EACH (subscript, node->items)
    if ((*subscript)->kind == TX_SYNTAX_ELLIPSIS)
      add_ellipsis(l, access, *subscript, covered);
    else
      add_integer(l, access, *subscript);
  access->selector.weak = access->selector.depends != TX_FROM_DATA;
}

// A read of a table at constant subscripts is a number.
static tx_expr fold_table_read(tx_lowering *l, tx_expr read) {
  if (read->op != TX_OP_READ || read->stage->kind != TX_STAGE_TABLE)
    return read;
  for (int k = 0; k < read->count; k++)
    if (!tx_is_constant(read->operands[k]))
      return read;
    else if (!tx_equals(tx_within(l->graph, read->operands[k], read->stage->shape[k]), 1))
      return tx_zero(l->graph, read->type);
  tx_map_put(l->context, &l->folded_tables, read->stage, read);
  tx_expr offset = tx_flatten(l->graph, read->operands, read->stage->shape, read->count);
  return tx_constant(l->graph, read->type, read->stage->table[offset->value.integer]);
}

// The element or slice, whether or not it is in range.
static tx_value accessed(tx_lowering *l, const tx_indexing *access) {
  tx_value value = access->tensor;
  tx_expr subscripts[TX_MAX_RANK];
  for (int k = 0; k < value.rank; k++)
    subscripts[k] = k < access->count ? access->subscripts[k] : tx_axis(l, value, k);
  value.expr = fold_table_read(l, tx_element_at(l, value, subscripts));
  value.rank -= access->count;
  value.shape = value.rank ? value.shape + access->count : NULL;
  value.part = NULL;
  tx_depend_on(&value, access->selector);
  value.weak &= tx_is_float(value.type) || access->selector.weak;
  return value;
}

// Such as `strides[0]`, of a tensor that is written out.
static tx_value as_number_if_known(tx_value value, tx_value selector) {
  if (value.rank > 0 || value.depends != TX_FROM_INDICES || value.outermost)
    return value;
  if (!(value.expr->contents & ~(unsigned)TX_HAS_SIZE))
    value.depends = TX_FROM_NUMBERS;
  else if (selector.depends == TX_FROM_ROUNDS && !(value.expr->contents & TX_HAS_INDEX))
    value.depends = TX_FROM_ROUNDS;
  return value;
}

static tx_value part_by_key(tx_lowering *l, const tx_syntax *node, tx_value group) {
  TX_EACH (subscript, node->items) {
    if (!group.part)
      tx_reject(l, (*subscript)->span, NULL, "this is one subscript too many for the group `%s`",
                tx_quote(l, node->left));
    group = tx_member(l, (*subscript)->span, group, tx_lower_key(l, *subscript, "the number of a member"));
  }
  return group;
}

// What a scan reads before it is known; or it has no expression.
static tx_value stand_in_for(const tx_lowering *l, const tx_syntax *read) {
  return (tx_value){.expr = tx_map_get(&l->frame->forward_reads, read) ? l->frame->stand_in : NULL,
                    .type = TX_I64,
                    .weak = true,
                    .depends = TX_FROM_INDICES};
}

tx_value tx_lower_subscript(tx_lowering *l, const tx_syntax *node) {
  if (stand_in_for(l, node).expr)
    return stand_in_for(l, node);
  tx_value base = tx_lower_base(l, node->left);
  // One name may be both a tensor and the start of others.
  if (base.part && (!base.expr || node->items.items[0]->kind == TX_SYNTAX_STRING))
    return part_by_key(l, node, base);
  tx_indexing access;
  tx_lower_access(l, node, base, &access);
  tx_value value = accessed(l, &access);
  value.expr = tx_check_access(l, &access, value.expr);
  return as_number_if_known(value, access.selector);
}

static bool is_always_in_bounds(const tx_lowering *l, const tx_syntax *read) {
  TX_EACH (subscript, read->items) {
    const tx_binder *binder = tx_lone_binder(l, *subscript);
    if (!binder || tx_syntax_has_extent(binder->node))
      return false;
  }
  return true;
}

static tx_value stand_in_or_fallback(tx_lowering *l, const tx_syntax *node, tx_value stand_in) {
  tx_value fallback = tx_lower_operand(l, node->right), present = stand_in;
  present.type = TX_BOOL;
  present.expr = tx_below(l->graph, tx_integer(l->graph, 0), stand_in.expr);
  return tx_select_value(l, node->name_span, present, fallback.type == TX_BOOL ? present : stand_in,
                         fallback);
}

tx_value tx_lower_fallback(tx_lowering *l, const tx_syntax *node) {
  const tx_syntax *read = node->left;
  if (stand_in_for(l, read).expr)
    return stand_in_or_fallback(l, node, stand_in_for(l, read));
  tx_indexing access;
  tx_lower_access(l, read, tx_lower_base(l, read->left), &access);
  if (is_always_in_bounds(l, read))
    tx_reject(l, node->name_span, "to go beyond it, give the index an extent, as in `c[i < N + M] = `",
              "`%s` cannot be out of range, since its indices take their ranges from it", tx_quote(l, read));
  tx_value present = access.selector;
  present.expr = tx_boolean(l->graph, true);
  for (int k = 0; k < access.count; k++)
    present.expr =
        tx_and(l->graph, present.expr, tx_within(l->graph, access.subscripts[k], access.tensor.shape[k]));
  tx_value fallback = tx_lower_guarded(l, node->right, tx_unary(l->graph, TX_OP_NOT, present.expr));
  tx_require_tensor(l, node->right, fallback);
  tx_value value = as_number_if_known(accessed(l, &access), access.selector);
  return tx_select_value(l, node->name_span, present, value, fallback);
}
