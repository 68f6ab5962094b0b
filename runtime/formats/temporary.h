// A file that is written out of sight and then takes its destination's place in one step. Where the file
// system allows, it has no name until then, so that even a kill leaves nothing. Elsewhere it is
// `.tx-PID-N.part` beside the destination.
//
// These allocate nothing that they need, and on failure give false and set errno.
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

// Start one as `{.descriptor = -1}`.
typedef struct {
  int descriptor;
  const char *destination; // has a slash
  _Atomic bool has_name;
  char name[PATH_MAX];
} tx_temporary;

bool tx_temporary_create(tx_temporary *file, const char *destination, mode_t mode);
// If it had to have a name, removes those beside it that a kill left a day ago. That lists the folder.
void tx_temporary_remove_stale(const tx_temporary *file);
// Brings out the errors that a network's file system reports only on closing.
bool tx_temporary_flush(const tx_temporary *file);
bool tx_temporary_publish(tx_temporary *file);
// Must follow, whether or not it was published.
void tx_temporary_close(tx_temporary *file);
// For the handler of a signal that ends the process.
void tx_temporary_abandon(const tx_temporary *file);

// A closed pipe or a limit on the size of files is a failure like any other, unless the host handles its
// signal.
bool tx_write_fully(int descriptor, const void *bytes, size_t length);
