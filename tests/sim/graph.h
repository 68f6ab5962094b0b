// Graphs of kernels and while loops. The functions that give an int give the driver's code, and complain.
#pragma once

#include "tests/sim/grid.h"
#include "tests/sim/sim.h"

CUgraph tx_sim_new_graph(void);
void tx_sim_free_graph(CUgraph graph);
// Copies the arguments.
CUgraphNode tx_sim_add_node(CUgraph graph, tx_sim_launch launch);
CUgraphConditionalHandle tx_sim_new_condition(CUgraph graph);
int tx_sim_add_loop(CUgraph graph, CUgraphConditionalHandle condition, CUgraphNode *node, CUgraph **body);
int tx_sim_add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to, bool programmatic);

// The executable has copies of the nodes. It runs each as early as the edges allow, the newest first, so that
// a missing edge gives wrong values.
int tx_sim_instantiate(CUgraph graph, CUgraphExec *executable);
void tx_sim_free_executable(CUgraphExec executable);
int tx_sim_update_node(CUgraphExec executable, CUgraphNode node, tx_sim_launch launch);
int tx_sim_launch_graph(CUgraphExec executable, CUstream stream);

// For the queue, which has a copy of each executable that is launched. This frees it.
int tx_sim_run_graph(CUgraphExec copy);
// For its kernels. Gives whether the graph that is running has that condition.
int tx_sim_set_condition(unsigned long long condition, int holds);
