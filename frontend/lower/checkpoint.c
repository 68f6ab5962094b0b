// The built-ins that ask about a group's checkpoint, and about the config.json beside it.
#include "frontend/lower/call.h"
#include "frontend/lower/expression.h"
#include "frontend/semantics/group.h"
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static const tx_group_node *lower_part(tx_lowering *l, const tx_syntax *node, const char *role) {
  const tx_group_node *part = tx_lower_whole(l, node, role).part;
  if (!part)
    tx_reject(l, node->span, "a group is declared as `weights model.*`",
              "%s must be a group or a part of one, and `%s` is neither", role, tx_quote(l, node));
  return part;
}

tx_value tx_lower_has(tx_lowering *l, const tx_syntax *call) {
  const tx_group_node *part = lower_part(l, call->items.items[0], "the first argument of `has`");
  char *rest = tx_format(l->context, "%s", tx_lower_key(l, call->items.items[1], "the number of a member"));
  while (part && rest)
    part = tx_map_get_text(&part->by_name, strsep(&rest, "."));
  return tx_number(tx_boolean(l->graph, part != NULL));
}

// Whether the name has one of these between its dots.
static bool is_ignored(const tx_lowering *l, const char *name, tx_tensor_names ignored) {
  const char *dotted = tx_format(l->context, ".%s.", name);
  TX_EACH (word, ignored)
    if (strstr(dotted, *word))
      return true;
  return false;
}

tx_value tx_lower_unused(tx_lowering *l, const tx_syntax *call) {
  TX_VECTOR(const tx_group_node *) parts = {0};
  TX_PUSH(l->context, parts, lower_part(l, call->items.items[0], "the first argument of `unused`"));
  tx_tensor_names ignored = {0};
  for (int k = 1; k < call->items.count; k++)
    TX_PUSH(l->context, ignored,
            tx_format(l->context, ".%s.", tx_lower_string(l, call->items.items[k], "a name to pass over")));
  const char *first = NULL;
  for (int k = 0; k < parts.count; k++) {
    const tx_group_node *part = parts.items[k];
    tx_spend(l, call->span, 1);
    if (part->tensor && !part->named_at && (!first || strverscmp(part->tensor->name, first) < 0) &&
        !is_ignored(l, part->tensor->name, ignored))
      first = part->tensor->name;
    TX_EACH (member, part->members)
      TX_PUSH(l->context, parts, *member);
  }
  return (tx_value){.text = first ? first : ""};
}

// ---- Settings

static const json_t *child(const json_t *parent, const char *name) {
  if (!json_is_array(parent))
    return json_object_get(parent, name);
  return tx_is_digits(name) ? json_array_get(parent, strtoul(name, NULL, 10)) : NULL;
}

// A dot leads into an object or an array, unless there is a key with that dot in it.
static const json_t *find(tx_context *context, const json_t *value, const char *key) {
  char *rest = tx_copy_text(context, key, strlen(key));
  while (value && rest)
    value = child(value, strsep(&rest, child(value, rest) ? "" : "."));
  return value;
}

// Keys of the innermost object that the key does lead to.
static const char *spelling_hint(const tx_lowering *l, const json_t *root, const char *key) {
  const char *dot = strrchr(key, '.');
  json_t *parent =
      (json_t *)(dot ? find(l->context, root, tx_copy_text(l->context, key, (size_t)(dot - key))) : root);
  tx_speller speller = {.wanted = dot ? dot + 1 : key};
  for (void *at = json_object_iter(parent); at; at = json_object_iter_next(parent, at))
    if (!json_is_null(json_object_iter_value(at)))
      tx_speller_offer(&speller, tx_printable(l->context, json_object_iter_key(at)));
  return tx_spelling_hint(l->context, &speller, "a third argument gives it a default");
}

static _Noreturn void reject_absent(const tx_lowering *l, tx_span span, const char *group,
                                    const tx_config *config, const char *key) {
  const char *shown = tx_printable(l->context, key);
  if (!config)
    tx_reject(l, span, tx_format(l->context, "bind a checkpoint to it, as with `-i %s=PATH`", group),
              "`%s` has no config.json, so it has no setting `%s`", group, shown);
  if (!config->settings)
    tx_reject(l, span, "it comes with the checkpoint", "there is no %s, for the setting `%s`", config->path,
              shown);
  tx_reject(l, span, spelling_hint(l, config->settings, key), "%s has no setting `%s`", config->path, shown);
}

static tx_value value_of(tx_lowering *l, const json_t *json) {
  if (json_is_string(json))
    return (tx_value){.text = tx_format(l->context, "%s", json_string_value(json))};
  tx_value number = tx_number(json_is_boolean(json)   ? tx_boolean(l->graph, json_is_true(json))
                              : json_is_integer(json) ? tx_integer(l->graph, json_integer_value(json))
                                                      : tx_real(l->graph, TX_F64, json_real_value(json)));
  number.from_setting = true;
  return number;
}

tx_value tx_lower_setting(tx_lowering *l, const tx_syntax *call) {
  tx_syntax *const *arguments = call->items.items;
  tx_group *group = lower_part(l, arguments[0], "the first argument of `setting`")->group;
  const char *key = tx_lower_string(l, arguments[1], "the name of a setting");
  const tx_config *config = group->config;
  if (config && config->problem)
    tx_reject(l, call->span, NULL, "cannot read %s: %s", config->path, config->problem);
  const json_t *json = config ? find(l->context, config->settings, key) : NULL;
  if (json_is_object(json) || json_is_array(json))
    tx_reject(l, arguments[1]->span, "a dot leads to what it holds, as in \"rope.factor\" or \"depths.0\"",
              "`%s` is an %s in %s, not a number, a bool or a string", tx_printable(l->context, key),
              json_is_object(json) ? "object" : "array", config->path);
  group->had_a_setting |= json != NULL;
  group->lacked_a_setting |= json == NULL;
  if (json && !json_is_null(json))
    return value_of(l, json);
  if (call->items.count < 3)
    reject_absent(l, arguments[1]->span, group->root.name, config, key);
  tx_value fallback = tx_lower_any(l, arguments[json ? call->items.count - 1 : 2]);
  fallback.from_setting = true;
  return fallback;
}
