// Writing whole or not at all: a file is written beside its destination under another name, and renamed once
// every file of the set is complete. What is not a regular file, such as a pipe, is written in place.
#include "runtime/files/formats.h"
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct tx_draft {
  struct tx_draft *next;
  tx_context *context;
  const char *path;        // as the user gave it
  const char *destination; // with links followed; NULL if it is written in place
  const char *_Atomic temporary;
  int descriptor;
  bool replaces;
  mode_t old_mode;
} tx_draft;

static _Noreturn void cannot_write(const tx_draft *draft) {
  tx_fail(draft->context, TX_ERROR_USAGE, "error: cannot write %s: %s", draft->path, strerror(errno));
}

static void discard(void *resource) {
  tx_draft *draft = resource;
  if (draft->descriptor >= 0)
    close(draft->descriptor);
  if (draft->temporary)
    unlink(draft->temporary);
  draft->descriptor = -1;
  draft->temporary = NULL;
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

static void create_temporary(tx_draft *draft) {
  int folder_length = (int)(strrchr(draft->destination, '/') - draft->destination);
  for (int attempt = 0; draft->descriptor < 0; attempt++) {
    const char *name = tx_format(draft->context, "%.*s/.tx-%ld-%d.part", folder_length, draft->destination,
                                 (long)getpid(), attempt);
    draft->temporary = name; // first, so that no signal finds a file that is not on record
    draft->descriptor = open(name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (draft->descriptor >= 0)
      break;
    draft->temporary = NULL;
    if (errno != EEXIST)
      cannot_write(draft);
  }
  if (draft->replaces) // a file system without modes may refuse, and no harm is done
    fchmod(draft->descriptor, draft->old_mode);
}

static void start(tx_draft *draft) {
  if (draft->descriptor >= 0)
    return;
  if (draft->destination)
    create_temporary(draft);
  else if ((draft->descriptor = open(draft->path, O_WRONLY | O_APPEND | O_CLOEXEC)) < 0)
    cannot_write(draft);
}

// Such a name may lead to a regular file that a shell is appending to.
static bool names_descriptor(const char *path) {
  return strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0;
}

tx_draft *tx_draft_open(tx_drafts *drafts, const char *path) {
  tx_draft *draft = TX_NEW(drafts->context, tx_draft);
  *draft = (tx_draft){.next = drafts->first, .context = drafts->context, .path = path, .descriptor = -1};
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
  discard(draft);
  return draft;
}

void tx_draft_write(tx_draft *draft, const void *bytes, size_t length) {
  start(draft);
  for (size_t done = 0; done < length;) {
    ssize_t written = write(draft->descriptor, (const char *)bytes + done, length - done);
    if (written >= 0)
      done += (size_t)written;
    else if (errno != EINTR)
      cannot_write(draft);
  }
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
  // A full disk may show only on closing, so all are closed before any is renamed.
  for (tx_draft *draft = drafts->first; draft; draft = draft->next) {
    start(draft);
    int descriptor = draft->descriptor;
    draft->descriptor = -1;
    if (close(descriptor) != 0)
      cannot_write(draft);
  }
  for (tx_draft *draft = drafts->first; draft; draft = draft->next) {
    if (draft->temporary && rename(draft->temporary, draft->destination) != 0)
      cannot_write(draft);
    draft->temporary = NULL;
  }
  drafts->first = NULL;
}

void tx_drafts_abandon(const tx_drafts *drafts) {
  for (const tx_draft *draft = drafts->first; draft; draft = draft->next) {
    const char *temporary = draft->temporary;
    if (temporary)
      unlink(temporary);
  }
}
