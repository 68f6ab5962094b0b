// A GPU converts integers to floats at an eighth of its rate of arithmetic. A small one needs no conversion:
// put into the mantissa of a power of two, it is a float already, and subtracting that power is exact.
#pragma once

#include "codegen/emitter.h"

// Declares, in that way, the floats under the roots that are made from small integers and have no name yet.
void tx_declare_small_integers(tx_emitter *emitter, tx_exprs roots);
