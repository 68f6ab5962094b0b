#include "tests/sim/graph.h"

#include "tests/sim/control.h"
#include "tests/sim/nccl.h"
#include "tests/sim/queue.h"
#include <stdlib.h>

struct CUgraphNode_st {
  CUgraphNode older;
  tx_sim_nodes awaited;
  tx_sim_launch launch;
  tx_sim_group *group; // if it is a collective
  CUgraph body;        // if it is a loop
  CUgraphConditionalHandle condition;
  bool overlaps, ordered, is_awaited;
};

struct CUgraph_st {
  CUgraph next;
  CUgraphNode newest;
  int count;
  uint32_t number, conditions; // a condition has the number of its graph in its upper half
};

typedef struct {
  CUgraphNode origin;
  tx_sim_launch launch;
  tx_sim_group *group;
  CUgraphExec body;
  CUgraphConditionalHandle condition;
  enum { UNSET, ENDS, GOES_ON } value; // each test of it needs a new one
  bool overlaps;
} step;

struct CUgraphExec_st {
  int count;
  step steps[];
};

static CUgraph graphs;
static CUgraphExec running;

// ---- Building

CUgraph tx_sim_new_graph(void) {
  static uint32_t made;
  CUgraph graph = tx_sim_zeros(sizeof *graph);
  graph->next = graphs;
  graph->number = ++made;
  return graphs = graph;
}

uint32_t tx_sim_graph_number(CUgraph graph) { return graph->number; }

void tx_sim_free_graph(CUgraph graph) {
  CUgraph *link = &graphs;
  while (*link != graph)
    link = &(*link)->next;
  *link = graph->next;
  for (CUgraphNode node = graph->newest, older; node; node = older) {
    older = node->older;
    if (node->body)
      tx_sim_free_graph(node->body);
    else if (node->group)
      tx_sim_free_group(node->group);
    else
      tx_sim_free_arguments(node->launch.arguments);
    free(node);
  }
  free(graph);
}

static tx_sim_launch copy_of(tx_sim_launch launch) {
  launch.arguments = tx_sim_copy_arguments(&launch);
  return launch;
}

static CUgraphNode new_node(CUgraph graph) {
  CUgraphNode node = tx_sim_zeros(sizeof *node);
  node->older = graph->newest;
  graph->count++;
  return graph->newest = node;
}

CUgraphNode tx_sim_add_node(CUgraph graph, tx_sim_launch launch) {
  CUgraphNode node = new_node(graph);
  node->launch = copy_of(launch);
  return node;
}

CUgraphNode tx_sim_add_group(CUgraph graph, const tx_sim_group *group) {
  CUgraphNode node = new_node(graph);
  node->group = tx_sim_copy_group(group, true);
  return node;
}

int tx_sim_add_child(CUgraph graph, CUgraph child, CUgraphNode *node) {
  if (!child || child->count != 1 || !child->newest->group)
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "only a child graph of one NCCL group is simulated");
  *node = tx_sim_add_group(graph, child->newest->group);
  return CUDA_SUCCESS;
}

CUgraphConditionalHandle tx_sim_new_condition(CUgraph graph) {
  return (uint64_t)graph->number << 32 | graph->conditions++;
}

int tx_sim_add_loop(CUgraph graph, CUgraphConditionalHandle condition, CUgraphNode *node, CUgraph **body) {
  if (condition >> 32 != graph->number)
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "a loop with the condition of another graph");
  *node = new_node(graph);
  (*node)->body = tx_sim_new_graph();
  (*node)->condition = condition;
  *body = &(*node)->body;
  return CUDA_SUCCESS;
}

static bool has_node(CUgraph graph, CUgraphNode wanted) {
  CUgraphNode node = graph->newest;
  while (node && node != wanted)
    node = node->older;
  return node != NULL;
}

static bool includes(const tx_sim_nodes *nodes, CUgraphNode node) {
  for (int k = 0; k < nodes->count; k++)
    if (nodes->items[k] == node)
      return true;
  return false;
}

bool tx_sim_include_node(tx_sim_nodes *nodes, CUgraphNode node) {
  if (includes(nodes, node))
    return false;
  tx_sim_require(nodes->count < TX_SIM_MOST_EDGES, "wait for so many nodes");
  nodes->items[nodes->count++] = node;
  return true;
}

bool tx_sim_is_kernel(CUgraphNode node) { return !node->body && !node->group; }

bool tx_sim_ends_in(CUgraph graph, const tx_sim_nodes *nodes) {
  CUgraphNode node = graph->newest;
  while (node && (node->is_awaited || includes(nodes, node)))
    node = node->older;
  return !node;
}

int tx_sim_add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to, bool programmatic) {
  if (!has_node(graph, from) || !has_node(graph, to))
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "an edge of a node that is not in the graph");
  if (programmatic && !(tx_sim_is_kernel(from) && tx_sim_is_kernel(to)))
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "a programmatic edge of a node that is not a kernel");
  if (!tx_sim_include_node(&to->awaited, from))
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "a second edge between two nodes");
  from->is_awaited = true;
  to->overlaps |= programmatic;
  return CUDA_SUCCESS;
}

// ---- Executables

static CUgraphExec new_executable(int steps) {
  return tx_sim_zeros(sizeof(struct CUgraphExec_st) + steps * sizeof(step));
}

static void free_steps(CUgraphExec executable) {
  for (step *each = executable->steps; each < executable->steps + executable->count; each++)
    if (each->body)
      free_steps(each->body);
    else if (each->group)
      tx_sim_free_group(each->group);
    else
      tx_sim_free_arguments(each->launch.arguments);
  free(executable);
}

static bool is_ready(CUgraphNode node) {
  for (int k = 0; k < node->awaited.count; k++)
    if (!node->awaited.items[k]->ordered)
      return false;
  return true;
}

