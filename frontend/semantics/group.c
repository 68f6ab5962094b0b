#include "frontend/semantics/group.h"
#include "base/writer.h"
#include "frontend/semantics/bindings.h"
#include <ctype.h>
#include <string.h>

enum { MEMBERS_LISTED = 8 };

static tx_group_node *add_member(tx_lowering *l, tx_group_node *part, const char *name) {
  tx_group_node *member = tx_map_get_text(&part->by_name, name);
  if (member)
    return member;
  member = TX_NEW(l->context, tx_group_node);
  *member = (tx_group_node){.group = part->group, .parent = part, .name = name};
  tx_map_put_text(l->context, &part->by_name, name, member);
  TX_PUSH(l->context, part->members, member);
  return member;
}

tx_value tx_group_value(tx_lowering *l, const tx_statement *declaration) {
  tx_group *group = TX_NEW(l->context, tx_group);
  *group = (tx_group){.declaration = declaration, .root = {.group = group, .name = declaration->name}};
  TX_PUSH(l->context, l->groups, group);
  TX_EACH (config, l->bindings->configs)
    if (strcmp(config->group, declaration->name) == 0)
      group->config = config;
  TX_EACH (tensor, l->bindings->tensors) {
    if (!tensor->group || strcmp(tensor->group, declaration->name) != 0)
      continue;
    tx_group_node *part = &group->root;
    for (char *rest = tx_format(l->context, "%s", tensor->name); rest;)
      part = add_member(l, part, strsep(&rest, "."));
    part->tensor = tensor;
    TX_PUSH(l->context, group->tensors, part);
  }
  return (tx_value){.part = &group->root};
}

static bool is_numbered(const char *name) { return isdigit((unsigned char)name[0]) || name[0] == '-'; }

bool tx_is_digits(const char *text) { return *text && !text[strspn(text, "0123456789")]; }

static bool is_word(const char *name) {
  for (const unsigned char *at = (const unsigned char *)name; *at; at++)
    if (!isalnum(*at) && *at != '_' && *at < 0x80)
      return false;
  return *name && !is_numbered(name);
}

// As a program would write it.
static const char *path_of(const tx_lowering *l, const tx_group_node *part) {
  const char *path = "";
  for (; part->parent; part = part->parent)
    path = tx_is_digits(part->name) ? tx_format(l->context, "[%s]%s", part->name, path)
           : is_word(part->name)    ? tx_format(l->context, ".%s%s", part->name, path)
                                    : tx_format(l->context, "[\"%s\"]%s", part->name, path);
  return tx_format(l->context, "%s%s", part->name, path);
}

const char *tx_group_hint(const tx_lowering *l, const tx_group_node *part) {
  if (part->members.count == 0 && part->parent)
    return "it is a tensor";
  if (part->members.count == 0)
    return tx_format(l->context, "bind a checkpoint to it, as with `-i %s=PATH`", part->name);
  tx_writer text = {.context = l->context};
  tx_write(&text, "`%s` has", path_of(l, part));
  for (int k = 0; k < part->members.count && k < MEMBERS_LISTED; k++)
    tx_write(&text, "%s `%s`", k ? "," : "", tx_printable(l->context, part->members.items[k]->name));
  if (part->members.count > MEMBERS_LISTED)
    tx_write(&text, " and %d more", part->members.count - MEMBERS_LISTED);
  return tx_written(&text);
}

// As the checkpoint spells it.
static const char *dotted_name(const tx_lowering *l, const tx_group_node *part, const char *name) {
  for (; part->parent; part = part->parent)
    name = tx_format(l->context, "%s.%s", part->name, name);
  return name;
}

static bool differs_only_in_numbers(const char *a, const char *b) {
  for (;; a++, b++) {
    size_t a_digits = strspn(a, "0123456789"), b_digits = strspn(b, "0123456789");
    a += a_digits;
    b += b_digits;
    if (*a != *b || !a_digits != !b_digits || !*a)
      return *a == *b && !a_digits == !b_digits;
  }
}

static bool ends_with_name(const char *whole, const char *end) {
  size_t length = strlen(whole), end_length = strlen(end);
  return length > end_length && whole[length - end_length - 1] == '.' &&
         strcmp(whole + length - end_length, end) == 0;
}

static bool leads_to(const char *start, const char *whole) {
  return strncmp(whole, start, strlen(start)) == 0 && whole[strlen(start)] == '.';
}

// `wanted` may be just the start of a name, so it is compared with every start. The same name behind a prefix
// is the best guess, and the same tensor of another layer the last, though it is only a digit away.
static const char *nearest_tensor(const tx_lowering *l, const tx_group_node *part, const char *wanted) {
  tx_speller any = {.wanted = wanted}, respelt = any;
  tx_map tensors = {0}; // by a start, the first name that has it
  TX_EACH (each, part->group->tensors) {
    const char *name = tx_printable(l->context, (*each)->tensor->name);
    for (size_t length = 1; length <= strlen(name); length++) {
      const char *start =
          name[length] == '.' || !name[length] ? tx_copy_text(l->context, name, length) : NULL;
      if (!start || tx_map_get_text(&tensors, start) || leads_to(start, wanted))
        continue;
      if (ends_with_name(start, wanted))
        return name;
      tx_map_put_text(l->context, &tensors, start, name);
      tx_speller_offer(&any, start);
      if (!differs_only_in_numbers(start, wanted))
        tx_speller_offer(&respelt, start);
    }
  }
  const char *start = respelt.best ? respelt.best : any.nearest;
  return start ? tx_map_get_text(&tensors, start) : NULL;
}

