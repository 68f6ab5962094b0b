// Where data lives when a program runs on several GPUs. The ranks form a grid, and along each of its axes a
// tensor is either whole on every rank, or has one dimension cut into equal blocks.
#pragma once

#include "ir/expression.h"

enum { TX_MOST_MESH_AXES = 4, TX_WHOLE = -1 };

typedef struct {
  const char *name;
  int size;
} tx_mesh_axis;

// The last axis varies fastest among the ranks' numbers.
typedef struct {
  tx_mesh_axis axes[TX_MOST_MESH_AXES];
  int count;
} tx_mesh;

// Between neighbours along an axis. That of axis -1 is the number of ranks.
static inline int tx_mesh_stride(const tx_mesh *mesh, int axis) {
  int stride = 1;
  for (int k = axis + 1; k < mesh->count; k++)
    stride *= mesh->axes[k].size;
  return stride;
}
static inline int tx_mesh_coordinate(const tx_mesh *mesh, int axis, int rank) {
  return rank / tx_mesh_stride(mesh, axis) % mesh->axes[axis].size;
}

// What is said of a tensor along each axis. All zeros says nothing. If several axes cut one dimension, the
// earlier has the larger blocks.
typedef struct {
  unsigned marked;                   // the axes, as bits
  int dimensions[TX_MOST_MESH_AXES]; // for each of those, the one that it cuts, or TX_WHOLE
} tx_layout;

static inline bool tx_is_marked(const tx_layout *layout, int axis) { return layout->marked >> axis & 1; }
static inline int tx_cut_dimension(const tx_layout *layout, int axis) {
  return tx_is_marked(layout, axis) ? layout->dimensions[axis] : TX_WHOLE;
}
static inline void tx_mark(tx_layout *layout, int axis, int dimension) {
  layout->marked |= 1U << axis;
  layout->dimensions[axis] = dimension;
}

// What the ranks along one axis make of their operands, which all have one shape.
typedef enum {
  TX_ALL_REDUCE,     // their sum
  TX_REDUCE_SCATTER, // the rank's own part of that, which is cut into equal runs of elements
  TX_ALL_GATHER,     // all of them, one after another
  TX_FROM_PREVIOUS,  // that of the rank before, and for the first that of the last
  TX_FROM_NEXT,      // likewise
} tx_collective_kind;

typedef struct {
  tx_collective_kind kind;
  int axis;
} tx_collective;

static inline bool tx_is_sum(tx_collective collective) { return collective.kind <= TX_REDUCE_SCATTER; }

static inline const char *tx_collective_name(tx_collective_kind kind) {
  return (const char *const[]){"all_reduce", "reduce_scatter", "all_gather", "from_previous",
                               "from_next"}[kind];
}
