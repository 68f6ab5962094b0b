#include "ir/plan/target.h"

tx_target tx_target_for(int arch) {
  static const tx_target known[] = {
      {75, 40, 1024, 64 << 10},    {80, 108, 2048, 163 << 10}, {86, 82, 1536, 99 << 10},
      {87, 16, 1536, 163 << 10},   {88, 128, 1536, 99 << 10},  {90, 132, 2048, 227 << 10},
      {100, 148, 2048, 227 << 10}, {110, 20, 1536, 227 << 10}, {120, 170, 1536, 99 << 10},
  };
  int at = TX_COUNT(known) - 1;
  while (at > 0 && known[at].arch > arch)
    at--;
  tx_target target = known[at];
  target.arch = arch;
  return target;
}
