// The reductions of one pass over a row share a struct of partial results. Its `merge` is all that the
// building blocks need to combine lanes, warps and blocks, and it gives the same bits whichever of two
// results is merged into the other.
#pragma once

#include "codegen/fragment.h"

typedef struct {
  int number; // among the kernel's reductions
  const tx_reduction *reduction;
  const char *name;
  const char *statistic; // the field that it runs online beside, or NULL
} tx_partial_field;

typedef struct {
  int pass;
  TX_VECTOR(tx_partial_field) fields;
  const char *type;    // NULL if the pass reduces nothing
  int size, alignment; // in bytes
  bool has_online, has_count;
  // Set by tx_declare_total.
  const char *total;
  int lanes; // in the total; 0 if it is a single struct
} tx_partial;

tx_partial tx_declare_partial(tx_emitter *emitter, int pass);
// Declares a thread's running result: one for each of so many lanes, or a single one if there are none.
void tx_declare_total(tx_emitter *emitter, tx_partial *partial, const char *name, int lanes);
// Shared memory for totals.
const char *tx_total_slots(tx_emitter *emitter, const tx_partial *partial, int bytes);

// A fragment whose loads have been issued.
typedef struct {
  tx_kernel kernel;     // placed on it
  tx_elements elements; // with the pass's stores, and the terms that are not online
} tx_loaded_fragment;

tx_loaded_fragment tx_load_fragment(tx_emitter *emitter, const tx_partial *partial,
                                    const tx_fragment *fragment);
// Adds one element's terms to `into`, but for those that are online.
void tx_accumulate(tx_emitter *emitter, const tx_partial *partial, const tx_loaded_fragment *loaded,
                   const char *into);
// Makes the kernel's results stand for the fields of `holder`.
void tx_bind_results(tx_emitter *emitter, const tx_partial *partial, const char *holder, unsigned loops);

// Adds the fragments to the total, and makes the pass's stores. All their loads are issued first.
void tx_reduce_fragments(tx_emitter *emitter, const tx_partial *partial, const tx_fragment *fragments,
                         int count);
// For scans: adds each element's terms to `running`, and then makes its stores from that.
void tx_scan_fragment(tx_emitter *emitter, const tx_partial *partial, tx_loaded_fragment *loaded,
                      const char *running);

// Makes a block for each part of each tile of rows, and returns the tile. Blocks that start together have
// neighbouring tiles.
tx_expr tx_set_split_blocks(tx_emitter *emitter, tx_expr tiles, tx_expr *part);

// Merges the total over each group of so many neighbouring threads.
void tx_merge_neighbours(tx_emitter *emitter, const tx_partial *partial, int threads);
// Merges the totals of so many `parts` of a group of rows, a block each. Only the last of them goes on.
void tx_merge_split(tx_emitter *emitter, const tx_partial *partial, int threads_per_row, tx_expr group,
                    tx_expr part, tx_expr parts, const char *slots);
// Merges the total over the threads of a row where those are stacked in the block, and then over any split.
void tx_merge_down(tx_emitter *emitter, const tx_partial *partial, int threads_per_row, tx_expr group,
                   tx_expr part, const char *slots);
// Makes the total a single struct with this value.
void tx_narrow_total(tx_emitter *emitter, tx_partial *partial, const char *value);
// Merges down as well, but first deals a block's lanes to its threads. Thread k is left with row k of the
// block.
void tx_exchange_and_merge_down(tx_emitter *emitter, tx_partial *partial, int threads_per_row, tx_expr group,
                                tx_expr part);
// Binds the results to the total, once that has been merged over the threads that share a row.
void tx_finish_total(tx_emitter *emitter, const tx_partial *partial);
