// C for one node, given C for its operands.
#pragma once

#include "codegen/emitter.h"

// A check writes its test here and now, and gives its value.
tx_c_expr tx_node_to_c(tx_emitter *emitter, tx_expr node, const tx_c_expr *operands);

// A load in the type that it has in memory, that type's name, and how such a value is used.
const char *tx_raw_load(tx_emitter *emitter, tx_expr load, const tx_c_expr *operands);
const char *tx_raw_type(tx_emitter *emitter, tx_expr load);
const char *tx_loaded_value(tx_emitter *emitter, tx_expr load, const char *raw);

// As tx_text (codegen/naming.c).
tx_c_expr tx_to_c(tx_emitter *emitter, tx_expr root);
