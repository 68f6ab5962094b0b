// Writing whole or not at all: each file of a set is a temporary one until all are complete. What is not a
// regular file, such as a pipe, is written in place.
#include "base/file.h"
#include "base/work.h"
#include "runtime/formats/formats.h"
#include "runtime/formats/temporary.h"
#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct tx_atomic_file {
  struct tx_atomic_file *next;
  tx_context *context;
  const char *path;        // as the user gave it
  const char *destination; // with links followed; NULL if it is written in place
  tx_temporary file;       // of one that is written in place, only the descriptor
  bool replaces;
  mode_t old_mode;
} tx_atomic_file;

static _Noreturn void cannot_write(const tx_atomic_file *output) {
  tx_fail_if_out_of_memory(output->context);
  TX_REFUSE(output->context, TX_ERROR_USAGE, "cannot write %s: %m", output->path);
}

static void discard(void *resource) {
  tx_atomic_file *output = resource;
  tx_temporary_close(&output->file);
}

// Its folder must exist.
static const char *resolve(const tx_atomic_file *output) {
  const char *resolved = tx_real_path(output->context, output->path), *name = basename(output->path);
  if (resolved)
    return resolved;
  if (errno == ENOENT && name[0])
    resolved = tx_real_path(output->context, tx_path_beside(output->context, output->path, "."));
  if (!resolved)
    cannot_write(output);
  return tx_format(output->context, "%s/%s", resolved, name);
}

static void start(tx_atomic_file *output) {
  tx_temporary *file = &output->file;
  if (file->descriptor >= 0)
    return;
  if (!output->destination)
    file->descriptor = open(output->path, O_WRONLY | O_APPEND | O_CLOEXEC);
  else if (tx_temporary_create(file, output->destination, 0666) && output->replaces)
    fchmod(file->descriptor, output->old_mode); // a file system without modes may refuse, and no harm is done
  if (file->descriptor < 0)
    cannot_write(output);
}

// Such a name may lead to a regular file that a shell is appending to.
static bool names_descriptor(const char *path) {
  return strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0;
}

tx_atomic_file *tx_atomic_open(tx_atomic_writes *writes, const char *path) {
  tx_atomic_file *output = TX_NEW(writes->context, tx_atomic_file);
  *output = (tx_atomic_file){
      .next = writes->first, .context = writes->context, .path = path, .file.descriptor = -1};
  tx_defer(writes->context, discard, output);
  writes->first = output;
  struct stat old;
  output->replaces = stat(path, &old) == 0;
  if (output->replaces) {
    output->old_mode = old.st_mode & ACCESSPERMS;
    errno = EISDIR;
    if (S_ISDIR(old.st_mode) || access(path, W_OK) != 0)
      cannot_write(output);
    if (!S_ISREG(old.st_mode) || names_descriptor(path))
      return output;
  }
  output->destination = resolve(output);
  for (const tx_atomic_file *other = output->next; other; other = other->next)
    if (other->destination && strcmp(other->destination, output->destination) == 0)
      tx_fail(writes->context, TX_ERROR_USAGE, "error: %s would be written twice", path);
  start(output);
  tx_temporary_remove_stale(&output->file);
  discard(output);
  return output;
}

void tx_atomic_write(tx_atomic_file *output, const void *bytes, size_t length) {
  start(output);
  if (!tx_write_fully(output->file.descriptor, bytes, length))
    cannot_write(output);
}

static void sink(void *output, const void *bytes, size_t length) { tx_atomic_write(output, bytes, length); }

void tx_atomic_write_tensors(tx_atomic_file *output, tx_file_format format, const tx_tensor *tensors,
                             int count) {
  static const char separators[] = {[TX_FORMAT_CSV] = ',', [TX_FORMAT_TSV] = '\t', [TX_FORMAT_TXT] = ' '};
  if (format == TX_FORMAT_NPY && count == 1)
    tx_npy_produce(output->context, tensors, sink, output);
  else if (format == TX_FORMAT_NPZ)
    tx_npz_produce(output->context, tensors, count, sink, output);
  else if (format == TX_FORMAT_SAFETENSORS)
    tx_safetensors_produce(output->context, tensors, count, sink, output);
  else if (tx_is_text_format(format) && count == 1 && tensors->rank <= 2)
    tx_csv_produce(output->context, tensors, separators[format], sink, output);
  else
    TX_BUG(output->context, "%d tensors do not suit the format of %s", count, output->path);
}

void tx_atomic_commit(tx_atomic_writes *writes) {
  // A full disk may show only on flushing, so that comes for all before any is published.
  for (tx_atomic_file *output = writes->first; output; output = output->next) {
    start(output);
    if (!tx_temporary_flush(&output->file))
      cannot_write(output);
  }
  for (tx_atomic_file *output = writes->first; output; output = output->next) {
    if (output->destination && !tx_temporary_publish(&output->file))
      cannot_write(output);
    discard(output);
  }
  writes->first = NULL;
}

void tx_atomic_abandon(const tx_atomic_writes *writes) {
  for (const tx_atomic_file *output = writes->first; output; output = output->next)
    tx_temporary_abandon(&output->file);
}
