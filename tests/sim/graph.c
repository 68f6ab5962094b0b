#include "tests/sim/graph.h"

#include "tests/sim/control.h"
#include "tests/sim/queue.h"
#include <stdlib.h>

struct CUgraphNode_st {
  CUgraphNode older, awaited;
  tx_sim_launch launch;
  bool overlaps, ordered;
};

struct CUgraph_st {
  CUgraph next;
  CUgraphNode newest;
  int count;
};

typedef struct {
  CUgraphNode origin;
  tx_sim_work work;
} step;

struct CUgraphExec_st {
  int count;
  step steps[];
};

static CUgraph graphs;

CUgraph tx_sim_new_graph(void) {
  CUgraph graph = tx_sim_zeros(sizeof *graph);
  graph->next = graphs;
  tx_sim_count_resources(+1);
  return graphs = graph;
}

void tx_sim_free_graph(CUgraph graph) {
  CUgraph *link = &graphs;
  while (*link != graph)
    link = &(*link)->next;
  *link = graph->next;
  for (CUgraphNode node = graph->newest, older; node; node = older) {
    older = node->older;
    tx_sim_free_arguments(node->launch.arguments);
    free(node);
  }
  tx_sim_count_resources(-1);
  free(graph);
}

static tx_sim_launch copy_of(tx_sim_launch launch) {
  launch.arguments = tx_sim_copy_arguments(&launch);
  return launch;
}

CUgraphNode tx_sim_add_node(CUgraph graph, tx_sim_launch launch) {
  CUgraphNode node = tx_sim_zeros(sizeof *node);
  *node = (struct CUgraphNode_st){.older = graph->newest, .launch = copy_of(launch)};
  graph->count++;
  return graph->newest = node;
}

static bool has_node(CUgraph graph, CUgraphNode wanted) {
  CUgraphNode node = graph->newest;
  while (node && node != wanted)
    node = node->older;
  return node != NULL;
}

int tx_sim_add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to, bool programmatic) {
  if (!has_node(graph, from) || !has_node(graph, to))
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "an edge of a node that is not in the graph");
  if (to->awaited)
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "a second edge into a node is not simulated");
  to->awaited = from;
  to->overlaps = programmatic;
  return CUDA_SUCCESS;
}

static CUgraphNode next_to_run(CUgraph graph) {
  CUgraphNode node = graph->newest;
  while (node && (node->ordered || (node->awaited && !node->awaited->ordered)))
    node = node->older;
  return node;
}

int tx_sim_instantiate(CUgraph graph, CUgraphExec *executable) {
  CUgraphExec made = tx_sim_zeros(sizeof *made + graph->count * sizeof(step));
  tx_sim_count_resources(+1);
  for (CUgraphNode node = graph->newest; node; node = node->older)
    node->ordered = false;
  for (CUgraphNode node; (node = next_to_run(graph)); node->ordered = true)
    made->steps[made->count++] =
        (step){node, {.kind = TX_SIM_LAUNCH, .launch = copy_of(node->launch), .overlaps = node->overlaps}};
  if (made->count < graph->count) {
    tx_sim_free_executable(made);
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "a graph with a cycle");
  }
  *executable = made;
  return CUDA_SUCCESS;
}

void tx_sim_free_executable(CUgraphExec executable) {
  for (int k = 0; k < executable->count; k++)
    tx_sim_free_arguments(executable->steps[k].work.launch.arguments);
  tx_sim_count_resources(-1);
  free(executable);
}

int tx_sim_update_node(CUgraphExec executable, CUgraphNode node, tx_sim_launch launch) {
  CUgraph owner = graphs;
  while (owner && !has_node(owner, node))
    owner = owner->next;
  for (int k = 0; owner && k < executable->count; k++)
    if (executable->steps[k].origin == node) {
      tx_sim_free_arguments(executable->steps[k].work.launch.arguments);
      executable->steps[k].work.launch = copy_of(launch);
      return CUDA_SUCCESS;
    }
  return tx_sim_complain(TX_SIM_INVALID_VALUE, "an update of a node of %s graph",
                         owner ? "another" : "a destroyed");
}

int tx_sim_launch_graph(CUgraphExec executable, CUstream stream) {
  // Memory may have been freed since a node took its arguments.
  for (int k = 0; k < executable->count; k++)
    if (tx_sim_check_pointers(&executable->steps[k].work.launch))
      return TX_SIM_INVALID_VALUE;
  for (int k = 0; k < executable->count; k++)
    tx_sim_enqueue(stream, executable->steps[k].work);
  return CUDA_SUCCESS;
}
