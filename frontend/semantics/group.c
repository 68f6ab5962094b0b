// A group is the tree that a checkpoint's dotted names spell. A tensor in it becomes a parameter when the
// program first names it.
#include "base/writer.h"
#include "frontend/semantics/lowering.h"
#include <ctype.h>
#include <inttypes.h>
#include <string.h>

enum { MEMBERS_LISTED = 8, LONGEST_JOINED = 4096 };

typedef struct tx_part {
  const tx_statement *group;
  struct tx_part *parent;
  const char *name;
  tx_map by_name;
  TX_VECTOR(struct tx_part *) members;
  const tx_known_tensor *tensor;
  tx_stage *stage;
  bool named, numbered_member_named; // by the program
} tx_part;

static tx_part *add_member(tx_lowering *l, tx_part *part, const char *name) {
  tx_part *member = tx_map_get_text(&part->by_name, name);
  if (member)
    return member;
  member = TX_NEW(l->context, tx_part);
  *member = (tx_part){.group = part->group, .parent = part, .name = name};
  tx_map_put_text(l->context, &part->by_name, name, member);
  TX_PUSH(l->context, part->members, member);
  return member;
}

tx_value tx_group_value(tx_lowering *l, const tx_statement *declaration) {
  tx_part *root = TX_NEW(l->context, tx_part);
  *root = (tx_part){.group = declaration, .name = declaration->name};
  for (int k = 0; k < l->bindings->tensor_count; k++) {
    const tx_known_tensor *tensor = &l->bindings->tensors[k];
    if (!tensor->group || strcmp(tensor->group, declaration->name) != 0)
      continue;
    tx_part *part = root;
    for (char *rest = tx_copy_text(l->context, tensor->name, strlen(tensor->name)); rest;)
      part = add_member(l, part, strsep(&rest, "."));
    part->tensor = tensor;
    TX_PUSH(l->context, l->group_tensors, part);
  }
  return (tx_value){.part = root};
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
static const char *path_of(const tx_lowering *l, const tx_part *part) {
  const char *path = "";
  for (; part->parent; part = part->parent)
    path = tx_is_digits(part->name) ? tx_format(l->context, "[%s]%s", part->name, path)
           : is_word(part->name)    ? tx_format(l->context, ".%s%s", part->name, path)
                                    : tx_format(l->context, "[\"%s\"]%s", part->name, path);
  return tx_format(l->context, "%s%s", part->name, path);
}

const char *tx_part_hint(const tx_lowering *l, const tx_part *part) {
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
static const char *dotted_name(const tx_lowering *l, const tx_part *part, const char *name) {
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
static const char *nearest_tensor(const tx_lowering *l, const tx_part *part, const char *wanted) {
  tx_speller any = {.wanted = wanted}, respelt = any;
  tx_map tensors = {0}; // by a start, the first name that has it
  for (int k = 0; k < l->bindings->tensor_count; k++) {
    const tx_known_tensor *tensor = &l->bindings->tensors[k];
    if (!tensor->group || strcmp(tensor->group, part->group->name) != 0)
      continue;
    const char *name = tx_printable(l->context, tensor->name);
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

static const char *with_nearest_tensor(const tx_lowering *l, const tx_part *part, const char *name,
                                       const char *hint) {
  const char *wanted = dotted_name(l, part, name), *nearest = nearest_tensor(l, part, wanted);
  return nearest
             ? tx_format(l->context, "the checkpoint has no `%s`; the nearest name in it is `%s`\nhint: %s",
                         wanted, nearest, hint)
             : hint;
}

// Checkpoints of one model often differ by a prefix, such as `transformer.`, so look one level down too.
static _Noreturn void reject_member(const tx_lowering *l, tx_span span, const tx_part *part,
                                    const char *name) {
  tx_speller speller = {.wanted = name};
  const tx_part *nearest = NULL;
  TX_EACH (member, part->members) {
    tx_speller_offer(&speller, (*member)->name);
    if (!nearest)
      nearest = tx_map_get_text(&(*member)->by_name, name);
  }
  if (speller.best && !is_numbered(name))
    nearest = tx_map_get_text(&part->by_name, speller.best);
  const char *hint =
      nearest ? tx_format(l->context, "did you mean `%s`?", tx_printable(l->context, path_of(l, nearest)))
              : tx_part_hint(l, part);
  tx_reject(l, span, with_nearest_tensor(l, part, name, hint),
            part->members.count || part->parent ? "`%s` has no member `%s`"
                                                : "the group `%s` is empty, so it has no member `%s`",
            path_of(l, part), name);
}

static tx_stage *add_parameter(tx_lowering *l, tx_span span, const tx_part *member) {
  const tx_known_tensor *tensor = member->tensor;
  const tx_statement *group = member->group;
  tx_expr *shape = TX_NEW_ARRAY(l->context, tx_expr, tensor->rank);
  for (int k = 0; k < tensor->rank; k++)
    shape[k] = tx_integer(l->graph, tensor->shape[k]);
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

static tx_part *named_member(tx_lowering *l, tx_span span, const tx_part *part, const char *name) {
  tx_part *member = tx_map_get_text(&part->by_name, name);
  if (!member)
    reject_member(l, span, part, name);
  member->named = true;
  member->parent->numbered_member_named |= tx_is_digits(name);
  return member;
}

tx_value tx_member(tx_lowering *l, tx_span span, const tx_part *part, const char *name) {
  char *rest = tx_copy_text(l->context, name, strlen(name));
  tx_part *member = named_member(l, span, part, strsep(&rest, "."));
  while (rest)
    member = named_member(l, span, member, strsep(&rest, "."));
  if (member->tensor && !member->stage)
    member->stage = add_parameter(l, span, member);
  tx_value value = member->stage ? tx_stage_value(l, member->stage) : (tx_value){0};
  value.part = member->members.count ? member : NULL;
  return value;
}

// ---- Questions about a group

const tx_statement *tx_group_of(const tx_part *part) { return part->group; }

const tx_part *tx_lower_part(tx_lowering *l, const tx_syntax *node, const char *role) {
  const tx_part *part = tx_lower_whole(l, node, role).part;
  if (!part)
    tx_reject(l, node->span, "a group is declared as `weights model.*`",
              "%s must be a group or a part of one, and `%s` is neither", role, tx_quote(l, node));
  return part;
}

static const char *as_text(tx_lowering *l, const tx_syntax *node, const char *role) {
  tx_value value = tx_lower_whole(l, node, role);
  return value.text ? value.text : tx_format(l->context, "%" PRId64, tx_constant_of(l, node, value, role));
}

const char *tx_lower_key(tx_lowering *l, const tx_syntax *node) {
  return as_text(l, node, "the number of a member");
}

tx_value tx_lower_joined(tx_lowering *l, const tx_syntax *call) {
  tx_writer joined = {.context = l->context};
  TX_EACH (piece, call->items) {
    tx_write(&joined, "%s", as_text(l, *piece, "a number in `string`"));
    if (joined.length > LONGEST_JOINED)
      tx_reject(l, call->span, NULL, "`string` can make at most %d bytes", LONGEST_JOINED);
  }
  tx_spend(l, call->span, (int)joined.length / 64);
  return (tx_value){.text = tx_written(&joined)};
}

tx_value tx_lower_has(tx_lowering *l, const tx_syntax *call) {
  const tx_part *part = tx_lower_part(l, call->items.items[0], "the first argument of `has`");
  char *rest = tx_format(l->context, "%s", tx_lower_key(l, call->items.items[1]));
  while (part && rest)
    part = tx_map_get_text(&part->by_name, strsep(&rest, "."));
  return tx_number(tx_boolean(l->graph, part != NULL));
}

// Whether the name has one of these between its dots.
static bool is_excused(const tx_lowering *l, const char *name, tx_tensor_names excuses) {
  const char *dotted = tx_format(l->context, ".%s.", name);
  TX_EACH (excuse, excuses)
    if (strstr(dotted, *excuse))
      return true;
  return false;
}

tx_value tx_lower_unused(tx_lowering *l, const tx_syntax *call) {
  TX_VECTOR(const tx_part *) parts = {0};
  TX_PUSH(l->context, parts, tx_lower_part(l, call->items.items[0], "the first argument of `unused`"));
  tx_tensor_names excuses = {0};
  for (int k = 1; k < call->items.count; k++)
    TX_PUSH(l->context, excuses,
            tx_format(l->context, ".%s.", tx_lower_string(l, call->items.items[k], "a name to pass over")));
  const char *first = NULL;
  for (int k = 0; k < parts.count; k++) {
    const tx_part *part = parts.items[k];
    tx_spend(l, call->span, 1);
    if (part->tensor && !part->stage && (!first || strverscmp(part->tensor->name, first) < 0) &&
        !is_excused(l, part->tensor->name, excuses))
      first = part->tensor->name;
    TX_EACH (member, part->members)
      TX_PUSH(l->context, parts, *member);
  }
  return (tx_value){.text = first ? first : ""};
}

// ---- Layers that go unused

// Published checkpoints hold buffers that no program wants, so an unused tensor alone is not worth a word.
// But where `layers.15` is named and `layers.16` never is, a size is probably too small. Gives the latter.
static const tx_part *skipped_layer_of(const tx_part *part) {
  while (part->parent->parent && !part->parent->named)
    part = part->parent;
  return !part->named && tx_is_digits(part->name) && part->parent->numbered_member_named ? part : NULL;
}

typedef struct {
  int total, unused;
  const tx_part *first; // of the tensors in skipped layers
} census;

static census take_census(const tx_lowering *l, const tx_statement *group) {
  census census = {0};
  TX_EACH (each, l->group_tensors) {
    const tx_part *part = *each;
    if (part->group != group)
      continue;
    census.total++;
    census.unused += !part->stage;
    if (skipped_layer_of(part) &&
        (!census.first || strverscmp(part->tensor->name, census.first->tensor->name) < 0))
      census.first = part;
  }
  return census;
}

static void note_skipped_layers(tx_lowering *l, const tx_statement *group) {
  tx_context *context = l->context;
  census census = take_census(l, group);
  if (!census.first)
    return;
  const char *message =
      tx_format(context, "the program never uses %d of the %d tensors in `%s`, such as `%s`", census.unused,
                census.total, group->name, tx_printable(context, census.first->tensor->name));
  const char *hint = tx_format(context, "it leaves out all of `%s`; is the number of layers too small?",
                               tx_printable(context, path_of(l, skipped_layer_of(census.first))));
  tx_remark_at(l, group->span, "note", message, hint);
}

void tx_note_skipped_layers(tx_lowering *l) {
  TX_EACH (statement, l->module->main->statements)
    if ((*statement)->kind == TX_STATEMENT_DECLARE && (*statement)->declares == TX_DECLARED_GROUP)
      note_skipped_layers(l, *statement);
}
