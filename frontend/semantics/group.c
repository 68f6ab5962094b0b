#include "frontend/semantics/group.h"
#include "base/writer.h"
#include "frontend/semantics/bindings.h"
#include "frontend/text.h"
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MEMBERS_LISTED = 8 };

// ---- Messages

static bool is_numbered(const char *name) { return isdigit((unsigned char)name[0]) || name[0] == '-'; }

bool tx_is_digits(const char *text) { return *text && !text[strspn(text, "0123456789")]; }

static bool is_word(const char *name) {
  for (const unsigned char *at = (const unsigned char *)name; *at; at++)
    if (!isalnum(*at) && *at != '_' && *at < 0x80)
      return false;
  return *name && !is_numbered(name);
}

const char *tx_group_path(const tx_lowering *l, const tx_group_node *part) {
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
  tx_write(&text, "`%s` has", tx_group_path(l, part));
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
  const char *hint = nearest ? tx_format(l->context, "did you mean `%s`?",
                                         tx_printable(l->context, tx_group_path(l, nearest)))
                             : tx_group_hint(l, part);
  const char *wanted = dotted_name(l, part, name), *tensor = nearest_tensor(l, part, wanted);
  if (tensor)
    hint = tx_format(l->context, "the checkpoint has no `%s`; the nearest name in it is `%s`\nhint: %s",
                     wanted, tensor, hint);
  tx_reject(l, span, hint,
            part->members.count || part->parent ? "`%s` has no member `%s`"
                                                : "the group `%s` is empty, so it has no member `%s`",
            tx_group_path(l, part), name);
}

void tx_require_members(const tx_lowering *l, tx_span span, const tx_group_node *part) {
  if (part->count == 0)
    tx_reject(l, span, tx_group_hint(l, part), "the group `%s` is empty", part->name);
}

// ---- Members

tx_group_node *tx_tensor_at(const tx_group_node *part, int k) {
  return part->group->tensors.items[part->first + k];
}

const char *tx_member_name(const tx_group_node *part, int k) {
  return tx_tensor_at(part, k)->tensor->name + part->name_start;
}

bool tx_is_float_member(const tx_group_node *part, int k) {
  return tx_is_float(tx_tensor_at(part, k)->tensor->type);
}

static int by_naming(const void *a, const void *b, void *part) {
  int first = *(const int *)a, second = *(const int *)b;
  int64_t later = tx_tensor_at(part, second)->named_at - tx_tensor_at(part, first)->named_at;
  return later ? (int)later : first - second;
}

const int *tx_last_named_first(tx_lowering *l, const tx_group_node *part) {
  int *order = TX_NEW_ARRAY(l->context, int, part->count);
  for (int k = 0; k < part->count; k++)
    order[k] = k;
  qsort_r(order, (size_t)part->count, sizeof *order, by_naming, (void *)part);
  return order;
}

tx_stage *tx_add_member_parameter(tx_lowering *l, tx_span span, const tx_group *owner,
                                  const tx_known_tensor *tensor) {
  const tx_statement *group = owner->declaration;
  const char *spelled = tx_as_utf8(l->context, tensor->name);
  if (strcmp(spelled, tensor->name) != 0) // as a .npz file allows, but no report or .safetensors file
    tx_reject(l, span, NULL, "the name of `%s.%s` is not UTF-8", group->name,
              tx_printable(l->context, spelled));
  const tx_expr *shape = tx_known_shape(l, tensor);
  tx_set_shape(l, span, &(tx_value){0}, shape, tensor->rank);
  tx_parameter parameter = {.name = tx_format(l->context, "%s.%s", group->name, tensor->name),
                            .group = group->name,
                            .member = tx_copy_text(l->context, tensor->name, strlen(tensor->name)),
                            .kind = tx_declares_state(group->declares) ? TX_PARAMETER_STATE
                                                                       : TX_PARAMETER_WEIGHTS};
  tx_dtype type = group->type && tx_is_float(tensor->type) ? tx_type_of(l, group) : tensor->type;
  tx_stage *stage = tx_stage_parameter(l->graph, parameter, type, shape, tensor->rank);
  stage->span = span;
  if (tx_type_bytes(tensor->type) == 1 && tx_type_bytes(type) > 1 && type != TX_F64 &&
      parameter.kind == TX_PARAMETER_WEIGHTS && tensor->is_in_checkpoint)
    tx_map_put(l->context, &l->widened, stage, tensor);
  return stage;
}

tx_value tx_member_at(tx_lowering *l, tx_span span, tx_value group, int k) {
  if (group.members && group.members[k].expr) {
    tx_value computed = group.members[k];
    computed.part = NULL;
    return computed;
  }
  tx_group_node *member = tx_tensor_at(group.part, k);
  if (!member->stage)
    member->stage = tx_add_member_parameter(l, span, member->group, member->tensor);
  return tx_stage_value(l, member->stage);
}

