#include "frontend/semantics/members.h"
#include "frontend/semantics/operator.h"
#include "frontend/semantics/reduce.h"
#include <string.h>

// ---- Groups that meet

static _Noreturn void reject_lack(const tx_lowering *l, tx_span span, tx_value with, int k,
                                  tx_value without) {
  tx_reject(l, span, "groups that meet must have the same members",
            "`%s` has the member `%s`, and `%s` does not", tx_group_path(l, with.part),
            tx_printable(l->context, tx_member_name(with.part, k)), tx_group_path(l, without.part));
}

// Both are in order, so where they first differ, the earlier name is the one that the other lacks.
static void require_same_members(const tx_lowering *l, tx_span span, tx_value a, tx_value b) {
  for (int k = 0; a.part != b.part && k < TX_MAX(a.part->count, b.part->count); k++) {
    int order = k == a.part->count   ? 1
                : k == b.part->count ? -1
                                     : tx_compare_names(tx_member_name(a.part, k), tx_member_name(b.part, k));
    if (order != 0)
      reject_lack(l, span, order < 0 ? a : b, k, order < 0 ? b : a);
    bool is_float = tx_is_float_member(a.part, k);
    if (is_float != tx_is_float_member(b.part, k))
      tx_reject(l, span, "groups that meet must have the same members",
                "the member `%s` is a float in `%s`, but not in `%s`",
                tx_printable(l->context, tx_member_name(a.part, k)),
                tx_group_path(l, (is_float ? a : b).part), tx_group_path(l, (is_float ? b : a).part));
  }
}

static tx_value with_own_members(tx_lowering *l, tx_span span, tx_value group) {
  size_t count = (size_t)group.part->count;
  tx_spend(l, span, group.part->count);
  group.members = group.members ? tx_duplicate(l->context, group.members, count, sizeof group)
                                : TX_NEW_ARRAY(l->context, tx_value, count);
  return group;
}

static bool is_shaped_after_another(tx_value group) { return group.part->group->declaration->value; }

// A checkpoint leads, so that `m + model` has the model's settings and integers.
tx_value tx_join_groups(tx_lowering *l, tx_span span, const tx_value *values, int count) {
  int first = 0;
  while (!tx_is_group(values[first]))
    first++;
  tx_value leader = values[first];
  for (int k = first; k < count; k++) {
    if (!tx_is_group(values[k]))
      continue;
    tx_require_members(l, span, values[k].part);
    require_same_members(l, span, leader, values[k]);
    if (is_shaped_after_another(leader) && !is_shaped_after_another(values[k]))
      leader = values[k];
  }
  return with_own_members(l, span, leader);
}

// ---- Member by member

// From here on, errors name this member.
static void enter_member(tx_lowering *l, tx_span span, const tx_value *operands, int count, int k,
                         tx_value *members) {
  for (int at = 0; at < count; at++) {
    members[at] = tx_is_group(operands[at]) ? tx_member_at(l, span, operands[at], k) : operands[at];
    if (tx_is_group(operands[at]))
      l->member = tx_member_name(operands[at].part, k);
  }
}

static tx_value map(tx_lowering *l, const tx_syntax *node, tx_operation *operation, tx_value *operands,
                    int count, bool backwards) {
  if (!tx_any_group(operands, count))
    return operation(l, node, operands);
  const char *outer = l->member;
  tx_value result = tx_join_groups(l, node->span, operands, count);
  tx_value *members = TX_NEW_ARRAY(l->context, tx_value, count);
  const int *order = backwards ? tx_last_named_first(l, result.part) : NULL;
  for (int step = 0; step < result.part->count; step++) {
    int k = order ? order[step] : step;
    if (!tx_is_float_member(result.part, k))
      continue;
    enter_member(l, node->span, operands, count, k, members);
    result.members[k] = operation(l, node, members);
  }
  l->member = outer;
  return result;
}

tx_value tx_map_members(tx_lowering *l, const tx_syntax *node, tx_operation *operation, tx_value *operands,
                        int count) {
  return map(l, node, operation, operands, count, false);
}

tx_value tx_map_members_backwards(tx_lowering *l, const tx_syntax *node, tx_operation *operation,
                                  tx_value *operands, int count) {
  return map(l, node, operation, operands, count, true);
}

static void store_results(tx_lowering *l, const tx_syntax *call, tx_values results, tx_values groups, int k) {
  if (results.count != groups.count)
    tx_reject(l, call->name_span, NULL, "`%s` has %d result%s for one member, but %d for another", call->name,
              groups.count, groups.count == 1 ? "" : "s", results.count);
  for (int at = 0; at < results.count; at++) {
    if (!results.items[at].expr)
      tx_reject(l, call->name_span, NULL, "`%s` gives a %s, and a member must be a tensor", call->name,
                results.items[at].text ? "string" : "group");
    groups.items[at].members[k] = results.items[at];
  }
}

tx_values tx_call_on_members(tx_lowering *l, const tx_syntax *node, tx_member_call *call,
                             const tx_value *operands, int count) {
  const char *outer = l->member;
  tx_value joined = tx_join_groups(l, node->span, operands, count);
  tx_value *members = TX_NEW_ARRAY(l->context, tx_value, count);
  tx_values groups = {0};
  for (int k = 0; k < joined.part->count; k++) {
    if (!tx_is_float_member(joined.part, k))
      continue;
    enter_member(l, node->span, operands, count, k, members);
    tx_values results = call(l, node, members);
    for (int wanted = groups.count ? 0 : results.count; wanted > 0; wanted--)
      TX_PUSH(l->context, groups, with_own_members(l, node->span, joined));
    store_results(l, node, results, groups, k);
  }
  l->member = outer;
  if (groups.count == 0)
    tx_reject(l, node->span, NULL, "`%s` has no float member to call `%s` on", tx_group_path(l, joined.part),
              node->name);
  return groups;
}

tx_value tx_materialize_members(tx_lowering *l, const char *name, tx_span span, tx_value group) {
  if (!group.members)
    return group;
  group = with_own_members(l, span, group);
  for (int k = 0; k < group.part->count; k++)
    group.members[k] = tx_materialize_as(
        l, tx_format(l->context, "%s.%s", name, tx_member_name(group.part, k)), span, group.members[k]);
  return group;
}

// ---- Sums

static tx_value sum_of_elements(tx_lowering *l, tx_span span, tx_value tensor) {
  tx_exprs indices = {0};
  for (int k = 0; k < tensor.rank; k++)
    TX_PUSH(l->context, indices, tx_fresh_index(l->graph, tensor.shape[k]));
  tx_value sum = tx_promote(l, span, TX_RULE_SUM, &tensor, 1, NULL);
  sum.expr = tx_element_at(l, tensor, indices.items);
  return tx_reduce(l, span, TX_COMBINE_SUM, sum, indices);
}

tx_value tx_total(tx_lowering *l, tx_span span, tx_value value) {
  if (!tx_is_group(value))
    return sum_of_elements(l, span, value);
  tx_require_members(l, span, value.part);
  tx_spend(l, span, value.part->count);
  tx_value total = {0};
  for (int k = 0; k < value.part->count; k++)
    if (tx_is_float_member(value.part, k)) {
      tx_value sum = sum_of_elements(l, span, tx_member_at(l, span, value, k));
      total = total.expr ? tx_apply_operator(l, span, "+", (tx_value[]){total, sum}, 2) : sum;
    }
  // As an expression, it would be added up again by every member that it scales.
  return total.expr ? tx_materialize(l, span, total) : tx_number(tx_zero(l->graph, TX_F64));
}
