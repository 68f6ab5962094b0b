// Writing whole or not at all: each file of a set is a temporary one until all are complete. What is not a
// regular file, such as a pipe, is written in place.
#include "base/work.h"
#include "runtime/files/formats.h"
#include "runtime/files/temporary.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct tx_draft {
  struct tx_draft *next;
  tx_context *context;
  const char *path;        // as the user gave it
  const char *destination; // with links followed; NULL if it is written in place
  tx_temporary file;       // of one that is written in place, only the descriptor
  bool replaces;
  mode_t old_mode;
} tx_draft;

static _Noreturn void cannot_write(const tx_draft *draft) {
  tx_fail_if_out_of_memory(draft->context);
  TX_REFUSE(draft->context, TX_ERROR_USAGE, "cannot write %s: %m", draft->path);
}

static void discard(void *resource) {
  tx_draft *draft = resource;
  tx_temporary_close(&draft->file);
}

// Its folder must exist.
static const char *resolve(const tx_draft *draft) {
  char resolved[PATH_MAX];
  if (realpath(draft->path, resolved))
    return tx_format(draft->context, "%s", resolved);
  const char *slash = strrchr(draft->path, '/'), *name = slash ? slash + 1 : draft->path;
  const char *folder = tx_format(draft->context, "%.*s.", (int)(name - draft->path), draft->path);
  if (errno != ENOENT || !name[0] || !realpath(folder, resolved))
    cannot_write(draft);
  return tx_format(draft->context, "%s/%s", resolved, name);
}

static void start(tx_draft *draft) {
  tx_temporary *file = &draft->file;
  if (file->descriptor >= 0)
    return;
  if (!draft->destination)
    file->descriptor = open(draft->path, O_WRONLY | O_APPEND | O_CLOEXEC);
  else if (tx_temporary_create(file, draft->destination, 0666) && draft->replaces)
    fchmod(file->descriptor, draft->old_mode); // a file system without modes may refuse, and no harm is done
  if (file->descriptor < 0)
    cannot_write(draft);
}

// Such a name may lead to a regular file that a shell is appending to.
static bool names_descriptor(const char *path) {
  return strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0;
}

tx_draft *tx_draft_open(tx_drafts *drafts, const char *path) {
  tx_draft *draft = TX_NEW(drafts->context, tx_draft);
  *draft = (tx_draft){.next = drafts->first, .context = drafts->context, .path = path, .file.descriptor = -1};
  tx_defer(drafts->context, discard, draft);
  drafts->first = draft;
  struct stat old;
  draft->replaces = stat(path, &old) == 0;
  if (draft->replaces) {
    draft->old_mode = old.st_mode & ACCESSPERMS;
    errno = EISDIR;
    if (S_ISDIR(old.st_mode) || access(path, W_OK) != 0)
      cannot_write(draft);
    if (!S_ISREG(old.st_mode) || names_descriptor(path))
      return draft;
  }
  draft->destination = resolve(draft);
  for (const tx_draft *other = draft->next; other; other = other->next)
    if (other->destination && strcmp(other->destination, draft->destination) == 0)
      tx_fail(drafts->context, TX_ERROR_USAGE, "error: %s would be written twice", path);
  start(draft);
  tx_temporary_remove_stale(&draft->file);
  discard(draft);
  return draft;
}

void tx_draft_write(tx_draft *draft, const void *bytes, size_t length) {
  start(draft);
  if (!tx_write_fully(draft->file.descriptor, bytes, length))
    cannot_write(draft);
}

static void sink(void *draft, const void *bytes, size_t length) { tx_draft_write(draft, bytes, length); }

void tx_draft_write_tensors(tx_draft *draft, tx_file_format format, const tx_saved_tensor *tensors,
                            int count) {
  static const char separators[] = {[TX_FORMAT_CSV] = ',', [TX_FORMAT_TSV] = '\t', [TX_FORMAT_TXT] = ' '};
  if (format == TX_FORMAT_NPY && count == 1)
    tx_npy_produce(draft->context, tensors, sink, draft);
  else if (format == TX_FORMAT_NPZ)
    tx_npz_produce(draft->context, tensors, count, sink, draft);
  else if (format == TX_FORMAT_SAFETENSORS)
    tx_safetensors_produce(draft->context, tensors, count, sink, draft);
  else if (tx_is_text_format(format) && count == 1 && tensors->rank <= 2)
    tx_sheet_produce(draft->context, tensors, separators[format], sink, draft);
  else
    TX_BUG(draft->context, "%d tensors do not suit the format of %s", count, draft->path);
}

void tx_drafts_commit(tx_drafts *drafts) {
  // A full disk may show only on flushing, so that comes for all before any is published.
  for (tx_draft *draft = drafts->first; draft; draft = draft->next) {
    start(draft);
    if (!tx_temporary_flush(&draft->file))
      cannot_write(draft);
  }
  for (tx_draft *draft = drafts->first; draft; draft = draft->next) {
    if (draft->destination && !tx_temporary_publish(&draft->file))
      cannot_write(draft);
    discard(draft);
  }
  drafts->first = NULL;
}

void tx_drafts_abandon(const tx_drafts *drafts) {
  for (const tx_draft *draft = drafts->first; draft; draft = draft->next)
    tx_temporary_abandon(&draft->file);
}
