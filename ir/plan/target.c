#include "ir/plan/target.h"

// What later architectures inherit. wgmma is only in sm_90a, and only the largest chips are fast in f64.
enum {
  AMPERE = TX_CAN_CP_ASYNC | TX_CAN_MMA_SYNC,
  HOPPER = AMPERE | TX_CAN_TMA | TX_CAN_CLUSTERS | TX_CAN_DEPENDENT_LAUNCH
};

// GeForce cards reach half of `tensor_fmas` with f32 accumulators, but nothing that the driver reports tells
// them from their workstation twins.
static const tx_target known[] = {
    {75, 40, 1024, 64 << 10, 64, 512, 0},
    {80, 108, 2048, 163 << 10, 64, 1024, AMPERE | TX_CAN_DMMA},
    {86, 82, 1536, 99 << 10, 128, 512, AMPERE},
    {87, 16, 1536, 163 << 10, 128, 1024, AMPERE},
    {88, 128, 1536, 99 << 10, 128, 512, AMPERE},
    {90, 132, 2048, 227 << 10, 128, 2048, HOPPER | TX_CAN_WGMMA | TX_CAN_DMMA},
    {100, 148, 2048, 227 << 10, 128, 4096, HOPPER | TX_CAN_DMMA},
    {110, 20, 1536, 227 << 10, 128, 4096, HOPPER},
    {120, 170, 1536, 99 << 10, 128, 512, HOPPER},
};

tx_target tx_target_for(int arch) {
  int at = TX_COUNT(known) - 1;
  while (at > 0 && known[at].arch > arch)
    at--;
  tx_target target = known[at];
  if (target.arch != arch)
    target.capabilities &= ~(TX_CAN_WGMMA | TX_CAN_DMMA);
  target.arch = arch;
  return target;
}
