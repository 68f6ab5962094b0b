// The reductions of one pass share a struct of partial results. Its `merge` is all that the building blocks
// need to combine lanes, warps and blocks, and it gives the same bits whichever of two results is merged into
// the other.
#pragma once

#include "codegen/fragment.h"

typedef struct {
  int pass;
  const char *type;    // NULL if the pass reduces nothing
  size_t size;         // in bytes
  const char **fields; // for each of the kernel's reductions; NULL for one of another pass
  bool has_online, has_count;
  // Set by tx_declare_total.
  const char *total, *total_type;
  size_t total_size;
  bool per_lane;
} tx_partial;

tx_partial tx_declare_partial(tx_emitter *emitter, int pass);
// Declares a thread's running result: one, or one for each of so many lanes.
void tx_declare_total(tx_emitter *emitter, tx_partial *partial, int lanes);

// The terms of the pass's reductions in a placed kernel.
tx_exprs tx_terms_of(tx_emitter *emitter, const tx_partial *partial, const tx_kernel *placed);
// Adds one element's terms to `into`, but for those that are online.
void tx_accumulate(tx_emitter *emitter, const tx_partial *partial, const tx_kernel *placed,
                   const tx_fragment *fragment, const char *into);
// Makes the kernel's results stand for the fields of `holder`.
void tx_bind_results(tx_emitter *emitter, const tx_partial *partial, const char *holder, unsigned loops);

// Adds the fragments to the total, and makes the pass's stores. All their loads are issued first.
void tx_reduce_fragments(tx_emitter *emitter, const tx_partial *partial, const tx_fragment *fragments,
                         int count);
// After the total has been merged over the threads that share a row.
void tx_finish_total(tx_emitter *emitter, const tx_partial *partial);

// Merges the totals of the blocks that split a group of rows. Only the last of them goes on.
void tx_merge_split(tx_emitter *emitter, const tx_partial *partial, int threads_per_row, tx_expr group,
                    tx_expr part, int64_t groups, const char *slots);

// For scans: adds each element's terms to `running`, and then makes its stores from that.
void tx_scan_elements(tx_emitter *emitter, const tx_partial *partial, const tx_kernel *placed,
                      tx_elements *elements, const char *running);
