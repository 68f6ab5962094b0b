// Graphs of kernels. The functions that give an int give the driver's code, and complain.
#pragma once

#include "tests/sim/grid.h"
#include "tests/sim/sim.h"

CUgraph tx_sim_new_graph(void);
void tx_sim_free_graph(CUgraph graph);
// Copies the arguments.
CUgraphNode tx_sim_add_node(CUgraph graph, tx_sim_launch launch);
int tx_sim_add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to, bool programmatic);

// The executable has copies of the nodes. It runs each as early as the edges allow, the newest first, so that
// a missing edge gives wrong values.
int tx_sim_instantiate(CUgraph graph, CUgraphExec *executable);
void tx_sim_free_executable(CUgraphExec executable);
int tx_sim_update_node(CUgraphExec executable, CUgraphNode node, tx_sim_launch launch);
int tx_sim_launch_graph(CUgraphExec executable, CUstream stream);
