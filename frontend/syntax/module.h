// A module is the main file, the files that it imports, and the standard library, with all that can be known
// about them before any size has a value.
#pragma once

#include "frontend/syntax/ast.h"

#define TX_ALL_TYPES "the types are bool i8 i16 i32 i64 u8 u16 u32 u64 f8e4m3 f8e5m2 f16 bf16 f32 f64"

typedef struct tx_source_file {
  const tx_source *source;
  const char *real_path;    // unless it is from a bundle
  tx_statements statements; // with a declaration before the first use of each size that only a shape names
  tx_map declarations;      // by name, its TX_STATEMENT_DECLARE
  tx_map functions;         // by name, its TX_STATEMENT_FUNCTION, or the declaration of a type
  tx_map assigned;          // the names that statements have defined, so far
  tx_statements axes;       // of its mesh
  tx_imports imports;
  tx_declarations declared;
} tx_source_file;

struct tx_module {
  const tx_source_file *main, *library;
  TX_VECTOR(tx_source_file *) files; // the main one, then all that it imports
};

static inline bool tx_declares_tensor(tx_declared_kind kind) {
  return kind == TX_DECLARED_INPUT || kind == TX_DECLARED_WEIGHTS || kind == TX_DECLARED_STATE;
}

static inline bool tx_declares_group(tx_declared_kind kind) {
  return kind == TX_DECLARED_GROUP || kind == TX_DECLARED_STATE_GROUP;
}

static inline bool tx_declares_state(tx_declared_kind kind) {
  return kind == TX_DECLARED_STATE || kind == TX_DECLARED_STATE_GROUP;
}

static inline bool tx_declares_size(tx_declared_kind kind) {
  return kind == TX_DECLARED_SIZE || kind == TX_DECLARED_BOUNDED_SIZE;
}

// "did you mean `best`?", or `otherwise` if nothing was close.
const char *tx_spelling_hint(tx_context *context, const tx_speller *speller, const char *otherwise);
