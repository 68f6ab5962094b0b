// Some columns of a block of 16 rows, whose elements are dealt to a warp's lanes as accumulators are
// (ir/plan/tensor_core.h).
#pragma once

#include "codegen/tensor_core/tile.h"

typedef struct {
  const tx_tiling *tiling;
  const tx_work_tile *work;
  tx_expr top, left; // in the work tile
} tx_subtile;

static inline tx_expr tx_lane_in_warp(const tx_emitter *emitter) {
  return tx_remainder(emitter->graph, emitter->thread, 32);
}

// The upper or lower of a thread's two rows.
tx_expr tx_own_row(const tx_emitter *emitter, tx_expr half);
// Fills in the axes of the subtile's element at a row and column, and returns whether that exists.
tx_expr tx_locate_in_subtile(const tx_subtile *subtile, tx_expr row, tx_expr column, tx_expr *point);
// Moves a point that is beyond the output to the last row, or to the last vector of so many columns.
void tx_clamp_to_product(tx_graph *graph, const tx_product_form *form, int64_t vector, tx_expr *point);
// Places a new fragment, whose lanes start at a row and column. Gives the
// kernel, which is over the axes, in terms of it. An element that does not exist repeats the last that does,
// so its loads need no branches.
tx_kernel tx_place_in_subtile(const tx_subtile *subtile, tx_kernel kernel, tx_expr row, tx_expr column,
                              tx_fragment *fragment);
// The same for the fragment that is a thread's accumulators of so many columns.
tx_kernel tx_place_on_accumulators(const tx_subtile *subtile, tx_kernel kernel, int columns,
                                   tx_fragment *fragment);
// The same for values that are not stored, in place. Any may be NULL.
void tx_place_values(const tx_subtile *subtile, tx_expr *values, int count, int columns,
                     tx_fragment *fragment);
// The position of such a fragment's element among the accumulators.
tx_expr tx_accumulator_number(tx_graph *graph, const tx_fragment *fragment);
// Sets each of the fragment's accumulators, from `array[first]` on, to `value`, in which `old` is what it
// was.
void tx_update_accumulators(tx_emitter *emitter, const tx_fragment *fragment, const char *array,
                            tx_expr first, tx_expr old, tx_expr value);

// Has a device function sum its `arguments` down the columns, and stores the thread's two sums from `column`
// on.
void tx_store_column_sums(const tx_subtile *subtile, const tx_kernel_store *store, tx_expr column,
                          const char *function, const char *arguments);
