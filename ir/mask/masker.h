// What is known of each stage while masks are applied. Vanishing is found from the first stage to the last
// (vanish.c), and then which indices are keys (keys.c). Last, from the last stage to the first, what is
// needed of each is passed on (demand.c) and its terms are guarded (guard.c).
#pragma once

#include "ir/analysis/logic.h"

enum { TX_MOST_MASK_NODES = 400 }; // in a condition that is followed

// Where `kept` fails, a float is `value` or NaN. With no `kept`, nothing is known.
typedef struct {
  tx_expr kept;
  double value;
  bool is_score; // it began as -inf
} tx_vanishing;

typedef struct {
  tx_vanishing vanishing; // of its elements
  tx_map nodes;           // the same for the nodes of its body
  unsigned keys;          // its indices that are, as bits
  tx_expr needed;         // where its readers need it; NULL before the first
  unsigned needed_keys;   // the indices that are keys to those readers
  bool has_checks;        // or a stage that it is computed from has
  bool is_tested;         // by a mask
  bool is_factor;         // of an exponential, so that its zeros are a mask
  bool is_weights;        // it is made of `weights` alone
} tx_masking;

typedef struct {
  tx_graph *graph;
  tx_masking *stages; // by id
  int count;          // of those; the stages that are added have none
  bool *is_masked;    // by site
  bool excludes_keys; // some mask so far may, so its derivatives must follow it
} tx_masker;

static inline tx_vanishing tx_vanishing_of(const tx_masking *masking, tx_expr node) {
  const tx_vanishing *known = tx_map_get(&masking->nodes, node);
  return known ? *known : (tx_vanishing){0};
}

// ---- vanish.c

void tx_find_vanishing(tx_masker *masker, const tx_stage *stage);
// Whether an operand's value is that of the operation whatever the other is, NaN aside.
bool tx_absorbs(tx_op op, int side, double value);

// ---- keys.c

// False if there are none.
bool tx_find_keys(const tx_masker *masker);
// As bits, the keys along which a stage's terms vanish.
unsigned tx_masked_keys(const tx_masker *masker, const tx_stage *stage);
// The dimensions of a read whose subscripts have any of the indices; both as bits.
unsigned tx_dimensions_along(tx_expr read, unsigned indices);

// ---- demand.c

// Where a stage's terms matter, and which of its indices are keys to that.
typedef struct {
  tx_expr condition;
  unsigned keys;
} tx_key_demand;

tx_key_demand tx_find_demand(const tx_masker *masker, const tx_stage *stage);
void tx_pass_demand(const tx_masker *masker, const tx_stage *stage, tx_key_demand demand);
// The check, made only where it is in demand.
tx_expr tx_guard_check(const tx_masker *masker, const tx_stage *stage, tx_expr check, tx_key_demand demand);
