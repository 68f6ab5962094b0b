// Symbol tables: the names of a frame, and the indices that are bound where an expression stands.
#pragma once

#include "frontend/semantics/range.h"

typedef enum { TX_SYMBOL_VALUE, TX_SYMBOL_SIZE, TX_SYMBOL_COUNTER, TX_SYMBOL_UNSET } tx_symbol_kind;

typedef struct tx_symbol {
  const char *name;
  tx_symbol_kind kind;
  tx_value value;
  tx_span span; // of its last definition
} tx_symbol;

// A named index, or the several that `...` stands for.
typedef struct tx_binder {
  const struct tx_binder *outer;
  const char *name;
  const tx_syntax *node; // `i`, `i < n`, `m <= i < n` or `...`
  int level;             // greater than that of every binder before it
  bool is_bound;         // it has its indices
  int count;
  tx_expr indices[TX_MAX_RANK];
  const tx_range *range; // NULL if it runs from 0 over its whole extent
} tx_binder;

// The one place of a name in this frame, whether or not it is set.
tx_symbol *tx_symbol_named(tx_lowering *l, const char *name);
const tx_symbol *tx_local(const tx_frame *frame, const char *name);
// A local, or in a function a top-level number of its file.
const tx_symbol *tx_visible(const tx_lowering *l, const char *name);
void tx_define_symbol(tx_lowering *l, const char *name, tx_span span, tx_symbol_kind kind, tx_value value);
// Defines it as a value, which is materialized under that name.
void tx_assign(tx_lowering *l, const char *name, tx_span span, tx_value value);
const tx_binder *tx_binder_named(const tx_lowering *l, const char *name);
// The index or `...` that a subscript is, if it stands alone.
const tx_binder *tx_lone_binder(const tx_lowering *l, const tx_syntax *subscript);
bool tx_uses_an_index(const tx_lowering *l, const tx_syntax *root);
tx_value tx_binder_value(const tx_binder *binder);
tx_value tx_look_up(tx_lowering *l, const tx_syntax *node);
