// The bounds of an index in a reduction or an update.
#pragma once

#include "frontend/lower/subscript.h"

// Gives a binder its index, and narrows the guard to its range. `is_outer` if a later index has bounds too.
void tx_bind_range(tx_lowering *l, tx_binder *binder, tx_index_users users, bool is_outer);