tx_value tx_member(tx_lowering *l, tx_span span, tx_value group, const char *name) {
  char *rest = tx_format(l->context, "%s", name);
  const tx_group_node *part = group.part;
  tx_group_node *member;
  do {
    const char *step = strsep(&rest, ".");
    if (!(member = tx_map_get_text(&part->by_name, step)))
      reject_member(l, span, part, step);
    member->named = true;
    member->parent->numbered_member_named |= tx_is_digits(step);
    part = member;
  } while (rest);
  tx_note_naming(l, member);
  int k = member->first - group.part->first;
  tx_value value = member->tensor ? tx_member_at(l, span, group, k) : (tx_value){0};
  value.part = member->members.count ? member : NULL;
  value.members = value.part && group.members ? group.members + k : NULL;
  return value;
}

// ---- Eight-bit members of a group that has a wider type

// The member that this node reads and converts back to its type in the checkpoint, or NULL.
static const tx_stage *narrowed_by(const tx_lowering *l, tx_expr node) {
  const tx_stage *stage =
      node->op == TX_OP_CONVERT && node->operands[0]->op == TX_OP_READ ? node->operands[0]->stage : NULL;
  const tx_known_tensor *tensor = stage ? tx_map_get(&l->widened, stage) : NULL;
  return tensor && tensor->type == node->target ? stage : NULL;
}

static void keep_wide(tx_lowering *l, const tx_stage *stage) {
  if (stage && tx_map_get(&l->widened, stage))
    tx_map_put(l->context, &l->widened, stage, NULL);
}

static void keep_wide_if_read(tx_lowering *l, tx_expr node) {
  if (node && node->op == TX_OP_READ)
    keep_wide(l, node->stage);
}

static void find_wide_uses(tx_lowering *l, const tx_stage *reader) {
  keep_wide(l, reader->base);
  keep_wide_if_read(l, reader->body);
  tx_exprs nodes = tx_stage_nodes(l->graph, reader);
  TX_EACH (node, nodes)
    for (int k = 0; k < (*node)->count && !narrowed_by(l, *node); k++)
      keep_wide_if_read(l, (*node)->operands[k]);
}

// A conversion to the type that has infinities stays, since it saturates them.
static tx_expr without_narrowing(void *l, tx_expr original, tx_expr node) {
  return narrowed_by(l, original) && original->target != TX_F8E5M2 ? node->operands[0] : node;
}

void tx_keep_members_narrow(tx_lowering *l) {
  if (l->widened.count == 0)
    return;
  TX_EACH (result, l->graph->results)
    keep_wide(l, result->stage);
  TX_EACH (stage, l->graph->stages)
    find_wide_uses(l, *stage);
  TX_EACH (stage, l->graph->stages) {
    const tx_known_tensor *tensor = tx_map_get(&l->widened, *stage);
    (*stage)->type = tensor ? tensor->type : (*stage)->type;
    tx_stage_rewrite(l->graph, *stage, without_narrowing, l);
  }
}

// ---- Declaring

int tx_compare_names(const char *a, const char *b) {
  for (;; a++, b++) {
    size_t a_length = strcspn(a, "."), b_length = strcspn(b, ".");
    bool a_number = strspn(a, "0123456789") == a_length, b_number = strspn(b, "0123456789") == b_length;
    if (a_number != b_number)
      return b_number - a_number;
    int by_length = (a_length > b_length) - (a_length < b_length);
    int by_text = strncmp(a, b, TX_MIN(a_length, b_length));
    if (by_length || by_text)
      return by_text && !(a_number && by_length) ? by_text : by_length;
    a += a_length;
    b += b_length;
    if (!*a || !*b)
      return *a - *b;
  }
}

static int by_name(const void *a, const void *b) {
  return tx_compare_names((*(tx_group_node *const *)a)->tensor->name,
                          (*(tx_group_node *const *)b)->tensor->name);
}

static tx_group_node *add_member(tx_lowering *l, tx_group_node *part, const char *name) {
  tx_group_node *member = tx_map_get_text(&part->by_name, name);
  if (member)
    return member;
  member = TX_NEW(l->context, tx_group_node);
  *member = (tx_group_node){
      .group = part->group, .parent = part, .name = name, .name_start = part->name_start + strlen(name) + 1};
  tx_map_put_text(l->context, &part->by_name, name, member);
  TX_PUSH(l->context, part->members, member);
  return member;
}

static void add_tensor(tx_lowering *l, tx_group *group, const tx_known_tensor *tensor) {
  tx_group_node *part = &group->root;
  for (char *rest = tx_format(l->context, "%s", tensor->name); rest;)
    part = add_member(l, part, strsep(&rest, "."));
  part->tensor = tensor;
  TX_PUSH(l->context, group->tensors, part);
}

