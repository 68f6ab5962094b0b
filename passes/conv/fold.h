// The tensor cores take K along one index, and that cannot be a tap, whose tiles would end beyond the window.
// So few channels leave their tiles mostly empty, and so does a small batch in a filter's gradient. Some of a
// tap can join that index, at the price of a larger copy of the image:
//
//   sum[h < 56, b < 8](dy[b, h] * x[b, h + r])
//   =>  sum[h < 7, n < 64](dy[n % 8, n // 8 * 7 + h] * x[n % 8, n // 8 * 7 + h + r])
#pragma once

#include "passes/conv/convolution.h"

// Appends sums that equal `sum` and are folded in the ways that may pay.
tx_stages tx_list_folds(tx_graph *graph, const tx_stage *sum, const tx_convolution *convolution);
