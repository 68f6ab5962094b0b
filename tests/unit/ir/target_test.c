// What each architecture can do, and which tensor cores that gives it.
#include "ir/plan/tensor_core.h"
#include <criterion/criterion.h>

static const tx_tensor_core *family_of(int arch, unsigned withheld) {
  tx_target target = tx_target_for(arch);
  target.capabilities &= ~withheld;
  return tx_tensor_core_of(&target);
}

Test(ir_target, only_sm_90_has_wgmma) {
  static const int others[] = {80, 86, 89, 91, 100, 120, 130};
  cr_expect_null(family_of(75, 0));
  cr_expect_eq(family_of(90, 0), &tx_wgmma);
  for (int k = 0; k < TX_COUNT(others); k++)
    cr_expect_eq(family_of(others[k], 0), &tx_mma_sync, "sm_%d", others[k]);
}

Test(ir_target, a_family_needs_all_of_its_capabilities) {
  cr_expect_eq(family_of(90, TX_CAN_TMA), &tx_mma_sync);
  cr_expect_null(family_of(80, TX_CAN_CP_ASYNC));
}

Test(ir_target, later_architectures_keep_clusters_and_dependent_launch) {
  for (int arch = 75; arch <= 130; arch++) {
    tx_target target = tx_target_for(arch);
    cr_expect_eq(tx_target_can(&target, TX_CAN_CLUSTERS | TX_CAN_DEPENDENT_LAUNCH), arch >= 90, "sm_%d",
                 arch);
  }
}
