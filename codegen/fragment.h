// A fragment is some elements of one thread: a few steps, each of a vector of lanes. Templates differ in how
// they give fragments to threads; what is done with one is the same in all.
#pragma once

#include "codegen/emitter.h"

typedef struct {
  tx_expr step, lane;         // from tx_loop_index
  tx_expr row, column;        // in terms of those, and of the thread's place
  tx_expr row_valid, valid;   // whether the row, and the element, exists; neither may use `lane`
  bool may_overread;          // after each vector, a vector's worth of columns exists as well
  bool has_register_pressure; // registers are short, so what comes from the cache is loaded only as it is
                              // needed
  bool interleaves;           // of loads whose elements alternate in memory, all are wanted
} tx_fragment;

static inline const char *tx_lane_text(const tx_fragment *fragment) {
  return tx_loop_of(fragment->lane) ? "lane" : "0";
}

// So many steps of so many lanes, at the first row and column, which exist. The caller then places it.
tx_fragment tx_new_fragment(tx_emitter *emitter, int steps, int lanes);
// Places its first lane, from which the others run along the row or `down`. All exist if that one does.
void tx_place_fragment(tx_emitter *emitter, tx_fragment *fragment, tx_expr row, tx_expr column, bool down);

// The kernel in terms of the fragment, with loads merged into vectors, and with nothing loaded or checked for
// elements that do not exist.
tx_kernel tx_kernel_on(tx_emitter *emitter, const tx_fragment *fragment);
// The same for one expression of the kernel; NULL stays NULL.
tx_expr tx_expr_on(tx_emitter *emitter, const tx_fragment *fragment, tx_expr expr);

// Turns a load of one element into a part of a vector, if the lanes allow it (codegen/vectors.c). `valid` is
// added to what it is wanted for. With `may_overread`, a vector's worth of elements after it is known to be
// in the tensor.
tx_expr tx_vectorize_load(tx_emitter *emitter, tx_expr load, tx_expr valid, const tx_fragment *fragment,
                          bool may_overread);
// The stages of which one element needs a long, aligned run, as an unrolled distance does of a point.
tx_map tx_find_runs(tx_emitter *emitter, const tx_kernel *kernel);
// Where the lanes of a store make one aligned vector, in either direction, its offset; otherwise NULL.
tx_expr tx_vector_store_offset(tx_emitter *emitter, const tx_kernel_store *store, tx_expr lane);

// Issues all loads under the roots into registers, so that they are in flight together. They keep their names
// until the scope ends. Gives the text of those registers, by load.
tx_map tx_fetch_loads(tx_emitter *emitter, const tx_fragment *fragment, tx_exprs roots);
// Has the L2 cache fetch what is streamed there.
void tx_prefetch_fragment(tx_emitter *emitter, const tx_fragment *fragment);

// Without a last conversion, since a store rounds anyway.
tx_expr tx_value_to_store(const tx_kernel_store *store);

// Between these two, the code is that of one element. The stores are made at its end.
typedef struct {
  const tx_fragment *fragment;
  tx_exprs values; // what the caller will ask for
  TX_VECTOR(tx_kernel_store) stores;
  const char **vectors; // set by tx_begin_elements
} tx_elements;

// Adds those of a placed kernel's stores that are made in a pass, or per row if that is negative.
void tx_add_stores(tx_emitter *emitter, tx_elements *elements, const tx_kernel *placed, int pass);
tx_exprs tx_element_roots(tx_emitter *emitter, const tx_elements *elements);
void tx_begin_elements(tx_emitter *emitter, tx_elements *elements);
void tx_end_elements(tx_emitter *emitter, const tx_elements *elements);

// All of that for a fragment that only stores.
void tx_emit_stores(tx_emitter *emitter, const tx_fragment *fragment, int pass);
// The stores that are made once for a row, if `wanted` holds. The row may run along `lane`, unless that is
// NULL.
void tx_emit_row_stores(tx_emitter *emitter, tx_expr row, tx_expr lane, tx_expr wanted);