// Checkpoints of one model often differ by a prefix, such as `transformer.`, so look one level down too.
static _Noreturn void reject_member(const tx_lowering *l, tx_span span, const tx_group_node *part,
                                    const char *name) {
  tx_speller speller = {.wanted = name};
  const tx_group_node *nearest = NULL;
  TX_EACH (member, part->members) {
    tx_speller_offer(&speller, (*member)->name);
    if (!nearest)
      nearest = tx_map_get_text(&(*member)->by_name, name);
  }
  if (speller.best && !is_numbered(name))
    nearest = tx_map_get_text(&part->by_name, speller.best);
  const char *hint =
      nearest ? tx_format(l->context, "did you mean `%s`?", tx_printable(l->context, path_of(l, nearest)))
              : tx_group_hint(l, part);
  const char *wanted = dotted_name(l, part, name), *tensor = nearest_tensor(l, part, wanted);
  if (tensor)
    hint = tx_format(l->context, "the checkpoint has no `%s`; the nearest name in it is `%s`\nhint: %s",
                     wanted, tensor, hint);
  tx_reject(l, span, hint,
            part->members.count || part->parent ? "`%s` has no member `%s`"
                                                : "the group `%s` is empty, so it has no member `%s`",
            path_of(l, part), name);
}

static tx_stage *add_parameter(tx_lowering *l, tx_span span, const tx_group_node *member) {
  const tx_known_tensor *tensor = member->tensor;
  const tx_statement *group = member->group->declaration;
  const tx_expr *shape = tx_known_shape(l, tensor);
  tx_set_shape(l, span, &(tx_value){0}, shape, tensor->rank);
  tx_parameter parameter = {.name = tx_format(l->context, "%s.%s", group->name, tensor->name),
                            .group = group->name,
                            .member = tx_copy_text(l->context, tensor->name, strlen(tensor->name)),
                            .kind = TX_PARAMETER_WEIGHTS};
  tx_dtype type = group->type && tx_is_float(tensor->type) ? tx_type_of(l, group) : tensor->type;
  tx_stage *stage = tx_stage_parameter(l->graph, parameter, type, shape, tensor->rank);
  stage->span = span;
  return stage;
}

tx_value tx_member(tx_lowering *l, tx_span span, const tx_group_node *part, const char *name) {
  char *rest = tx_format(l->context, "%s", name);
  tx_group_node *member;
  do {
    const char *step = strsep(&rest, ".");
    if (!(member = tx_map_get_text(&part->by_name, step)))
      reject_member(l, span, part, step);
    member->named = true;
    member->parent->numbered_member_named |= tx_is_digits(step);
    part = member;
  } while (rest);
  if (member->tensor && !member->stage)
    member->stage = add_parameter(l, span, member);
  tx_value value = member->stage ? tx_stage_value(l, member->stage) : (tx_value){0};
  value.part = member->members.count ? member : NULL;
  return value;
}

// ---- Remarks

// Published checkpoints hold buffers that no program wants, so an unused tensor alone is not worth a word.
// But where `layers.15` is named and `layers.16` never is, a size is probably too small. Gives the latter.
static const tx_group_node *skipped_layer_of(const tx_group_node *part) {
  while (part->parent->parent && !part->parent->named)
    part = part->parent;
  return !part->named && tx_is_digits(part->name) && part->parent->numbered_member_named ? part : NULL;
}

static void note_skipped_layers(tx_lowering *l, const tx_group *group) {
  tx_context *context = l->context;
  int unused = 0;
  const tx_group_node *first = NULL; // of the tensors in skipped layers
  TX_EACH (each, group->tensors) {
    unused += !(*each)->stage;
    if (skipped_layer_of(*each) && (!first || strverscmp((*each)->tensor->name, first->tensor->name) < 0))
      first = *each;
  }
  if (!first)
    return;
  const char *message =
      tx_format(context, "the program never uses %d of the %d tensors in `%s`, such as `%s`", unused,
                group->tensors.count, group->root.name, tx_printable(context, first->tensor->name));
  const char *hint = tx_format(context, "it leaves out all of `%s`; is the number of layers too small?",
                               tx_printable(context, path_of(l, skipped_layer_of(first))));
  tx_remark_at(l, group->declaration->span, "note", message, hint);
}

// A checkpoint that has lost its config.json still runs, perhaps as another model.
static void warn_of_defaults(tx_lowering *l, const tx_group *group) {
  const tx_config *config = group->config;
  const char *lack = !config ? tx_format(l->context, "`%s` is not bound to a file", group->root.name)
                     : !config->settings ? tx_format(l->context, "there is no %s", config->path)
                                         : tx_format(l->context, "%s has none of them", config->path);
  const char *message = tx_format(l->context, "every setting has the program's default, since %s", lack);
  // Not by tx_remark_at, which would let this hide the note on skipped layers.
  tx_remark_add(l->context,
                tx_describe_at(l->context, group->declaration->span, "warning", message,
                               "those may not suit this checkpoint; its own config.json belongs beside it"));
}

void tx_remark_on_groups(tx_lowering *l) {
  TX_EACH (group, l->groups)
    if ((*group)->lacked_a_setting && !(*group)->had_a_setting)
      warn_of_defaults(l, *group);
  TX_EACH (group, l->groups)
    note_skipped_layers(l, *group);
}
