// What follows a main loop. A warp takes one subtile of its accumulators at a time: it computes the results
// in the accumulators' own layout, passes them through its staging buffer, and has TMA store that, or stores
// it itself in the order of memory.
#pragma once

#include "codegen/tensor_core/subtile.h"

// A value that a thread has for each of its two rows.
typedef struct {
  tx_expr variable;
  const char *array;
} tx_row_result;

// What a main loop leaves in a warp's registers.
typedef struct {
  const char *array; // by block of rows, and then by accumulator
  int row_blocks;    // which are an instruction's rows apart
  int columns;       // of each product
  tx_expr top;       // in the work tile
  TX_VECTOR(tx_row_result) row_results;
} tx_accumulators;

// Names the `row_results` as they are for the upper or lower row.
void tx_name_row_results(tx_emitter *emitter, const tx_accumulators *accumulators, tx_expr half);

// Names the kernel's sums as they are for the thread's element `at` of the accumulators from `block[first]`
// on.
void tx_name_sums(tx_emitter *emitter, const tx_kernel *kernel, const tx_accumulators *accumulators,
                  const char *block, tx_expr first, tx_expr at);

// Makes stores that need only the `row_results`, by the first of the four lanes that share a row.
void tx_store_row_results(const tx_subtile *subtile, tx_kernel stores, const tx_accumulators *accumulators);

typedef struct {
  const tx_tiling *tiling;
  const tx_epilogue *plan;
  const char *staging; // the names of the warp's buffer, and of each store's tensor map
  const char **maps;
  const char **load_maps; // NULL unless the tile loads are staged
} tx_epilogue_writer;

// The address of a warp's staging buffer.
const char *tx_staging_address(const tx_tiling *tiling, tx_expr warp);

// Declares that buffer, and gives its name; and adds the tensor maps of an epilogue that uses it.
const char *tx_declare_staging(const tx_tiling *tiling, tx_expr warp);
tx_epilogue_writer tx_prepare_epilogue(const tx_tiling *tiling, const tx_epilogue *plan, const char *staging);

// The first and last of these stand outside the loop over work tiles.
tx_epilogue_writer tx_begin_epilogues(const tx_tiling *tiling, const tx_epilogue *plan, tx_expr warp);
// Where loads are staged, this stands before a work tile's main loop.
void tx_request_first_loads(const tx_epilogue_writer *writer, const tx_work_tile *work,
                            const tx_accumulators *accumulators);
void tx_emit_epilogue(const tx_epilogue_writer *writer, const tx_work_tile *work,
                      const tx_accumulators *accumulators);
void tx_end_epilogues(const tx_epilogue_writer *writer);
