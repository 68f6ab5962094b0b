// A stage's expressions as a list of instructions that compute a strip: a run of neighbouring positions along
// one axis of its domain, one position to a lane.
//
// Most values need no lanes. One that is the same all along the strip, or an i64 that rises by a fixed slope,
// is computed for the first lane only. So subscripts cost next to nothing, and a read by such subscripts is a
// strided load.
#pragma once

#include "ir/graph.h"

enum { TX_MAX_STRIP = 256 };

// The value of a stage, row-major, with the bounded sizes as they are in this run.
typedef struct {
  tx_dtype type; // in memory; the floats that the evaluator computes are f64
  void *data;
  int rank;
  int64_t shape[TX_MAX_RANK], strides[TX_MAX_RANK];
  double elements; // too many for an integer, if the program is to be refused
} tx_host_tensor;

typedef struct {
  tx_expr node;
  const int *operands; // earlier instructions
  bool by_lane;        // it is computed for each lane; otherwise for the first, and rises by `slope`
  bool spread;         // it is not computed by lane, but some user wants all its lanes
  bool takes_lanes;    // it looks at its operands lane by lane; a read then gathers
  int64_t slope;
} tx_instruction;

typedef struct {
  const tx_stage *stage;
  const tx_host_tensor *storage; // of all stages, by id
  const int64_t *sizes;

  int depth; // a domain of no indices is given one, of extent 1
  int64_t extents[TX_MAX_DOMAIN];
  uint32_t combined; // the axes that are reduced, scanned or segmented, as bits
  int axis, width;   // of a strip; the last along the axis may be shorter

  TX_VECTOR(tx_instruction) instructions;
  int body, target[TX_MAX_RANK]; // instructions whose lanes are all there
  int length;                    // the instruction for a segment's, or -1. A strip runs along its terms.
  double nanoseconds;            // an estimate for the whole stage, on one thread
} tx_routine;

// For any stage but a parameter or a table. It looks at the shapes in `storage`, not yet at the data.
tx_routine *tx_routine_new(tx_graph *graph, const tx_stage *stage, const tx_host_tensor *storage,
                           const int64_t *sizes);

static inline bool tx_has_axis(uint32_t axes, int axis) { return axes >> axis & 1; }
// The product of extents, exact as far as a double goes.
double tx_volume(const int64_t *extents, int count);
