// Products that passes/gemm/prepare.c has prepared, with an epilogue of whatever follows them element by
// element. Siblings, which share their rows' operand, lie side by side in one tile.
#pragma once

#include "passes/schedule/tensor_core.h"

enum {
  TX_MOST_SIBLINGS = 4,
  TX_SM_TENSOR_CORES = 4,
  TX_CONVERTED_STAGES = 2, // of B
  TX_STRIP_LANES = 8       // neighbouring elements that a thread takes at once in an overlapped epilogue
};

typedef struct {
  const tx_product_form *forms; // for each sibling; the lowered kernel's stores are over their axes
  int siblings;
  tx_epilogue epilogue;
  const tx_expr *handoffs; // for each sibling (see handoff.h); NULL unless the epilogue may be overlapped
  tx_expr mask;            // see mask.h; or NULL
  double k_tiles;
  double epilogue_instructions; // for an accumulator
} tx_matmul;

typedef enum {
  TX_COOPERATIVE, // all warps share a tile
  TX_PING_PONG,   // two warpgroups take whole tiles in turn
  TX_OVERLAPPED   // they share a tile, and run its epilogue between the steps of the next
} tx_consumer_mode;

// How the splits of a tile are added up.
typedef enum {
  TX_IN_WORKSPACE,
  // Every tile's first split comes before any second. Where blocks take several work tiles, each split can
  // then add to the sum of those before it.
  TX_RELAYED,
  TX_MAILED // they are the blocks of a cluster
} tx_merging;

typedef struct {
  tx_tile_params tile; // `columns` are of each sibling, as are `warp_columns`
  tx_consumer_mode mode;
  int cluster; // blocks whose tiles lie one above the other, and share their B by multicast
  tx_merging merging;
  int slots, mailboxes; // in shared memory, for splits that are mailed
  // So many waves of tiles are not split, but only the tiles that are left, which would leave SMs idle.
  int whole_waves;
  // Tiles that the mask rules out take one step. Each work tile then has a block, so that the GPU deals them
  // out as SMs come free.
  bool skips;
  int warp_rows, warp_columns; // of the accumulators that a warp holds
  // For each part of split precision, a stage holds a tile of A and then each sibling's tile of B. An operand
  // that is converted has only a first part. Where A is decoded, each sibling has its own, and all share B.
  int b_offset, b_bytes, part_bytes, stage_bytes;
  int converted; // after the stages, where the tiles of B go once they are converted
} tx_matmul_params;

// It has less than a subtile of each sibling, and is stored straight from the accumulators.
static inline bool tx_is_narrow(const tx_tile_params *tile) { return tile->columns < TX_SUBTILE_COLUMNS; }

// So are those whose columns have groups, since each column goes to a place of its own.
static inline bool tx_stores_directly(const tx_product_form *form, const tx_tile_params *tile) {
  return tx_is_narrow(tile) || tx_groups_columns(form);
}

// It ends within a subtile, so that the tiles just fill their waves. The threads store it, since TMA would go
// on into the next.
static inline bool tx_is_trimmed(const tx_tile_params *tile) {
  return !tx_is_narrow(tile) && tile->columns % TX_SUBTILE_COLUMNS != 0;
}

// A narrow tile that is too narrow for whole pairs of partners is two runs of columns, and skips so many
// between them.
static inline int tx_count_skipped_columns(const tx_kernel *kernel, const tx_tile_params *tile) {
  return tx_is_narrow(tile) ? TX_MAX(kernel->partner_distance - tile->columns / 2, 0) : 0;
}

// Of each node of the tree in which splits are merged. It has two levels if one warp would take long over
// all.
static inline int tx_merged_at_once(int splits) { return splits <= 16 ? splits : (int)ceil(sqrt(splits)); }

// Of a tile's K, as the tensor cores take it.
static inline int tx_depth_bytes(const tx_product_form *form) {
  return tx_tile_depth(form) * tx_type_bytes(tx_operand_type(form));
}

// Of a tile's rows. TMA takes longer over one that does not exist than over one that does, and no result
// needs its zeros.
static inline int tx_count_loaded_rows(const tx_product_form *form, int rows) {
  bool may_spare = form->scales.by_row && form->row_count == 1 && !form->a.gathered;
  return may_spare ? (int)TX_MIN(TX_MAX(tx_axis_size(form, form->rows[0]), 1), rows) : rows;
}

// Of a stage, for so many rows of an operand that is decoded.
static inline int tx_count_level_bytes(const tx_product_form *form, int rows) {
  return rows * tx_tile_depth(form) * form->a.conversion.decoded->decoding->bits / 8;
}
static inline int tx_count_coefficient_bytes(const tx_product_form *form, int rows) {
  const tx_decoded *decoded = form->a.conversion.decoded;
  if (!decoded->coefficients)
    return 0;
  return rows / TX_SHUFFLED_ROWS * TX_SWIZZLE_BYTES *
         (int)tx_count_coefficient_lines(decoded->decoding, decoded->coefficients->type, tx_tile_depth(form));
}

// Of one instruction. With two levels, the inner accumulators take registers too.
static inline int tx_instruction_columns(const tx_matmul *matmul, const tx_matmul_params *params) {
  int columns = params->tile.columns * (tx_decodes(matmul->forms) ? 1 : matmul->siblings);
  return tx_accumulates_in_two_levels(matmul->forms) && columns > 128 ? columns / 2 : columns;
}

// Of a thread.
static inline int tx_count_accumulators(const tx_matmul *matmul, const tx_matmul_params *params) {
  return params->warp_rows * params->warp_columns * matmul->siblings / 32;
}

static inline int tx_accumulator_words(const tx_matmul *matmul, const tx_matmul_params *params) {
  return tx_count_accumulators(matmul, params) * (tx_operand_type(matmul->forms) == TX_F64 ? 2 : 1);
}

// Whether a tile may have fewer columns than a subtile. With few rows, that fills the GPU without splitting
// K.
bool tx_has_narrow_tiles(const tx_target *target, const tx_product_form *form);
// More than two make too few tiles, unless those can be narrow.
static inline int tx_most_siblings(const tx_target *target, const tx_product_form *form) {
  return tx_has_narrow_tiles(target, form) ? TX_MOST_SIBLINGS : 2;
}

double tx_estimate_matmul(const tx_access_analysis *analysis);
void tx_lower_matmul(const tx_access_analysis *analysis, tx_kernel *kernel);
void tx_list_matmul(const tx_access_analysis *analysis, tx_candidates *candidates);
tx_schedule tx_describe_matmul(tx_writer *text, const tx_kernel *kernel, const void *params);

// ---- Between the template and its families of tensor cores

typedef double tx_matmul_model(const tx_access_analysis *analysis, const tx_matmul_params *params,
                               double work_tiles);

// Adds a tile, if it fits, with each split of K. The model gives the cycles for so many work tiles after
// the whole waves.
void tx_list_matmul_tile(const tx_access_analysis *analysis, tx_candidates *candidates,
                         tx_matmul_params params, bool may_split, tx_matmul_model *model);

void tx_list_mma_tiles(const tx_access_analysis *analysis, tx_candidates *candidates);
void tx_list_wgmma_tiles(const tx_access_analysis *analysis, tx_candidates *candidates);
// Gives the handoffs if the epilogue may be overlapped, to which end it may add a rounding to the kernel.
const tx_expr *tx_plan_overlap(const tx_access_analysis *analysis, tx_kernel *kernel);
