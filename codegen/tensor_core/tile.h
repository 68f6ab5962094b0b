// Where a product's tile lies, and the tensor maps that move it.
#pragma once

#include "codegen/fragment.h"

// A value that a thread has for each of its two rows.
typedef struct {
  tx_expr variable;
  const char *array;
} tx_row_result;

typedef struct {
  tx_emitter *emitter;
  const tx_product_form *form;
  int blocks;                    // in a cluster, whose tiles lie one above the other
  int box[TX_MOST_ROW_AXES];     // a tile's rows along each M axis
  tx_expr counts[TX_MAX_DOMAIN]; // of tiles along each axis
  tx_expr jobs, steps;           // for all clusters together; and tiles of K in a job
  int warp_columns;              // that one warp has of each product
  int band_distance;             // from 16 of a warp's rows to its next 16
  bool reads_once;               // whole rows of its operands, each by one block
  TX_VECTOR(tx_row_result) row_results;
} tx_tiling;

tx_tiling tx_tile_product(tx_emitter *emitter);
int tx_tile_size(const tx_tiling *tiling, int axis);

// Declares a number that is known to be below `end`, which tells the intervals what they cannot see.
tx_expr tx_define_below(tx_emitter *emitter, const char *name, tx_expr value, tx_expr end);
// Declares the last digit of `rest`, and leaves the others there.
tx_expr tx_take_digit(tx_emitter *emitter, const char *name, tx_expr *rest, tx_expr base);

static inline const char *tx_truth(bool value) { return value ? "true" : "false"; }
static inline const char *tx_operand_name(tx_dtype type) {
  return type == TX_F32 ? "tf32" : tx_type_name(type);
}

typedef struct {
  tx_expr origin[TX_MAX_DOMAIN]; // the first element along each axis
  tx_expr number, part;          // among all tiles; and of the sum, if that is split
} tx_job;

// Declares the place of a job's tile in the output.
tx_job tx_locate_job(const tx_tiling *tiling, tx_expr number);
// Moves its origin to a step of its part of the sum. Beyond the end of a split sum, the operands are zeros.
void tx_locate_step(const tx_tiling *tiling, tx_job *job, tx_expr step);
// Opens the block in which a warp has whole `sums`: of a split tile's parts, only the last enters. The warp
// is `member` of those that share the tile.
void tx_open_merged(const tx_tiling *tiling, const tx_job *job, tx_expr top, tx_expr member, int bands);

// Adds an argument for copying boxes of a view that have these sizes along the axes, and gives its name.
const char *tx_map_argument(const tx_tiling *tiling, const tx_view *view, int part, const int *sizes,
                            bool to_write);
// The coordinates, as arguments, of the box that starts at a point of the axes.
const char *tx_box_at(const tx_tiling *tiling, const tx_view *view, const tx_expr *point);

// Without the copy engine, begins a thread's copy of the 16 bytes at a point, to `place` in `stage`
// (codegen/kernels/matmul/mma.c).
void tx_copy_chunk(const tx_tiling *tiling, const tx_view *view, const tx_expr *point, tx_expr wanted,
                   tx_expr place);

enum { TX_CHUNK_ROWS = 16 };

// Some columns of a warp's 16 rows, whose elements are dealt to the lanes as a product's sums are
// (codegen/tensor_core/subtile.c).
typedef struct {
  const tx_tiling *tiling;
  const tx_job *job;
  tx_expr lane;      // in the warp
  tx_expr top, left; // in the tile
} tx_chunk;

// Fills in the axes of the chunk's element at a row and column, and returns whether that exists.
tx_expr tx_locate_in_chunk(const tx_chunk *chunk, tx_expr row, tx_expr column, tx_expr *point);
// Completes a fragment that has its loops and `valid`, and whose lanes start at a row and column. Gives the
// kernel, which is over the axes, in terms of it. An element that does not exist repeats the last that does,
// so its loads need no branches.
tx_kernel tx_place_in_chunk(const tx_chunk *chunk, tx_kernel kernel, tx_expr row, tx_expr column,
                            tx_fragment *fragment);
// The same for the fragment that is a thread's sums of so many columns.
tx_kernel tx_place_on_sums(const tx_chunk *chunk, tx_kernel kernel, int columns, tx_fragment *fragment);
// The position of such a fragment's element among the sums.
tx_expr tx_sum_number(tx_graph *graph, const tx_fragment *fragment);
// Stores the array `pair`, of the sums down a column and the next.
void tx_store_column_sums(const tx_chunk *chunk, const tx_kernel_store *store, tx_expr column,
                          const char *pair);
// Names the tiling's `row_results` as they are for the upper or lower row.
void tx_name_row_results(const tx_tiling *tiling, tx_expr half);

// Finishes and stores the `sums` of a warp, whose first row in the tile is `top`
// (codegen/tensor_core/epilogue.c). The first call for a kernel must come before its loop over jobs.
typedef struct {
  tx_view *views; // for each store; NULL unless the copy engine can make them all
  const char **maps;
} tx_outlet;

tx_outlet tx_open_outlet(const tx_tiling *tiling, tx_expr warp);
void tx_finish_tile(const tx_tiling *tiling, const tx_outlet *outlet, const tx_job *job, tx_expr top,
                    int bands);
void tx_close_outlet(const tx_tiling *tiling, const tx_outlet *outlet);

// Finishes and stores a warp's `sums` while multiplying the next tile into them
// (codegen/tensor_core/overlapped_epilogue.c). After the last tile, it breaks out of the loop over jobs.
void tx_finish_under_next(const tx_tiling *tiling, const tx_job *job, tx_expr warp, tx_expr has_next);
