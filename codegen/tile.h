// Where a product's tile lies, and the tensor maps that move it.
#pragma once

#include "codegen/emitter.h"

typedef struct {
  tx_emitter *emitter;
  const tx_product_form *form;
  int blocks;                    // in a cluster, whose tiles lie one above the other
  int box[TX_MOST_ROW_AXES];     // a tile's rows along each M axis
  tx_expr counts[TX_MAX_DOMAIN]; // of tiles along each axis
  tx_expr jobs, steps;           // for all clusters together; and tiles of K in a job
  int warp_columns;              // that one warp has of each product
  int band_distance;             // from 16 of a warp's rows to its next 16
} tx_tiling;

tx_tiling tx_tile_product(tx_emitter *emitter);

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
const char *tx_map_argument(const tx_tiling *tiling, const tx_view *view, int plane, const int *sizes,
                            bool to_write);
// The coordinates, as arguments, of the box that starts at a point of the axes.
const char *tx_box_at(const tx_tiling *tiling, const tx_view *view, const tx_expr *point);

// Finishes and stores the `sums` of a warp, whose first row in the tile is `top` (codegen/finish.c). The
// first call for a kernel must come before its loop over jobs.
typedef struct {
  tx_view *views; // for each store; NULL unless the copy engine can make them all
  const char **maps;
} tx_outlet;

tx_outlet tx_open_outlet(const tx_tiling *tiling, tx_expr warp);
void tx_finish_tile(const tx_tiling *tiling, const tx_outlet *outlet, const tx_job *job, tx_expr top,
                    int bands);
void tx_close_outlet(const tx_tiling *tiling, const tx_outlet *outlet);
