// The element-wise operators and functions, with broadcasting. One code serves elements and wholes alike.
#pragma once

#include "frontend/semantics/promote.h"

// Of the operator or function with this name, or 0 if there is none.
int tx_operator_arity(const char *name);
void tx_offer_operators(tx_speller *speller);
tx_value tx_apply_operator(tx_lowering *l, tx_span span, const char *name, tx_value *operands, int arity);
tx_value tx_select_value(tx_lowering *l, tx_span span, tx_value condition, tx_value if_true,
                         tx_value if_false);
void tx_require_bool(const tx_lowering *l, tx_span span, tx_value value, const char *role);
