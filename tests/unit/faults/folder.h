// What is in a folder, hidden files too. One that is missing is empty.
#pragma once

#include "base/vector.h"
#include "runtime/cache/cache.h"

typedef TX_VECTOR(const char *) folder_listing;

// Paths in order, in the test's context.
folder_listing folder_list(const char *folder);

// The files whose names do not have this ending.
int folder_count_others(const char *folder, const char *ending);

// A hash of what the file holds.
tx_key folder_file_key(const char *path);
