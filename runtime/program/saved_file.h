// The file of a saved program. docs/c-api.md gives its layout, which every later release must go on reading.
#pragma once

#include "frontend/frontend.h"
#include "runtime/cache/embedded.h"

enum { TX_LARGEST_SAVED = 1 << 30 }; // in bytes

typedef struct {
  // The program itself:
  tx_bundle bundle;
  tx_definitions definitions;
  bool tf32;
  size_t memory_limit; // 0 for none
  // What was compiled from it, which is no part of the format; or NULL.
  const tx_embedded_cache *embedded;
} tx_saved;

// Whether these first bytes are meant for a saved program, even if it is cut short or damaged. No source is.
bool tx_is_saved(const char *bytes, size_t length);

tx_writer tx_saved_write(tx_context *context, const tx_saved *saved);

// Fails with TX_ERROR_PROGRAM and the reason. The embedded cache is made in `lasting`, and the rest lasts
// while both `context` and the bytes do.
tx_saved tx_saved_read(tx_context *context, tx_context *lasting, const char *path, const char *bytes,
                       size_t length);
