// A roofline model, in microseconds. It only compares ways to compute one thing, so the proportions of one
// large GPU serve for all.
#pragma once

#include "ir/graph.h"

#define TX_LAUNCH_TIME 2.0

static inline double tx_memory_time(double bytes) { return bytes / 3e6; }
static inline double tx_compute_time(double instructions) { return instructions / 3e7; }

// Of multiply-adds on the tensor cores, each times the bytes of an operand.
static inline double tx_tensor_time(double work) { return work / 8e8; }

// The instructions that one node takes, and that all of these take.
double tx_node_cost(tx_expr node);
double tx_nodes_cost(tx_exprs nodes);

// How often a stage computes something that uses these of its indices. What the last one does not move is
// computed once for a thread's several elements.
double tx_evaluations(const tx_stage *stage, unsigned indices);