static CUgraphNode next_to_run(CUgraph graph) {
  const bool prefers_collectives = tx_sim_runs_collectives_early();
  CUgraphNode other = NULL;
  for (CUgraphNode node = graph->newest; node; node = node->older) {
    if (node->ordered || !is_ready(node))
      continue;
    if ((node->group != NULL) == prefers_collectives)
      return node;
    other = other ? other : node;
  }
  return other;
}

static CUgraphExec put_in_order(CUgraph graph, bool *has_cycle) {
  CUgraphExec made = new_executable(graph->count);
  for (CUgraphNode node = graph->newest; node; node = node->older)
    node->ordered = false;
  for (CUgraphNode node; (node = next_to_run(graph)); node->ordered = true)
    if (node->body)
      made->steps[made->count++] =
          (step){node, .body = put_in_order(node->body, has_cycle), .condition = node->condition};
    else if (node->group)
      made->steps[made->count++] = (step){node, .group = tx_sim_copy_group(node->group, true)};
    else
      made->steps[made->count++] = (step){node, copy_of(node->launch), .overlaps = node->overlaps};
  *has_cycle |= made->count < graph->count;
  return made;
}

static bool has_collectives(CUgraphExec executable, bool only_in_loops) {
  for (step *each = executable->steps; each < executable->steps + executable->count; each++)
    if (each->body ? has_collectives(each->body, false) : each->group && !only_in_loops)
      return true;
  return false;
}

// NCCL may capture host and event nodes, which the body of a loop cannot have.
int tx_sim_instantiate(CUgraph graph, CUgraphExec *executable) {
  bool has_cycle = false;
  CUgraphExec made = put_in_order(graph, &has_cycle);
  if (has_cycle || has_collectives(made, true)) {
    free_steps(made);
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "a graph with %s",
                           has_cycle ? "a cycle" : "a collective in a while loop");
  }
  tx_sim_count_resources(+1);
  *executable = made;
  return CUDA_SUCCESS;
}

void tx_sim_free_executable(CUgraphExec executable) {
  free_steps(executable);
  tx_sim_count_resources(-1);
}

// By either of the two; no condition is 0.
static step *find_step(CUgraphExec executable, CUgraphNode origin, CUgraphConditionalHandle condition) {
  for (step *each = executable->steps; each < executable->steps + executable->count; each++) {
    if (each->body ? each->condition == condition : each->origin == origin && !each->group)
      return each;
    step *found = each->body ? find_step(each->body, origin, condition) : NULL;
    if (found)
      return found;
  }
  return NULL;
}

int tx_sim_update_node(CUgraphExec executable, CUgraphNode node, tx_sim_launch launch) {
  CUgraph owner = graphs;
  while (owner && !has_node(owner, node))
    owner = owner->next;
  step *found = owner ? find_step(executable, node, 0) : NULL;
  if (!found)
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "an update of a node of %s graph",
                           owner ? "another" : "a destroyed");
  tx_sim_free_arguments(found->launch.arguments);
  found->launch = copy_of(launch);
  return CUDA_SUCCESS;
}

// ---- Running

// Memory may have been freed since a node took its arguments.
static bool has_stale_pointer(CUgraphExec executable) {
  for (step *each = executable->steps; each < executable->steps + executable->count; each++)
    if (each->body ? has_stale_pointer(each->body)
                   : !each->group && tx_sim_check_pointers(&each->launch) != CUDA_SUCCESS)
      return true;
  return false;
}

static CUgraphExec copy_for_launch(CUgraphExec executable) {
  CUgraphExec copy = new_executable(executable->count);
  for (; copy->count < executable->count; copy->count++) {
    step own = executable->steps[copy->count];
    if (own.body)
      own.body = copy_for_launch(own.body);
    else if (own.group)
      own.group = tx_sim_copy_group(own.group, false);
    else
      own.launch = copy_of(own.launch);
    tx_sim_count_overlaps(own.overlaps);
    copy->steps[copy->count] = own;
  }
  return copy;
}

int tx_sim_launch_graph(CUgraphExec executable, CUstream stream) {
  if (has_stale_pointer(executable))
    return TX_SIM_INVALID_VALUE;
  tx_sim_enqueue(stream, (tx_sim_work){.kind = TX_SIM_GRAPH,
                                       .graph = copy_for_launch(executable),
                                       .has_collectives = has_collectives(executable, false)});
  return CUDA_SUCCESS;
}

int tx_sim_set_condition(unsigned long long condition, int holds) {
  step *loop = running ? find_step(running, NULL, condition) : NULL;
  if (loop)
    loop->value = holds ? GOES_ON : ENDS;
  return loop != NULL;
}

static int run_steps(CUgraphExec executable);

static int run_loop(step *loop) {
  for (int result = CUDA_SUCCESS;; result = run_steps(loop->body)) {
    if (result || tx_sim_fault())
      return result;
    if (loop->value == UNSET)
      return tx_sim_complain(TX_SIM_LAUNCH_FAILED, "a loop whose condition no kernel has set");
    const bool ends = loop->value == ENDS;
    loop->value = UNSET;
    if (ends)
      return CUDA_SUCCESS;
  }
}

static int run_steps(CUgraphExec executable) {
  int result = CUDA_SUCCESS;
  for (step *each = executable->steps; !result && each < executable->steps + executable->count; each++)
    if (each->body)
      result = run_loop(each);
    else if (each->group)
      tx_sim_perform_group(each->group);
    else
      tx_sim_perform_launch(&each->launch);
  return result;
}

int tx_sim_run_graph(CUgraphExec copy) {
  const int result = run_steps(running = copy);
  running = NULL;
  free_steps(copy);
  return result;
}
