// `setting`: a value from the config.json beside a group's checkpoint.
#include "frontend/semantics/lowering.h"
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

static const tx_config *config_of(const tx_lowering *l, const char *group) {
  for (int k = 0; k < l->bindings->config_count; k++)
    if (strcmp(l->bindings->configs[k].group, group) == 0)
      return &l->bindings->configs[k];
  return NULL;
}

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
  const tx_statement *group = tx_group_of(tx_lower_part(l, arguments[0], "the first argument of `setting`"));
  const char *key = tx_lower_string(l, arguments[1], "the name of a setting");
  const tx_config *config = config_of(l, group->name);
  if (config && config->problem)
    tx_reject(l, call->span, NULL, "cannot read %s: %s", config->path, config->problem);
  const json_t *json = config ? find(l->context, config->settings, key) : NULL;
  if (json_is_object(json) || json_is_array(json))
    tx_reject(l, arguments[1]->span, "a dot leads to what it holds, as in \"rope.factor\" or \"depths.0\"",
              "`%s` is an %s in %s, not a number, a bool or a string", tx_printable(l->context, key),
              json_is_object(json) ? "object" : "array", config->path);
  tx_map_put(l->context, json ? &l->configured_groups : &l->defaulted_groups, group, group);
  if (json && !json_is_null(json))
    return value_of(l, json);
  if (call->items.count < 3)
    reject_absent(l, arguments[1]->span, group->name, config, key);
  tx_value fallback = tx_lower_any(l, arguments[json ? call->items.count - 1 : 2]);
  fallback.from_setting = true;
  return fallback;
}

// A checkpoint that has lost its config.json still runs, perhaps as another model.
static void warn_of_defaults(tx_lowering *l, const tx_statement *group) {
  const tx_config *config = config_of(l, group->name);
  const char *lack = !config             ? tx_format(l->context, "`%s` is not bound to a file", group->name)
                     : !config->settings ? tx_format(l->context, "there is no %s", config->path)
                                         : tx_format(l->context, "%s has none of them", config->path);
  const char *message = tx_format(l->context, "every setting has the program's default, since %s", lack);
  // Not by tx_remark_at, which would let this hide the note on skipped layers.
  tx_remark_add(l->context,
                tx_describe_at(l->context, group->span, "warning", message,
                               "those may not suit this checkpoint; its own config.json belongs beside it"));
}

void tx_warn_of_defaults(tx_lowering *l) {
  TX_EACH (group, l->module->main->statements)
    if (tx_map_get(&l->defaulted_groups, *group) && !tx_map_get(&l->configured_groups, *group))
      warn_of_defaults(l, *group);
}
