// Graphs of kernels, collectives and while loops. The functions that give an int give the driver's code, and
// complain.
#pragma once

#include "tests/sim/grid.h"
#include "tests/sim/sim.h"

enum { TX_SIM_MOST_EDGES = 32 };

typedef struct {
  int count;
  CUgraphNode items[TX_SIM_MOST_EDGES];
} tx_sim_nodes;

// Gives whether it was not there yet.
bool tx_sim_include_node(tx_sim_nodes *nodes, CUgraphNode node);

CUgraph tx_sim_new_graph(void);
// No two graphs ever have the same, and none has 0.
uint32_t tx_sim_graph_number(CUgraph graph);
void tx_sim_free_graph(CUgraph graph);
// These copy what they are given.
CUgraphNode tx_sim_add_node(CUgraph graph, tx_sim_launch launch);
struct tx_sim_group;
CUgraphNode tx_sim_add_group(CUgraph graph, const struct tx_sim_group *group);
int tx_sim_add_child(CUgraph graph, CUgraph child, CUgraphNode *node);

CUgraphConditionalHandle tx_sim_new_condition(CUgraph graph);
int tx_sim_add_loop(CUgraph graph, CUgraphConditionalHandle condition, CUgraphNode *node, CUgraph **body);
int tx_sim_add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to, bool programmatic);
bool tx_sim_is_kernel(CUgraphNode node);
// Whether what waits for those nodes waits for all.
bool tx_sim_ends_in(CUgraph graph, const tx_sim_nodes *nodes);

// The executable has copies of the nodes. It runs each as early as the edges allow, the newest first, so that
// a missing edge gives wrong values. But collectives run as late or as early as those of the queue.
int tx_sim_instantiate(CUgraph graph, CUgraphExec *executable);
void tx_sim_free_executable(CUgraphExec executable);
int tx_sim_update_node(CUgraphExec executable, CUgraphNode node, tx_sim_launch launch);
int tx_sim_launch_graph(CUgraphExec executable, CUstream stream);

// For the queue, which has a copy of each executable that is launched. This frees it.
int tx_sim_run_graph(CUgraphExec copy);
// For its kernels. Gives whether the graph that is running has that condition.
int tx_sim_set_condition(unsigned long long condition, int holds);
