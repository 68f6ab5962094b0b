// The file of a saved program. docs/c-api.md gives its layout, which every later release must go on reading.
#pragma once

#include "base/writer.h"
#include "frontend/frontend.h"

typedef struct {
  // The program itself:
  tx_bundle bundle;
  TX_VECTOR(tx_definition) definitions;
  bool tf32;
  // What was compiled from it, which is no part of the format (see runtime/cache/embedded.h).
  const char *embedded;
  size_t embedded_length;
} tx_saved;

// Whether these first bytes are meant for a saved program, even if it is cut short or damaged. No source is.
bool tx_is_saved(const char *bytes, size_t length);

void tx_saved_write(tx_writer *file, const tx_saved *saved);

// Fails with TX_ERROR_PROGRAM and the reason. The result lasts while both the context and the bytes do.
tx_saved tx_saved_read(tx_context *context, const char *path, const char *bytes, size_t length);
