// A loop is a few stages that mark its boundary, as in gated SSA. They have no body, and take their value
// from their `base`:
//
//   COUNTER   the number of the round. Its base, if it has one, is a count of rounds from data.
//   CARRIED   its base in the first round, and afterwards what the round before left for its `twin`
//   FINAL     its base is what a round leaves; it is that after the last round, or its twin's base after none
//   STACKED   its base in every round, along one more dimension; zeros for a round that did not run
//
// The last two are the loop's exits. Its body is whatever depends on a counter or a carried value other than
// through an exit. So what does not change is outside the loop, and a pass may add stages without knowing of
// it.
#pragma once

#include "ir/graph.h"

struct tx_loop {
  tx_stage *counter;
  tx_expr bound;       // on its rounds; of numbers and sizes
  tx_stage *condition; // NULL, or the carried scalar bool without which no round starts; false past the count
  tx_stage *rounds;    // NULL, or the exit that says how many ran. Only derivatives use it.
  tx_stages exits;
  bool runs_backwards; // a hint: its rounds go through tensors from their ends
  bool is_scan;        // it was written as one
  bool may_unroll;     // the front end does so if the lowering fails

  int number;                  // its place among the graph's loops, as tx_find_nesting last found it
  tx_loop *parent;             // likewise
  int first_block, last_block; // as tx_arrange_loops did
};

// What a lowering fails with to have such a loop unrolled.
#define TX_BETTER_UNROLLED "this loop is better unrolled"

// These append stages. `count` is NULL or an i64 scalar.
tx_loop *tx_begin_loop(tx_graph *graph, tx_expr bound, tx_stage *count);
tx_stage *tx_carry(tx_graph *graph, tx_loop *loop, tx_stage *first);
tx_stage *tx_carry_on(tx_graph *graph, tx_stage *carried, tx_stage *next); // gives the final value
tx_stage *tx_stack(tx_graph *graph, tx_loop *loop, tx_stage *value, int axis, bool is_reversed);

// Puts the exit that was made last in the place of another stage, which keeps its readers. Pruning restores
// the order.
void tx_replace_exit(tx_graph *graph, tx_stage *made, tx_stage *old);

static inline bool tx_is_exit(const tx_stage *stage) {
  return stage->kind == TX_STAGE_FINAL || stage->kind == TX_STAGE_STACKED;
}
// Whether it runs all the rounds of its bound.
static inline bool tx_is_counted(const tx_loop *loop) { return !loop->condition && !loop->counter->base; }
// Whether it also runs the same number of them whatever the bounded sizes are.
static inline bool tx_is_fixed(const tx_loop *loop) {
  return tx_is_counted(loop) && tx_is_constant(loop->bound);
}
static inline tx_expr tx_round_of(tx_graph *graph, const tx_loop *loop) {
  return tx_read(graph, loop->counter, NULL);
}
static inline bool tx_is_round(tx_expr node) {
  return node->op == TX_OP_READ && node->stage->kind == TX_STAGE_COUNTER;
}
// Of the elements of a stage that marks a loop's boundary.
static inline tx_interval tx_mark_interval(const tx_stage *mark) {
  return mark->kind == TX_STAGE_COUNTER ? (tx_interval){0, TX_MAX(mark->loop->bound->range.high, 1) - 1}
                                        : tx_type_interval(mark->type);
}
// A round's place counted from the other end, if `is_reversed`.
tx_expr tx_position_of(tx_graph *graph, const tx_loop *loop, tx_expr round, bool is_reversed);
// The element of a stack that a round gives it at these subscripts.
tx_expr tx_read_stack(tx_graph *graph, tx_stage *stack, tx_expr round, const tx_expr *subscripts);

// Whether `inner`, which may be NULL, is `outer` or is inside it. All are within NULL.
bool tx_is_within(const tx_loop *inner, const tx_loop *outer);
// The innermost loop whose rounds may change a stage's value.
static inline tx_loop *tx_varies_in(const tx_stage *stage) {
  return stage->loop && tx_is_exit(stage) ? stage->loop->parent : stage->runs_in;
}
// The outermost loop around `reader`, which may be NULL, through all of which a stage stays the same; or
// NULL.
tx_loop *tx_outlasts(const tx_stage *stage, tx_loop *reader);
// A guess at how often the body of a loop, which may be NULL, runs in all.
double tx_repetitions(const tx_loop *loop);

// Whether its body is independent chains: the stages that vary have one shape, and read each other element
// for element. A reduction along their last dimension may follow. The nesting must have been found.
bool tx_has_chains(tx_graph *graph, const tx_loop *loop);

// Sets each stage's `runs_in` and each loop's `parent`.
void tx_find_nesting(tx_graph *graph);
// Also forgets the exits that are not in the graph, and puts each loop's stages together: the counter, the
// carried values, the body and the exits. That cuts the graph into basic blocks.
void tx_arrange_loops(tx_graph *graph);
