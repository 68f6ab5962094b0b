#include "tests/sim/stream.h"

#include "tests/sim/boundary.h"
#include "tests/sim/control.h"
#include <stdlib.h>

static tx_sim_stream *streams;
static CUstream tests_stream; // the one that tx_sim_begin_capture was given

static tx_sim_stream **link_to(CUstream handle) {
  tx_sim_stream **link = &streams;
  while (*link && (*link)->handle != handle)
    link = &(*link)->next;
  return link;
}

tx_sim_stream *tx_sim_find_stream(CUstream handle) {
  tx_sim_stream **link = link_to(handle);
  if (!*link) {
    *link = tx_sim_zeros(sizeof **link);
    (*link)->handle = handle;
  }
  return *link;
}

void tx_sim_forget_stream(CUstream handle) {
  tx_sim_stream **link = link_to(handle), *stream = *link;
  if (stream)
    *link = stream->next;
  free(stream);
}

static tx_sim_capture *capture_at(const tx_sim_place *place) {
  for (tx_sim_stream *each = streams; each; each = each->next)
    if (each->capture && each->place.captured_graph == place->captured_graph)
      return each->capture;
  return NULL;
}

static int join_capture(tx_sim_stream *stream, tx_sim_capture *capture, const tx_sim_place *place) {
  if (stream->capture && stream->capture != capture) {
    capture->spoiled = stream->capture->spoiled = true;
    return tx_sim_complain(TX_SIM_CAPTURE_UNSUPPORTED, "a wait that would merge two captures");
  }
  stream->capture = capture;
  stream->place.captured_graph = place->captured_graph;
  for (int k = 0; k < place->nodes.count; k++)
    tx_sim_include_node(&stream->place.nodes, place->nodes.items[k]);
  return CUDA_SUCCESS;
}

int tx_sim_await_place(CUstream handle, const tx_sim_place *place) {
  tx_sim_stream *stream = tx_sim_find_stream(handle);
  tx_sim_capture *capture = capture_at(place);
  if (capture)
    return join_capture(stream, capture, place);
  for (int lane = 0; lane < TX_SIM_LANES; lane++)
    stream->place.after[lane] = TX_MAX(stream->place.after[lane], place->after[lane]);
  return CUDA_SUCCESS;
}

// ---- Captures

bool tx_sim_is_capturing(CUstream handle) {
  const tx_sim_stream *stream = *link_to(handle);
  return stream && stream->capture;
}

void tx_sim_start_capture(CUstream handle, bool is_relaxed) {
  tx_sim_stream *stream = tx_sim_find_stream(handle);
  stream->capture = tx_sim_zeros(sizeof *stream->capture);
  *stream->capture = (tx_sim_capture){handle, tx_sim_new_graph(), .is_relaxed = is_relaxed};
  stream->place.captured_graph = tx_sim_graph_number(stream->capture->graph);
}

tx_sim_capture tx_sim_finish_capture(CUstream handle) {
  tx_sim_stream *origin = tx_sim_find_stream(handle);
  tx_sim_capture *capture = origin->capture, ended = *capture;
  if (!tx_sim_ends_in(ended.graph, &origin->place.nodes)) {
    tx_sim_complain(0, "a capture ends before its stream has waited for one that joined it");
    ended.spoiled = true;
  }
  for (tx_sim_stream *each = streams; each; each = each->next)
    if (each->capture == capture) {
      each->capture = NULL;
      each->place.captured_graph = 0;
      each->place.nodes.count = 0;
    }
  free(capture);
  return ended;
}

int tx_sim_refuse_in_capture(const char *function, bool never_allowed) {
  bool is_refused = false;
  for (tx_sim_stream *each = streams; each; each = each->next)
    if (each->capture && (never_allowed || !each->capture->is_relaxed))
      is_refused = each->capture->spoiled = true;
  return is_refused
             ? tx_sim_complain(TX_SIM_CAPTURE_UNSUPPORTED, "%s while a stream is being captured", function)
             : 0;
}

// The graph is the caller's, and so is not counted among the resources.
void tx_sim_begin_capture(CUstream stream) {
  tx_sim_enter();
  tx_sim_start_capture(tests_stream = stream, false);
  tx_sim_leave();
}

int tx_sim_end_capture(void) {
  const tx_sim_capture ended = tx_sim_finish_capture(tests_stream);
  tx_sim_free_graph(ended.graph);
  return ended.spoiled ? -1 : ended.count;
}

void tx_sim_begin_counting(CUstream stream) {
  tx_sim_begin_capture(stream);
  tx_sim_find_stream(stream)->capture->only_counts = true;
}

CUgraph tx_sim_take_capture(void) {
  const tx_sim_capture ended = tx_sim_finish_capture(tests_stream);
  tx_sim_count_resources(+1);
  return ended.spoiled ? NULL : ended.graph;
}
