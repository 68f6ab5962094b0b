// Where a narrow float may be rounded. That follows from the program's text alone, and is decided here for
// all passes. A size may lead them to skip a rounding, but never to add one.
#pragma once

#include "ir/graph.h"

// Sets `unrounded` on each stage of a narrow type that is no place for rounding. It needs the stages that no
// result reads too, since a forward pass shows what its gradient is of.
void tx_mark_unrounded(tx_graph *graph);

// Whether a computed stage may be stored in its narrow type; and whether that may also change a value, which
// it cannot if the stage only converts, or moves what has that type.
bool tx_may_round(const tx_stage *stage);
bool tx_rounding_shows(const tx_stage *stage);

// A sum of factors, one of which serves several of its elements.
bool tx_is_product(tx_graph *graph, const tx_stage *stage);

// The narrow type to which a product may round a factor of its term, or else the factor's own type.
tx_dtype tx_factor_type(tx_graph *graph, const tx_stage *product, tx_expr factor);

// Whether an f32 value is sure to be within the range of f16. A factor that is not keeps the precision of f16
// and the range of f32, which is TF32.
bool tx_is_within_f16(tx_graph *graph, tx_expr value);
