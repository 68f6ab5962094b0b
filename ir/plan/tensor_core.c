#include "ir/plan/tensor_core.h"

const tx_tensor_core tx_wgmma = {
    .needs = TX_CAN_WGMMA | TX_CAN_TMA | TX_CAN_CLUSTERS,
    .takes_fp8 = true,
    .warps = 4,
    .producer_warps = 4,
    .registers = {[2] = {40, 232}, [3] = {32, 160}},
    .converting_registers = {56, 224},
    .most_stages = 8,
    .staging_buffer = "StmatrixStagingBuffer",
    .outputs_per_cycle = 32,
    .load_bytes_per_cycle = 60, // from the L2 cache of an H200
    .scores_per_cycle = {26, 32},
};

const tx_tensor_core tx_mma_sync = {
    .needs = TX_CAN_MMA_SYNC | TX_CAN_CP_ASYNC,
    .warps = 1,
    .most_stages = 5,
    .staging_buffer = "StagingBuffer",
    .outputs_per_cycle = 20,
    .load_bytes_per_cycle = 36,
    .scores_per_cycle = {14, 14},
};

const tx_tensor_core tx_dmma = {
    .needs = TX_CAN_DMMA | TX_CAN_CP_ASYNC,
    .warps = 1,
    .most_stages = 4,
    .staging_buffer = "StagingBuffer",
    .outputs_per_cycle = 8,
    .load_bytes_per_cycle = 36,
};

const tx_tensor_core *tx_tensor_core_of(const tx_target *target) {
  static const tx_tensor_core *const families[] = {&tx_wgmma, &tx_mma_sync};
  for (int k = 0; k < TX_COUNT(families); k++)
    if (tx_target_can(target, families[k]->needs))
      return families[k];
  return NULL;
}

const tx_tensor_core *tx_tensor_core_for(const tx_target *target, tx_dtype type) {
  if (type != TX_F64)
    return tx_tensor_core_of(target);
  return tx_target_can(target, tx_dmma.needs) ? &tx_dmma : NULL;
}
