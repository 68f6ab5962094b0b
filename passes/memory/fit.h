// Keeping a plan within its memory.
#pragma once

#include "ir/plan/plan.h"

// Of all cuts together, which keeps planning quick.
enum { TX_MOST_CHUNKS = 1024 };

// A tensor of the program's own graph that is to be computed in about so many chunks.
typedef struct {
  const tx_stage *tensor;
  int chunks;
} tx_wanted_cut;

// What a plan gives up for the sake of memory, before anything is recomputed.
typedef struct {
  TX_VECTOR(tx_wanted_cut) cuts;
  bool never_prepacks;
  double extra_limit; // see tx_graph
} tx_economies;

// The pipeline, in two parts: up to a scheduled plan, and from there. `model` has the program's own graph,
// the variant and the templates.
tx_plan *tx_plan_with(tx_context *context, const tx_plan *model, const tx_economies *economies);
tx_plan *tx_finish_plan(tx_plan *plan);

// Makes the cuts in the plan's graph, which no pass has changed yet, and notes them in the plan.
void tx_make_cuts(tx_plan *plan, const tx_economies *economies);

// Once the passes have run, leaves to each run what they would have had computed once.
void tx_give_up_prepacking(tx_plan *plan);

// Adds launches to a scheduled plan until its scratch fits the room, or else is as small as it gets.
void tx_recompute(tx_plan *plan, double room);