// In this order the tensors of each part lie together.
static void sort_tensors(tx_group *group) {
  if (group->tensors.count)
    qsort(group->tensors.items, (size_t)group->tensors.count, sizeof(tx_group_node *), by_name);
  for (int k = 0; k < group->tensors.count; k++)
    for (tx_group_node *part = group->tensors.items[k]; part; part = part->parent)
      if (part->count++ == 0)
        part->first = k;
}

static const tx_known_tensor *tensor_like(tx_lowering *l, const tx_syntax *written, tx_value like, int k) {
  tx_known_tensor *tensor = tx_duplicate(l->context, tx_tensor_at(like.part, k)->tensor, 1, sizeof *tensor);
  tensor->name = tx_member_name(like.part, k);
  if (!like.members || !like.members[k].expr)
    return tensor;
  tx_value member = like.members[k];
  int64_t *shape = TX_NEW_ARRAY(l->context, int64_t, member.rank);
  for (int axis = 0; axis < member.rank; axis++) {
    if (!tx_is_constant(member.shape[axis]))
      tx_reject(l, written->span, NULL,
                "the shape of a state cannot depend on a bounded size, and `%s` is %s",
                tx_printable(l->context, tensor->name), tx_shape_text(l, member.shape, member.rank));
    shape[axis] = member.shape[axis]->value.integer;
  }
  tensor->rank = member.rank;
  tensor->shape = shape;
  return tensor;
}

static bool is_bound_to(const tx_known_tensor *tensor, const tx_group *group) {
  return tensor->group && strcmp(tensor->group, group->root.name) == 0;
}

static void check_bound_tensor(tx_lowering *l, const tx_group *group, const tx_known_tensor *given,
                               const tx_known_tensor *wanted) {
  const tx_syntax *like = group->declaration->value;
  const char *name = tx_printable(l->context, given->name);
  if (!wanted)
    tx_reject(l, like->span, NULL, "`%s` is given the member `%s`, which `%s` does not have",
              group->root.name, name, tx_quote(l, like));
  const char *shape = tx_known_shape_text(l, given), *wanted_shape = tx_known_shape_text(l, wanted);
  if (strcmp(shape, wanted_shape) != 0)
    tx_reject(l, like->span, NULL, "`%s.%s` is given as %s, but in `%s` that member is %s", group->root.name,
              name, shape, tx_quote(l, like), wanted_shape);
}

// Members may be bound one by one. But a file that lacks a float is from another model, not a wish for zeros.
static void check_bound_tensors(tx_lowering *l, const tx_group *group) {
  tx_map wanted = {0}, given = {0};
  for (int k = 0; k < group->root.count; k++)
    tx_map_put_text(l->context, &wanted, tx_member_name(&group->root, k),
                    tx_tensor_at(&group->root, k)->tensor);
  TX_EACH (tensor, l->bindings->tensors)
    if (is_bound_to(tensor, group)) {
      check_bound_tensor(l, group, tensor, tx_map_get_text(&wanted, tensor->name));
      tx_map_put_text(l->context, &given, tensor->name, tensor);
    }
  const tx_syntax *like = group->declaration->value;
  for (int k = 0; group->config && k < group->root.count; k++)
    if (tx_is_float_member(&group->root, k) && !tx_map_get_text(&given, tx_member_name(&group->root, k)))
      tx_reject(l, like->span, NULL, "the file of `%s` lacks the member `%s`, which `%s` has",
                group->root.name, tx_printable(l->context, tx_member_name(&group->root, k)),
                tx_quote(l, like));
}

tx_value tx_group_value(tx_lowering *l, const tx_statement *declaration, const tx_value *like) {
  tx_group *group = TX_NEW(l->context, tx_group);
  *group = (tx_group){.declaration = declaration, .root = {.group = group, .name = declaration->name}};
  TX_PUSH(l->context, l->groups, group);
  TX_EACH (config, l->bindings->configs)
    if (strcmp(config->group, declaration->name) == 0)
      group->config = config;
  TX_EACH (tensor, l->bindings->tensors)
    if (!like && is_bound_to(tensor, group))
      add_tensor(l, group, tensor);
  for (int k = 0; like && k < like->part->count; k++)
    add_tensor(l, group, tensor_like(l, declaration->value, *like, k));
  sort_tensors(group);
  if (like)
    check_bound_tensors(l, group);
  return (tx_value){.part = &group->root};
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
    unused += !(*each)->named_at;
    if (skipped_layer_of(*each) && (!first || strverscmp((*each)->tensor->name, first->tensor->name) < 0))
      first = *each;
  }
  if (!first)
    return;
  const char *message =
      tx_format(context, "the program never uses %d of the %d tensors in `%s`, such as `%s`", unused,
                group->tensors.count, group->root.name, tx_printable(context, first->tensor->name));
  const char *hint = tx_format(context, "it leaves out all of `%s`; is the number of layers too small?",
                               tx_printable(context, tx_group_path(l, skipped_layer_of(first))));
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
