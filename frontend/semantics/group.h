// A group is the tree that a checkpoint's dotted names spell. A weight in it becomes a parameter when the
// program first uses it. A group that is computed shares that tree, and has only its members' values to
// itself.
#pragma once

#include "frontend/semantics/value.h"

typedef struct tx_group_node {
  struct tx_group *group;
  struct tx_group_node *parent;
  const char *name;
  tx_map by_name;
  TX_VECTOR(struct tx_group_node *) members;
  int first, count;  // of the group's tensors, those here and below
  size_t name_start; // in their names, of what follows this part's
  const tx_known_tensor *tensor;
  tx_stage *stage;
  tx_map stacks;                     // by name, the parameters that `stack` has made of its parts' tensors
  bool named, numbered_member_named; // by the program, in this group or one computed from it
  int64_t named_at;                  // the step of lowering that first named its tensor, or 0
} tx_group_node;

typedef struct tx_group {
  const tx_statement *declaration;
  const tx_config *config; // or NULL
  tx_group_node root;
  TX_VECTOR(tx_group_node *) tensors;   // by name, so that no result depends on the order of binding
  bool had_a_setting, lacked_a_setting; // of those that were asked for
} tx_group;

// With the tensors that are bound to it, or else with the members and shapes of `like`, if that is not NULL.
tx_value tx_group_value(tx_lowering *l, const tx_statement *declaration, const tx_value *like);
// Each dot in `name` leads a level down.
tx_value tx_member(tx_lowering *l, tx_span span, tx_value group, const char *name);

// The order of dotted names: step by step, and numbers by their value.
int tx_compare_names(const char *a, const char *b);
// These take a position among all the tensors below a part.
tx_group_node *tx_tensor_at(const tx_group_node *part, int k);
const char *tx_member_name(const tx_group_node *part, int k);
bool tx_is_float_member(const tx_group_node *part, int k); // in the checkpoint
tx_value tx_member_at(tx_lowering *l, tx_span span, tx_value group, int k);
// All the positions, from the member that the program named last to that which it named first.
const int *tx_last_named_first(tx_lowering *l, const tx_group_node *part);
void tx_require_members(const tx_lowering *l, tx_span span, const tx_group_node *part);
static inline void tx_note_naming(const tx_lowering *l, tx_group_node *member) {
  member->named_at = member->named_at ? member->named_at : l->steps;
}

tx_stage *tx_add_member_parameter(tx_lowering *l, tx_span span, const tx_group *owner,
                                  const tx_known_tensor *tensor);
// Where a member is a slice of a parameter that `stack` has made.
typedef struct tx_stacked_member {
  tx_stage *stack;
  int number;
  const struct tx_stacked_member *next;
} tx_stacked_member;

// Once the whole program has been lowered: a weight that it only ever converts back to its eight bits is
// loaded as those, whatever type its group declares.
void tx_keep_members_narrow(tx_lowering *l);

// As a program would write it.
const char *tx_group_path(const tx_lowering *l, const tx_group_node *part);
// What to write instead of a part of a group where a tensor is wanted.
const char *tx_group_hint(const tx_lowering *l, const tx_group_node *part);
// Once the whole program has been lowered: remarks on skipped layers and on a missing config.json.
void tx_remark_on_groups(tx_lowering *l);
bool tx_is_digits(const char *text);
