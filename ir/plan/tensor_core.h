// The families of tensor-core instructions. The schedulers and the emitters both read these tables.
#pragma once

#include "ir/plan/target.h"

enum {
  // In every family, a warp's accumulators come in blocks of 16 rows. In lane l, accumulator i of a block is
  // at row l / 4 + i / 2 % 2 * 8 and column i / 4 * 8 + l % 4 * 2 + i % 2.
  TX_ACCUMULATOR_ROWS = 16,
  TX_SUBTILE_COLUMNS = 64,   // of a block, that an epilogue takes at a time
  TX_FARTHEST_PARTNER = 128, // so a lane has columns that are 1 apart, or any multiple of 8 up to half a tile
  // In shared memory, operands are swizzled tiles: rows of 128 bytes from a 1024-byte boundary on, with the
  // 16-byte chunk c of row r at c ^ r % 8. A row of 16-bit elements has TX_SWIZZLE_COLUMNS.
  TX_SWIZZLE_BYTES = 128,
  TX_SWIZZLE_COLUMNS = TX_SWIZZLE_BYTES / 2
};

// The limits of a TMA tensor map. Operands keep to them under every family, so one analysis serves all.
enum { TX_TMA_RANK = 5, TX_TMA_STRIDE_BYTES = 16, TX_TMA_LONGEST_BOX = 256, TX_TMA_LONGEST_STEP = 8 };

// The most that one SM can load, and that the GPU's memory delivers. These and the tables' rates are set by
// hand for an H100, which runs both families.
enum { TX_SM_BYTES_PER_CYCLE = 52, TX_DRAM_BYTES_PER_CYCLE = 1650 };

// Of a thread.
typedef struct {
  int producer, consumer;
} tx_register_budget;

typedef struct {
  unsigned needs; // capabilities; TMA among them also stores results
  bool takes_fp8; // besides f16, bf16, TF32 and 8-bit integers
  int warps;      // that issue an instruction together, each for one block of accumulators
  // Warps that only load. With none, all threads load, and the stages are free once the main loop has ended.
  int producer_warps;
  tx_register_budget registers[4];         // by the number of consumer warpgroups; 0 where none need be moved
  tx_register_budget converting_registers; // where the producer's warpgroup also converts an operand
  int most_stages;                         // of a product's pipeline
  const char *staging_buffer;              // its class in codegen/device/epilogue.cuh

  // Rates of one SM.
  double outputs_per_cycle; // of a product, that advance by one tile of K
  double load_bytes_per_cycle;
  double scores_per_cycle[2]; // for each 64 elements of a key or value: with under 128 keys a tile, and with
                              // more
} tx_tensor_core;

// The M of an instruction.
static inline int tx_instruction_rows(const tx_tensor_core *family) {
  return family->warps * TX_ACCUMULATOR_ROWS;
}

// What a multiply-add of this type costs on the tensor cores, where one of 16 bits costs 2.
static inline int tx_tensor_weight(tx_dtype type) { return type == TX_F64 ? 32 : tx_type_bytes(type); }

// The last is mma.sync in f64, and takes no other type.
extern const tx_tensor_core tx_wgmma, tx_mma_sync, tx_dmma;

// The fastest family that the target has, or NULL.
const tx_tensor_core *tx_tensor_core_of(const tx_target *target);
// The same for operands, or a sum, of this type.
const tx_tensor_core *tx_tensor_core_for(const tx_target *target, tx_dtype type);
