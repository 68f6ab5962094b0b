// Which operands a product's kernel may convert as it loads them (ir/plan/operand.h), and what that costs.
#pragma once

#include "ir/plan/plan.h"
#include "passes/edit.h"

// What is known of the stages before a sum.
typedef struct {
  tx_map needs;  // see passes/graph/prepack.h
  tx_map single; // the maps that have one reader and are no result
} tx_operand_sources;

void tx_note_operand_source(tx_graph *graph, tx_operand_sources *sources, tx_stage *stage,
                            const tx_usage *usage);

// A factor of a sum as a value that the kernel can convert to this format; or NULL. The maps that it takes in
// join the graph's `recomputed`.
tx_expr tx_as_converted(tx_graph *graph, const tx_operand_sources *sources, tx_expr factor,
                        tx_operand_format format);

// On the time of the tensor cores; INFINITY if it converts what a copy would serve once and for all.
double tx_converting_factor(tx_graph *graph, const tx_operand_sources *sources, const tx_stage *sum,
                            const tx_product_form *form);
