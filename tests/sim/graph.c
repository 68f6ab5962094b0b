#include "tests/sim/graph.h"

#include "tests/sim/control.h"
#include "tests/sim/queue.h"
#include <stdlib.h>

struct CUgraphNode_st {
  CUgraphNode older, awaited;
  tx_sim_launch launch;
  CUgraph body; // if it is a loop
  CUgraphConditionalHandle condition;
  bool overlaps, ordered;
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

void tx_sim_free_graph(CUgraph graph) {
  CUgraph *link = &graphs;
  while (*link != graph)
    link = &(*link)->next;
  *link = graph->next;
  for (CUgraphNode node = graph->newest, older; node; node = older) {
    older = node->older;
    if (node->body)
      tx_sim_free_graph(node->body);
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

int tx_sim_add_edge(CUgraph graph, CUgraphNode from, CUgraphNode to, bool programmatic) {
  if (!has_node(graph, from) || !has_node(graph, to))
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "an edge of a node that is not in the graph");
  if (to->awaited)
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "a second edge into a node is not simulated");
  if (programmatic && (from->body || to->body))
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "a programmatic edge of a node that is not a kernel");
  to->awaited = from;
  to->overlaps = programmatic;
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
    else
      tx_sim_free_arguments(each->launch.arguments);
  free(executable);
}

static CUgraphNode next_to_run(CUgraph graph) {
  CUgraphNode node = graph->newest;
  while (node && (node->ordered || (node->awaited && !node->awaited->ordered)))
    node = node->older;
  return node;
}

static CUgraphExec put_in_order(CUgraph graph, bool *has_cycle) {
  CUgraphExec made = new_executable(graph->count);
  for (CUgraphNode node = graph->newest; node; node = node->older)
    node->ordered = false;
  for (CUgraphNode node; (node = next_to_run(graph)); node->ordered = true)
    made->steps[made->count++] =
        node->body ? (step){node, .body = put_in_order(node->body, has_cycle), .condition = node->condition}
                   : (step){node, copy_of(node->launch), .overlaps = node->overlaps};
  *has_cycle |= made->count < graph->count;
  return made;
}

int tx_sim_instantiate(CUgraph graph, CUgraphExec *executable) {
  bool has_cycle = false;
  CUgraphExec made = put_in_order(graph, &has_cycle);
  if (has_cycle) {
    free_steps(made);
    return tx_sim_complain(TX_SIM_INVALID_VALUE, "a graph with a cycle");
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
    if (each->body ? each->condition == condition : each->origin == origin)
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
    if (each->body ? has_stale_pointer(each->body) : tx_sim_check_pointers(&each->launch) != CUDA_SUCCESS)
      return true;
  return false;
}

static CUgraphExec copy_for_launch(CUgraphExec executable) {
  CUgraphExec copy = new_executable(executable->count);
  for (; copy->count < executable->count; copy->count++) {
    step own = executable->steps[copy->count];
    if (own.body)
      own.body = copy_for_launch(own.body);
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
  tx_sim_enqueue(stream, (tx_sim_work){.kind = TX_SIM_GRAPH, .graph = copy_for_launch(executable)});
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
