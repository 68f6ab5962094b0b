// An attention's job is a tile of queries and a stretch of their keys. All but how the operands reach the
// tensor cores is the same with wgmma and with mma.sync (codegen/device/attention.cuh).
#pragma once

#include "codegen/tensor_core/tile.h"

typedef struct {
  tx_emitter *emitter;
  tx_tiling tilings[2];     // of the two products
  tx_expr heads, row_tiles; // how many
  tx_kernel epilogue;       // the kernel as a product of weights and values, with what follows that
} tx_attending;

// Jobs are numbered with the tiles of queries last to first, since under a causal mask those are the longest;
// then by head, then by part. Where they are paired, there is one for each pair.
tx_expr tx_count_query_jobs(const tx_attending *attending);

// Opens a job's block, and declares its place and its `tiles`.
tx_job tx_open_query_job(const tx_attending *attending, tx_expr number);

// Declares the lambda `name(tile, ...)`, and opens its body. Gives the job as it is at that tile of keys.
tx_job tx_open_tile_lambda(const tx_attending *attending, const tx_job *job, const char *name,
                           const char *parameters);
void tx_close_lambda(tx_emitter *emitter);

// An operand's tile is a box of its view, for each slab.
typedef struct {
  const char *name;
  const tx_tiling *tiling;
  const tx_view *view;
  int slabs, rows;
  int sizes[TX_MAX_DOMAIN]; // of the box, by axis
  tx_job origin;
} tx_attended;

// The origin is that of `job`, which may be NULL.
tx_attended tx_attended_operand(const tx_attending *attending, tx_attention_operand which, const tx_job *job);

// ---- scores.c

// Declares `tiles`, those of the job's keys that the mask does not rule out.
void tx_find_key_tiles(const tx_attending *attending, const tx_job *job);
// Whether the value of a key of the tile is to be read; if not, it is zero.
tx_expr tx_is_counted(const tx_attending *attending, const tx_job *at_tile, tx_expr key);
// Declares `rows`, and the lambda `weigh`.
void tx_define_weighing(const tx_attending *attending, const tx_job *job, tx_expr warp);

// ---- results.c

// As tx_open_outlet, before the loop over jobs.
tx_outlet tx_open_attention_outlet(const tx_attending *attending, tx_expr warp);
// Merges the parts, and computes and stores all that follows from `rows`.
void tx_finish_queries(const tx_attending *attending, const tx_outlet *outlet, const tx_job *job,
                       tx_expr warp);

// ---- hopper.c and mma.c

void tx_attend_by_wgmma(const tx_attending *attending);
void tx_attend_by_mma(const tx_attending *attending);
