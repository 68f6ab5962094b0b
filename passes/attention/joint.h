// A sum that may be the dots of an attention, and what the pass learns of it. Expressions here are over that
// sum's own indices and the value axis.
#pragma once

#include "ir/analysis/factors.h"
#include "ir/domain.h"
#include "ir/plan/plan.h"

enum { TX_MOST_JOINED_MAPS = 32 };

// In a training step, each product's readers lie across all the later layers. So what is found of a stage is
// kept for the whole pass.
typedef struct {
  const tx_stage *stage;
  tx_expr body;
  tx_stages inputs;     // of that stage, while it has that body
  const tx_stage *dots; // the latest that it was found to need
} tx_trace;

typedef TX_VECTOR(tx_trace) tx_traces;

typedef struct {
  tx_graph *graph;
  const tx_variant *variant;
  tx_stage *dots;
  tx_map family;        // the maps between it and the reductions that read it
  tx_traces *traces;    // by stage id
  bool is_needed_whole; // something else reads it or its family
  bool is_widened;      // it, or something that reads it, is f32
  tx_expr key, value_axis;
  tx_expr operands[TX_ATTENTION_OPERANDS];
  tx_expr counted;   // where it fails, the values are zero
  tx_expr peak_mask; // of the maximum, once that is known
  tx_expr dot;       // a variable for the sum of queries times keys
  tx_expr scaled;    // what `dots` is in terms of that
} tx_joint;

// Whether a stage needs the dots. Apart from the family, those that do are statistics of whole rows.
static inline bool tx_is_downstream(const tx_joint *joint, tx_stage *stage) {
  int id = tx_outermost(stage)->id;
  return id < joint->traces->count && joint->traces->items[id].dots == joint->dots;
}

// ---- weight.c: the normal form of a reduction over the keys

// A sum's term is where(mask, weight * gate * values * outside, 0). The weight is `power`, the exponential of
// `scale` * `score` less something that the key does not move; or, with no power, the score itself. A
// maximum's term is where(mask, `multiple`, -inf).
typedef struct {
  tx_stage *stage;
  tx_expr read;                               // its one read of the dots
  tx_expr value_index;                        // the value axis in its own indices, or NULL
  tx_expr mask, score, gate, values, outside; // the last three may be NULL
  tx_expr guard;  // where it fails, the program does not look at the values, which may be NaN; or NULL
  tx_expr spared; // conditions that the maximum lacks, as in dropout, which join the gate; or NULL
  tx_expr power;
  tx_expr multiple; // the score times a positive number: in a sum, as much of the exponent as is that
  double scale;
  bool masks_weight; // a `where` makes the weight 0, rather than the score -inf
  bool rounds;       // the program lets the weight be rounded to 16 bits
  bool is_tangled;   // it needs a statistic in some other way
} tx_weighing;

// Looks through quotients, and conversions that the kernel may leave out.
tx_factors tx_list_weight_factors(const tx_joint *joint, tx_expr product);

// Fills in the rest of a weighing from the reduction's term.
void tx_weigh(const tx_joint *joint, tx_expr term, tx_weighing *weighing);

// ---- term.c

// Fills in a weighing from its stage, and what is still unknown of the joint. False if the stage does not run
// over the keys.
bool tx_understand_term(tx_joint *joint, tx_weighing *weighing);

// ---- fit.c

// Builds the attention, or returns why not.
const char *tx_try_attention(tx_joint *joint, const tx_weighing *weighings, int count,
                             const tx_weighing *mixing);

// ---- mask.c

// Takes out each `where` that makes the expression `nothing`, and sets the weighing's mask.
tx_expr tx_strip_masks(const tx_joint *joint, tx_expr expr, double nothing, tx_weighing *weighing);

bool tx_has_statistic(const tx_joint *joint, tx_expr expr);

// ---- build.c

// The size of the groups into which a read's subscripts cut an index, as in h // 4; or 1.
int64_t tx_find_group(tx_graph *graph, tx_expr read, tx_expr index);

// Appends the stages of ir/attention.h, and makes the reductions maps of those. Returns why not, or NULL.
const char *tx_build_attention(const tx_joint *joint, const tx_weighing *weighings, int count,
                               const tx_weighing *mixing, tx_dtype type);
