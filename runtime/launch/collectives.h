// A plan's collectives as calls of NCCL's. They run in order on the world's stream, which forks from that of
// the run and joins it again.
#pragma once

#include "runtime/launch/launcher.h"
#include "runtime/ranks/world.h"

typedef struct {
  tx_world *world;
  const tx_plan *plan;
  int groups[TX_MOST_MESH_AXES];
  CUevent fork, *ends; // the second by kernel, for those that are collectives
} tx_collectives;

// NULL if the plan has none. All ranks call this together. The result lasts as long as the context.
const tx_collectives *tx_load_collectives(tx_context *context, tx_world *world, const tx_plan *plan);

// These take a kernel's number, and its launcher once that is packed.

// It starts after what the stream has so far.
void tx_launch_collective(tx_context *context, const tx_collectives *collectives, int kernel,
                          const tx_launcher *launcher, CUstream stream);
void tx_await_collective(tx_context *context, const tx_collectives *collectives, int kernel, CUstream stream);
// As a node of a graph.
CUgraphNode tx_add_collective(tx_context *context, const tx_collectives *collectives, int kernel,
                              const tx_launcher *launcher, CUgraph graph, const CUgraphNode *awaited,
                              size_t count);
