// A derivative flows from a stage's elements to its terms (seed.c), through its expression to its reads
// (flow.c), and from those to the elements that were read (transpose.c).
#pragma once

#include "ir/analysis/rounding.h"
#include "ir/autodiff/autodiff.h"

// The derivative by a value is where(mask, value, 0). Outside `live` it is zero already, since some earlier
// `where` took another branch; that matters only once it is multiplied by what may be infinite there.
typedef struct {
  tx_expr value; // NULL where nothing flows
  tx_expr mask, live;
  bool divides; // it has come through a divisor
} tx_flow;

static inline tx_flow tx_flow_of(tx_graph *graph, tx_expr value) {
  return (tx_flow){value, tx_boolean(graph, true), tx_boolean(graph, true), false};
}
static inline tx_expr tx_masked(tx_graph *graph, tx_expr mask, tx_expr value) {
  return tx_select(graph, mask, value, tx_zero(graph, value->type));
}

static inline tx_expr tx_differentiated_body(const tx_stage *stage) {
  return stage->smooth_body ? stage->smooth_body : stage->body;
}

// A product with no sign, divisor or check around its term, whose derivatives are such products too.
static inline bool tx_is_bare_product(tx_graph *graph, const tx_stage *stage) {
  return tx_is_product(graph, stage) && stage->body->op == TX_OP_MULTIPLY;
}

// ---- backward.c

// As tx_gradient.
tx_flow tx_gradient_flow(tx_backward *backward, tx_stage *stage, const tx_expr *subscripts);

// ---- flow.c

tx_flow tx_scale_flow(tx_graph *graph, tx_flow flow, tx_op op, tx_expr by); // a multiplication or a division
tx_flow tx_restrict_flow(tx_graph *graph, tx_flow flow, tx_expr condition);
tx_flow tx_flow_at(tx_graph *graph, tx_flow flow, const tx_expr *indices, const tx_expr *point, int count);
tx_flow tx_join_flows(tx_graph *graph, tx_flow a, tx_flow b);

typedef struct {
  tx_expr read;
  tx_flow flow;
} tx_outflow;

typedef TX_VECTOR(tx_outflow) tx_outflows;

// What reaches each read of a stage's body, given what reaches the body.
tx_outflows tx_flow_through(tx_graph *graph, tx_stage *stage, tx_flow seed);

// ---- seed.c

// The derivative by each element of a stage. Its flow has no mask, and is over `indices`.
typedef struct {
  tx_expr indices[TX_MAX_RANK];
  tx_flow flow;
} tx_adjoint;

// What reaches a stage's body, over its domain.
tx_flow tx_seed_body(tx_graph *graph, tx_stage *stage, const tx_adjoint *adjoint);
// What reaches an update's base, at these subscripts.
tx_flow tx_seed_base(tx_graph *graph, const tx_stage *update, const tx_adjoint *adjoint,
                     const tx_expr *subscripts);

// ---- transpose.c

// The type in which a stage's derivative is stored.
static inline tx_dtype tx_gradient_type(tx_dtype type) { return tx_type_bytes(type) == 1 ? TX_BF16 : type; }

// What an outflow adds to the element at `indices`. Nothing flows if the read is better undone by tx_scatter.
tx_flow tx_gather(tx_graph *graph, const tx_stage *reader, const tx_outflow *original,
                  const tx_expr *indices);
// Updates the derivative so far, and the bools that say where it is live, which are NULL if it all is.
void tx_scatter(tx_graph *graph, const tx_stage *segmented, const tx_outflow *original, tx_stage **total,
                tx_stage **live);

// ---- shift.c

// Whether nothing that follows would notice if the same were added to a stage's element wherever it is read,
// as with the maximum in a softmax. `readers` has those that matter by stage id, up to the `last` one.
bool tx_is_only_a_shift(tx_graph *graph, tx_stage *stage, const tx_stages *readers, const tx_stage *last);
