// Segmented reductions and updates, whose lengths are data. A thread takes a vector of neighbouring rows that
// have the same lengths. If the segments are sure to be short, it goes through their terms alone. Otherwise a
// team of lanes shares a bundle of such vectors, and leaves one that is very long to helpers, which are
// further blocks that divide all such bundles evenly.
#pragma once

#include "passes/schedule/schedule.h"

typedef struct {
  int threads, vector;
  int unroll; // terms that a thread has in flight
  int rounds; // vectors or bundles that it takes, one after another

  // These are 0 if a thread works alone.
  int across, along; // the lanes of a team, by vectors and by terms
  int longest;       // that a team takes
  int helpers;       // 0 if no segment can be longer
  int blocks_per_sm;
  bool sums_across; // an update adds all the rows of a bundle to one element, so they are summed first
} tx_segment_params;

// The rows of a kernel whose segments have one length.
typedef struct {
  const tx_stage *stage; // one that has it
  tx_expr length;
  unsigned inner;      // the stage's last outer indices, as far as the length does not use them
  tx_expr span, spans; // the rows that those make, and how many such there are
} tx_bundling;

tx_bundling tx_find_bundling(tx_graph *graph, const tx_kernel *kernel);

double tx_estimate_segment(const tx_access_analysis *analysis);
void tx_lower_segment(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_segment(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_segment(tx_writer *text, const tx_kernel *kernel, const void *params);
