#include "ir/plan/tensor_core.h"

const tx_tensor_core tx_wgmma = {
    .needs = TX_CAN_WGMMA | TX_CAN_TMA | TX_CAN_CLUSTERS,
    .takes_fp8 = true,
};

const tx_tensor_core tx_mma_sync = {
    .needs = TX_CAN_MMA_SYNC | TX_CAN_CP_ASYNC,
};

const tx_tensor_core *tx_tensor_core_of(const tx_target *target) {
  static const tx_tensor_core *const families[] = {&tx_wgmma, &tx_mma_sync};
  for (int k = 0; k < TX_COUNT(families); k++)
    if (tx_target_can(target, families[k]->needs))
      return families[k];
  return NULL;
}
