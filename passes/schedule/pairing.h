#pragma once

#include "ir/plan/pairing.h"

// NULL unless the kernel makes one sweep, stores only per row, and shares every load of its terms among rows.
tx_pairing *tx_find_pairing(tx_graph *graph, const tx_kernel *kernel);
