// Builds an attention's composite stages from a match.
#pragma once

#include "ir/attention_backward.h"
#include "passes/attention/match.h"

typedef struct {
  const tx_attention_match *match;
  tx_graph *graph;
  tx_attention *attention;
  tx_stage model;                // of the scores: it has only their rank and domain
  tx_expr *axes;                 // that domain, then the value axis
  tx_expr before[TX_MAX_DOMAIN]; // the same in the match's terms
  tx_expr after[TX_MAX_DOMAIN];  // the match's indices and value axis in these terms
  int queries;                   // how many axes a query has
  tx_expr value_mask;            // as the match's, if the kernel is to see to that; or NULL
  tx_map scaled_maxima; // maps of the row maximum, by the multiple of the score that they are the maximum of
} tx_attention_builder;

// ---- axes.c

tx_attention_builder tx_choose_attention_axes(const tx_attention_match *match);

// From the match's terms to the axes; and to those of a stage with this read of the scores.
tx_expr tx_on_axes(const tx_attention_builder *builder, tx_expr expr);
tx_expr tx_at_reader(const tx_attention_match *match, tx_expr expr, tx_expr read, tx_expr value_index);

// An operand, which may be NULL, as a bare read if data chooses it (passes/gemm/chosen.h).
tx_expr tx_chosen_if_any(const tx_attention_builder *builder, tx_expr operand);
// Whether the kernel can take a view as it is.
bool tx_serves_as_operand(const tx_attention_builder *builder, tx_expr view, tx_dtype type, int parts);
// Reads a copy of an operand that is contiguous along its head; NULL if that would be far larger.
tx_expr tx_repack(const tx_attention_builder *builder, tx_expr value, tx_expr head_axis, tx_dtype type,
                  int parts);

// For scores of a 16-bit type: one instruction for tanh, one for all the numbers that scale a value, and one
// division for all the keys.
tx_expr tx_approximate_scores(const tx_attention_builder *builder, tx_expr expr);

// Appends a map over the queries and keys, and reads it.
tx_expr tx_add_pair_map(const tx_attention_builder *builder, tx_stage **stage, tx_expr body);

// ---- bytes.c

// With the range checks of all that data chooses moved to a stage of their own.
tx_expr tx_with_bare_choices(const tx_attention_builder *builder, tx_expr expr);
// Keys or values as a read of bytes, or as a conversion of one to this type; or NULL. It may expand maps.
tx_expr tx_as_converted_bytes(const tx_attention_builder *builder, tx_expr value, tx_dtype type);

// ---- build.c

// A reduction's power where the score is the row maximum, in the match's terms.
tx_expr tx_power_at_max(tx_attention_builder *builder, const tx_key_reduction *reduction);

// ---- results.c

// How the backward kernel gives a gradient: as a product with one of its operands, or in these ways.
typedef enum { TX_SUM_BY_KEY = TX_ATTENTION_OPERANDS, TX_STORED_TERM } tx_other_gradient;

typedef struct {
  const tx_pair_gradient *gradient;
  int kind;        // a tx_attention_operand or a tx_other_gradient
  unsigned kept;   // as bits, the axes that the gradient is not summed over
  tx_expr outside; // the factors of its operand that the kernel leaves out, or NULL
  tx_expr guard;   // of the queries' or the keys' gradient: where it fails, the operand may be NaN
} tx_backward_result;

// The two products' operands are over the axes, with the keys' side first. Any but the scores' may be NULL.
typedef struct {
  tx_dtype type;
  tx_expr operands[2][2];
  unsigned shared; // as in tx_attention_backward
  int row;
  TX_VECTOR(tx_backward_result) results;
} tx_backward_plan;

// Changes no stage. Returns why there can be no backward kernel, or NULL.
const char *tx_plan_backward(const tx_attention_builder *builder, tx_dtype type, tx_backward_plan *plan);

// ---- polynomial.c

// The terms of a backward pass in terms of the variable `weight`, which is
// exp2((score - center) * scale_log2 + shift). With no softmax, all four expressions are NULL.
typedef struct {
  tx_expr weight, score, center, shift;
  double scale_log2;
} tx_backward_weight;

// Rewrites terms without their mask so that each pair takes the least work. What is the same for all of a
// query's keys moves to new stages. The first term's factors are the weight's, as far as they can be.
tx_backward_weight tx_factorise_terms(tx_attention_builder *builder, tx_exprs terms, tx_expr mask);

// ---- backward.c

// Appends the stages of ir/attention_backward.h, and makes the gradients readers of those.
void tx_build_backward(tx_attention_builder *common, const tx_backward_plan *given);
