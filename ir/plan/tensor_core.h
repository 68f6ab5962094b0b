// The families of tensor-core instructions. The schedulers and the emitters both read these tables.
#pragma once

#include "ir/plan/target.h"

enum {
  // In every family, a warp's accumulators come in blocks of 16 rows. In lane l, accumulator i of a block is
  // at row l / 4 + i / 2 % 2 * 8 and column i / 4 * 8 + l % 4 * 2 + i % 2.
  TX_ACCUMULATOR_ROWS = 16,
  // In shared memory, operands are swizzled tiles: rows of 128 bytes from a 1024-byte boundary on, with the
  // 16-byte vector v of row r at v ^ r % 8. A row of 16-bit elements has TX_SWIZZLE_COLUMNS.
  TX_SWIZZLE_BYTES = 128,
  TX_SWIZZLE_COLUMNS = TX_SWIZZLE_BYTES / 2
};

// The limits of a TMA tensor map. Operands keep to them under every family, so one analysis serves all.
enum { TX_TMA_RANK = 5, TX_TMA_STRIDE_BYTES = 16, TX_TMA_LONGEST_BOX = 256, TX_TMA_LONGEST_STEP = 8 };

typedef struct {
  unsigned needs; // capabilities
  bool takes_fp8;
} tx_tensor_core;

extern const tx_tensor_core tx_wgmma, tx_mma_sync;

// The fastest family that the target has, or NULL.
const tx_tensor_core *tx_tensor_core_of(const tx_target *target);
