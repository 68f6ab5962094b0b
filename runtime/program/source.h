// What a program computes, apart from any data: its parsed text and its definitions of sizes and types.
#pragma once

#include "runtime/host.h"
#include "runtime/program/saved_file.h"

// Start one with its host.
typedef struct {
  tx_host *host;
  const tx_module *module;
  tx_definitions definitions;
  tx_map values;                 // by declaration: the tx_writer that holds its definition's
  const tx_gradients *gradients; // of a backward program
} tx_program_source;

// A text with no bytes is read from its path. Gives the embedded cache if it is a saved program with one.
const tx_embedded_cache *tx_open_source(tx_program_source *source, tx_source text);
// They share no memory, so either may be freed first.
void tx_copy_source(tx_program_source *source, const tx_program_source *original);
// Makes such a copy a backward program.
void tx_choose_gradients(tx_program_source *source, const char *const *outputs, const char *const *inputs);
// All but the embedded cache.
tx_saved tx_source_to_save(tx_context *context, const tx_program_source *source);

// Each gives NULL if there is none.
const tx_declaration *tx_find_definable(const tx_program_source *source, const char *name);
const char *tx_defined_value(const tx_program_source *source, const char *name);

// Gives the declaration, or NULL if it had that value already.
const tx_declaration *tx_set_definition(tx_program_source *source, const tx_definition *given);

// "; did you mean ...?" or "".
const char *tx_suggestion(tx_context *context, const tx_speller *speller);
