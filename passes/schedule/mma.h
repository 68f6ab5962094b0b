// The matmul skeleton's schedules where the tensor cores are driven by mma.sync.
#pragma once

#include "passes/schedule/schedule.h"

// Outside a tile lie `batches` along the output's other axes, and `steps` tiles of the sum.
void tx_offer_mma(const tx_survey *survey, tx_offers *offers, const tx_product_form *form, double batches,
                  double steps);
