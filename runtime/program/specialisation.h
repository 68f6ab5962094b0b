// A program's graph under one set of definitions and fixed sizes. While the bindings fit it, only its bounded
// sizes move.
#pragma once

#include "runtime/program/bindings.h"

typedef struct {
  tx_context *context; // has all of this
  tx_binding_table *table;
  tx_graph *whole, *graph;    // the program, and this rank's part of it; with one rank they are the same
  bool is_prepared;           // `run_sizes` has been set
  bool announced;             // its remarks have been passed on
  tx_binding_list tensors;    // the graph's parameters, then its outputs
  tx_binding **results;       // a state's result has its parameter's binding
  int64_t *sizes, *run_sizes; // the bounded ones: under the present bindings, and as last prepared
} tx_specialisation;

// Lowers the program. Gives NULL, with the front end's word on what is wrong as the call's last failure, if
// that fails. The result ends with the call, unless it is adopted in the place of the present one.
tx_specialisation *tx_specialise(tx_binding_table *table);
void tx_adopt_specialisation(tx_specialisation *present, tx_specialisation *made);

// Takes the bounded sizes from the bindings, and gives whether those fit the graph.
bool tx_fit_sizes(tx_specialisation *specialisation);
size_t tx_stage_bytes(const tx_stage *stage, const int64_t *sizes);

// An input's first value, as the graph's type. NULL for zeros, and for device memory.
const void *tx_host_value(tx_context *context, const tx_specialisation *specialisation,
                          const tx_binding *input);

// Likewise for all ranks together, if the input is not bound to a block.
const void *tx_whole_value(tx_context *context, const tx_specialisation *specialisation,
                           const tx_binding *input);
// Where a rank's part of a tensor lies in the whole.
tx_block_place tx_block_of_rank(const tx_specialisation *specialisation, const tx_binding *binding, int rank,
                                const int64_t *sizes);

// The stage of a binding in this graph, or in a plan's.
static inline const tx_stage *tx_stage_of(const tx_graph *graph, const tx_binding *binding) {
  int k = binding->position;
  return binding->role == TX_ROLE_OUTPUT ? graph->results.items[k].stage : graph->parameters.items[k].stage;
}

// These refuse what only the graph can tell about the bindings; overlaps, once the tensors are placed.
void tx_check_bindings(const tx_specialisation *specialisation);
void tx_check_overlaps(const tx_specialisation *specialisation);
// The binding of an output or a state. Fails if there is none.
const tx_binding *tx_result_named(const tx_specialisation *specialisation, const char *name);
_Noreturn void tx_fail_unknown_output(const tx_specialisation *specialisation, const char *name);
