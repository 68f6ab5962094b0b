// Files that are read whole, and their paths. What gives false or NULL has set errno.
#pragma once

#include "base/diagnostic.h"
#include "base/vector.h"

// Gives the file its bytes, with a zero after them: all, since it may be a pipe, or else the first `most`.
bool tx_read_file(tx_context *context, tx_source *file, size_t most);
bool tx_read_descriptor(tx_context *context, int descriptor, tx_source *file, size_t most);

const char *tx_real_path(tx_context *context, const char *path);
// The path of `name` in the folder that `file` is in.
const char *tx_path_beside(tx_context *context, const char *file, const char *name);

typedef TX_VECTOR(char *) tx_paths;

// What matches a shell's pattern within the folder, sorted.
tx_paths tx_glob(tx_context *context, const char *folder, const char *pattern);
