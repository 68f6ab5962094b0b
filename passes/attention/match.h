// A sum that may be the scores of an attention, and what the pass learns of it. Expressions here are over
// that sum's own indices and the value axis.
#pragma once

#include "ir/analysis/factors.h"
#include "ir/attention.h"
#include "ir/domain.h"
#include "ir/plan/plan.h"

enum { TX_MOST_JOINED_MAPS = 48 };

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
  tx_expr point[TX_MAX_DOMAIN];               // its own indices in terms of the match's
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
  // A gradient sums the weights times the gradients by them. In its term, the values stand for the latter.
  bool is_delta;
  tx_expr row_mask; // outside it, a query's sum is 0; that of a delta, since no gradient reaches the query
} tx_key_reduction;

// Any other stage of a gradient that needs the scores. Its body is `term` times `operand`.
typedef struct {
  tx_stage *stage;
  tx_expr read;                 // its one read of the scores
  tx_expr point[TX_MAX_DOMAIN]; // its own indices in terms of the match's and `own_axis`
  tx_expr own_axis, own_index;  // an index that the scores lack, in those terms and in its own; or NULL
  tx_expr term;
  tx_factors operand; // all that has that index
} tx_pair_gradient;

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
  int precision_parts;                    // of the weights; more than one in split precision

  TX_VECTOR(tx_pair_gradient) gradients;
  const tx_stage *weight_gradients; // the sum of `upstream` times `upstream_values`; or NULL
  tx_expr upstream, upstream_values;
  tx_expr raw_gradient; // a variable for that sum
} tx_attention_match;

// The second product, or else a delta that will need it; or NULL.
static inline const tx_key_reduction *tx_find_output(const tx_attention_match *match) {
  TX_EACH (reduction, match->reductions)
    if (reduction->values)
      return reduction;
  return NULL;
}

// Whether a stage needs the scores. Apart from the maps between, those that do are statistics of whole rows.
static inline bool tx_is_downstream(const tx_attention_match *match, tx_stage *stage) {
  int id = tx_outermost(stage)->id;
  return id < match->traces->count && match->traces->items[id].scores == match->scores;
}

// ---- bytes.c

bool tx_reads_bytes(tx_expr value); // which may be NULL
// Whether it reads a map that multiplies bytes by what is the same along a head.
bool tx_reads_scaled_bytes(tx_graph *graph, tx_expr read, tx_expr head);
// where(c, bytes * scale, 0) => where(c, bytes, 0) * where(c, scale, 0), for the values in a term.
tx_expr tx_with_scales_apart(const tx_attention_match *match, tx_expr term);

// ---- weight.c

// Looks through quotients, and conversions that the kernel may leave out.
tx_factors tx_list_weight_factors(const tx_attention_match *match, tx_expr product);

// The same with a sign as a factor of -1. The product may be NULL.
tx_factors tx_list_signed_factors(const tx_attention_match *match, tx_expr product);
// Divides a list by a factor. Returns whether it had that factor.
bool tx_cancel_factor(tx_graph *graph, tx_factors *factors, tx_factor factor);
// Whether they differ only in the order of their factors. Either may be NULL.
bool tx_is_same_product(const tx_attention_match *match, tx_expr a, tx_expr b);

// If the factor is an exponential of the scores, sets the reduction's power, multiple, score and scale.
bool tx_take_power(const tx_attention_match *match, tx_factor factor, tx_key_reduction *reduction);

// Fills in the rest of a reduction from its term.
void tx_normalise_term(const tx_attention_match *match, tx_expr term, tx_key_reduction *reduction);

// ---- term.c

// Fills in a reduction from its stage, and what is still unknown of the match. False if the stage does not
// run over the keys.
bool tx_match_term(tx_attention_match *match, tx_key_reduction *reduction);

// An index with one value becomes 0, as it already is in some parts of a derivative.
tx_expr tx_without_single_indices(tx_graph *graph, tx_expr expr);

// Fills in where a stage lies and reads the scores, and gives its body in the match's terms; or NULL.
tx_expr tx_place_gradient(tx_attention_match *match, tx_pair_gradient *gradient);

// Sorts the factors of a term by whether they have the `depth` index, and then whether they have the key.
// Those without it join `scaled`.
void tx_split_product(const tx_attention_match *match, tx_expr term, tx_expr depth, tx_expr *scaled,
                      tx_expr sides[2]);

// ---- pair_products.c

// For the whole graph: makes the gradients by the weights a product with no other factors.
void tx_separate_pair_products(tx_graph *graph);

// ---- gradient.c

// Moves the deltas among the gradients to the reductions, and fills in the others. False if some cannot be.
bool tx_match_gradients(tx_attention_match *match);

// Whether a stage tells if any pair of a query or key has a gradient. That keeps a gradient of zero apart
// from an infinite factor, and the kernel's factors are finite where its mask holds.
bool tx_is_pair_liveness(const tx_attention_match *match, const tx_stage *stage);

// ---- fit.c

// Of a factor of a sum's term: the weights' parts, or one if bf16 holds it.
int tx_count_operand_parts(const tx_attention_match *match, const tx_stage *sum, tx_expr value);

// Whether they would not stay in the L2 cache between two products.
bool tx_has_large_scores(const tx_attention_match *match);

// Builds the attention, or returns why not.
const char *tx_try_attention(tx_attention_match *match);

// ---- mask.c

// Takes out each `where` that makes the expression `nothing`, and sets the reduction's mask.
tx_expr tx_strip_masks(const tx_attention_match *match, tx_expr expr, double nothing,
                       tx_key_reduction *reduction);

// The conjuncts of a condition outside which all these terms are zero.
tx_expr tx_masking_conjuncts(tx_graph *graph, tx_exprs terms, tx_expr condition);
// Those of the output's mask. They are taken out of the terms.
tx_expr tx_strip_common_mask(const tx_attention_match *match, tx_exprs terms);
// An expression with no checks, where such a mask holds.
tx_expr tx_within_mask(tx_graph *graph, tx_expr expr, tx_expr mask);

bool tx_has_statistic(const tx_attention_match *match, tx_expr expr);

// ---- axes.c

// The size of the groups into which a read's subscripts cut an index, as in h // 4; or 1.
int64_t tx_find_group(tx_graph *graph, tx_expr read, tx_expr index);

// ---- build.c

// Appends the composite stages, and makes the reductions and gradients readers of those. Returns why not, or
// NULL.
const char *tx_build_attention(const tx_attention_match *match, tx_dtype type);
