// The matmul template's schedules where the tensor cores are driven by mma.sync.
#pragma once

#include "passes/schedule/schedule.h"

// Outside a tile lie `batches` along the output's other axes, and `steps` tiles of the sum.
void tx_list_mma(const tx_access_analysis *analysis, tx_candidates *candidates, const tx_product_form *form,
                 double batches, double steps);
