// A group is the tree that a checkpoint's dotted names spell. A tensor in it becomes a parameter when the
// program first names it.
#pragma once

#include "frontend/semantics/value.h"

typedef struct tx_group_node {
  struct tx_group *group;
  struct tx_group_node *parent;
  const char *name;
  tx_map by_name;
  TX_VECTOR(struct tx_group_node *) members;
  const tx_known_tensor *tensor;
  tx_stage *stage;
  bool named, numbered_member_named; // by the program
} tx_group_node;

typedef struct tx_group {
  const tx_statement *declaration;
  const tx_config *config; // or NULL
  tx_group_node root;
  TX_VECTOR(const tx_group_node *) tensors;
  bool had_a_setting, lacked_a_setting; // of those that were asked for
} tx_group;

tx_value tx_group_value(tx_lowering *l, const tx_statement *declaration);
// Each dot in `name` leads a level down.
tx_value tx_member(tx_lowering *l, tx_span span, const tx_group_node *part, const char *name);
// What to write instead of a part of a group where a tensor is wanted.
const char *tx_group_hint(const tx_lowering *l, const tx_group_node *part);
// Once the whole program has been lowered: remarks on skipped layers and on a missing config.json.
void tx_remark_on_groups(tx_lowering *l);
bool tx_is_digits(const char *text);
