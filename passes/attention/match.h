// A sum that may be the scores of an attention, and what the pass learns of it. Expressions here are over
// that sum's own indices and the value axis.
#pragma once

#include "ir/analysis/factors.h"
#include "ir/attention.h"
#include "ir/domain.h"
#include "ir/plan/plan.h"

enum { TX_MOST_JOINED_MAPS = 32 };

// In a training step, each product's readers lie across all the later layers. So what is found of a stage is
// kept for the whole pass.
typedef struct {
  const tx_stage *stage;
  tx_expr body;
  tx_stages inputs;       // of that stage, while it has that body
  const tx_stage *scores; // the latest that it was found to need
} tx_trace;

typedef TX_VECTOR(tx_trace) tx_traces;

// A reduction over the keys, in normal form.
//
// A sum's term is where(mask, weight * gate * values * outside, 0). The weight is `power`, the exponential of
// `scale` * `score` less something that the key does not move; or, with no power, the score itself. A
// maximum's term is where(mask, `multiple`, -inf).
typedef struct {
  tx_stage *stage;
  tx_expr read;                               // its one read of the scores
  tx_expr value_index;                        // the value axis in its own indices, or NULL
  tx_expr mask, score, gate, values, outside; // the last three may be NULL
  tx_expr guard;   // where it fails, the program does not look at the values, which may be NaN; or NULL
  tx_expr dropout; // conditions that the maximum lacks, as in dropout, which join the gate; or NULL
  tx_expr power;
  tx_expr multiple; // the score times a positive number: in a sum, as much of the exponent as is that
  double scale;
  bool masks_weight;    // a `where` makes the weight 0, rather than the score -inf
  bool rounds;          // the program lets the weight be rounded to 16 bits
  bool needs_statistic; // in some other way than as a shift or a divisor
} tx_key_reduction;

typedef struct {
  tx_graph *graph;
  const tx_variant *variant;
  const tx_map *usage; // by stage, from before the pass
  tx_stage *scores;
  tx_map between;       // the maps between it and the reductions that read it
  tx_traces *traces;    // by stage id
  bool is_needed_whole; // something else reads it or those maps
  bool is_widened;      // it, or something that reads it, is f32
  tx_expr key, value_axis;
  tx_expr operands[TX_ATTENTION_OPERANDS];
  tx_expr value_mask;                     // where it fails, the values are zero
  tx_expr row_max_mask;                   // of the maximum, once that is known
  tx_expr raw_score;                      // a variable for the sum of queries times keys
  tx_expr scaled;                         // what `scores` is in terms of that
  TX_VECTOR(tx_key_reduction) reductions; // those that read the scores
  int last;                               // the highest id among those
  const tx_key_reduction *output;         // among those, the second product
  const tx_key_reduction *row_sum;        // and a sum of the weights, or NULL
} tx_attention_match;

// Whether a stage needs the scores. Apart from the maps between, those that do are statistics of whole rows.
static inline bool tx_is_downstream(const tx_attention_match *match, tx_stage *stage) {
  int id = tx_outermost(stage)->id;
  return id < match->traces->count && match->traces->items[id].scores == match->scores;
}

// ---- weight.c

// Looks through quotients, and conversions that the kernel may leave out.
tx_factors tx_list_weight_factors(const tx_attention_match *match, tx_expr product);

// Fills in the rest of a reduction from its term.
void tx_normalise_term(const tx_attention_match *match, tx_expr term, tx_key_reduction *reduction);

// ---- term.c

// Fills in a reduction from its stage, and what is still unknown of the match. False if the stage does not
// run over the keys.
bool tx_match_term(tx_attention_match *match, tx_key_reduction *reduction);

// ---- fit.c

// Builds the attention, or returns why not.
const char *tx_try_attention(tx_attention_match *match);

// ---- mask.c

// Takes out each `where` that makes the expression `nothing`, and sets the reduction's mask.
tx_expr tx_strip_masks(const tx_attention_match *match, tx_expr expr, double nothing,
                       tx_key_reduction *reduction);

bool tx_has_statistic(const tx_attention_match *match, tx_expr expr);

// ---- build.c

// The size of the groups into which a read's subscripts cut an index, as in h // 4; or 1.
int64_t tx_find_group(tx_graph *graph, tx_expr read, tx_expr index);

// Appends the stages of ir/attention.h, and makes the reductions maps of those. Returns why not, or NULL.
const char *tx_build_attention(const tx_attention_match *match, tx_dtype type);
