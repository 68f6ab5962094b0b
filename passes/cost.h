// A roofline model, in microseconds. It only compares ways to compute one thing, so the proportions of one
// large GPU serve for all.
#pragma once

#include "ir/graph.h"

enum { TX_DOUBLE_SLOWDOWN = 4 }; // of an instruction in f64

static inline double tx_launch_time(const tx_graph *graph) { return 2 * graph->threshold_scale; }

// Whether a count of elements or terms reaches a threshold that is there for the sake of speed.
static inline bool tx_is_at_least(const tx_graph *graph, double count, double threshold) {
  return count >= threshold * graph->threshold_scale;
}

// With fewer elements, keeping a narrow float in f32 costs no time to speak of.
static inline bool tx_is_worth_narrowing(const tx_graph *graph, double elements) {
  return tx_is_at_least(graph, elements, 1 << 20);
}

// A smaller tensor hardly adds to the most memory that a run needs.
static inline bool tx_is_worth_overwriting(const tx_graph *graph, double bytes) {
  return tx_is_at_least(graph, bytes, 1 << 28);
}

// Whether a pass may add a tensor to save arithmetic, and its note that it has.
static inline bool tx_has_room_for(const tx_graph *graph, double bytes) {
  return !graph->extra_limit || bytes < graph->extra_limit;
}
static inline void tx_note_extra(tx_graph *graph, const tx_stage *stage) {
  graph->largest_extra = TX_MAX(graph->largest_extra, tx_stage_size(stage));
}

static inline double tx_memory_time(double bytes) { return bytes / 3e6; }
static inline double tx_compute_time(double instructions) { return instructions / 3e7; }

// Of multiply-adds on the tensor cores, each times its weight (ir/plan/tensor_core.h).
static inline double tx_tensor_time(double work) { return work / 8e8; }

// The instructions that one node takes, and that all of these take.
double tx_node_cost(tx_expr node);
double tx_nodes_cost(tx_exprs nodes);

// How often a stage computes something that uses these of its indices. What the last one does not move is
// computed once for a thread's several elements.
double tx_evaluations(const tx_stage *stage, unsigned indices);
