// Writing whole or not at all: each file of a set is written as `.tx-PID-N.part` beside its destination, and
// is renamed once all are complete. What is not a regular file, such as a pipe, is written in place.
#include "base/file.h"
#include "base/work.h"
#include "runtime/formats/formats.h"
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

// Whether the writer of a temporary file lives cannot be told, since that may be on another machine.
enum { STALE_SECONDS = 24 * 60 * 60 };
enum { FINISH_MILLISECONDS = 1000 }; // so that a stalled disk does not hold up Ctrl-C

// Committing allocates nothing, since to run out of memory then would leave some files new and others old.
typedef struct tx_atomic_file {
  struct tx_atomic_file *next;
  tx_context *context;
  const char *path;        // as the user gave it
  const char *destination; // with links followed; NULL, like the next, if it is written in place
  const char
      *_Atomic temporary; // named before it is made, so that no signal finds a file that is not on record
  mode_t mode;
  bool keeps_mode; // that of the file which it replaces, whatever the umask
  int descriptor;
} tx_atomic_file;

static _Noreturn void cannot_write(const tx_atomic_file *output) {
  tx_fail_if_out_of_memory(output->context);
  TX_REFUSE(output->context, TX_ERROR_USAGE, "cannot write %s: %m", output->path);
}

// ---- Temporary files

static void discard(void *resource) {
  tx_atomic_file *output = resource;
  if (output->descriptor >= 0)
    close(output->descriptor);
  output->descriptor = -1;
  if (output->temporary)
    unlink(output->temporary);
}

// mkstemp would ignore the umask, which a library cannot read without changing it.
static void set_destination(tx_atomic_file *output, const char *destination) {
  size_t number;
  if (getentropy(&number, sizeof number) != 0)
    cannot_write(output);
  output->destination = destination;
  output->temporary = tx_path_beside(output->context, destination,
                                     tx_format(output->context, ".tx-%d-%zu.part", getpid(), number));
}

static void start(tx_atomic_file *output) {
  if (output->descriptor < 0)
    output->descriptor = output->temporary
                             ? open(output->temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, output->mode)
                             : open(output->path, O_WRONLY | O_APPEND | O_CLOEXEC);
  if (output->descriptor < 0)
    cannot_write(output);
}

// Those that a kill has left.
static void remove_stale(const tx_atomic_file *output) {
  const char *folder = tx_path_beside(output->context, output->destination, ".");
  tx_paths found = tx_glob(output->context, folder, ".tx-[0-9]*-[0-9]*.part");
  struct stat facts;
  TX_EACH (path, found)
    if (lstat(*path, &facts) == 0 && facts.st_mtime < time(NULL) - STALE_SECONDS)
      unlink(*path);
}

// ---- Opening

static tx_atomic_file *add_file(tx_atomic_writes *writes, const char *path, mode_t mode) {
  tx_atomic_file *output = TX_NEW(writes->context, tx_atomic_file);
  *output = (tx_atomic_file){writes->first, writes->context, path, .mode = mode, .descriptor = -1};
  tx_defer(writes->context, discard, output);
  writes->first = output;
  return output;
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

// Such a name may lead to a regular file that a shell is appending to.
static bool names_descriptor(const char *path) {
  return strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0;
}

tx_atomic_file *tx_atomic_open(tx_atomic_writes *writes, const char *path) {
  tx_atomic_file *output = add_file(writes, path, 0666);
  struct stat old;
  output->keeps_mode = stat(path, &old) == 0;
  if (output->keeps_mode) {
    output->mode = old.st_mode & ACCESSPERMS;
    errno = EISDIR;
    if (S_ISDIR(old.st_mode) || access(path, W_OK) != 0)
      cannot_write(output);
    if (!S_ISREG(old.st_mode) || names_descriptor(path))
      return output;
  }
  set_destination(output, resolve(output));
  for (const tx_atomic_file *other = output->next; other; other = other->next)
    if (other->destination && strcmp(other->destination, output->destination) == 0)
      tx_fail(writes->context, TX_ERROR_USAGE, "error: %s would be written twice", path);
  start(output);
  remove_stale(output);
  discard(output);
  return output;
}

// ---- Writing

// A failed write may raise a signal, which is dropped if it would end the process.
void tx_atomic_write(tx_atomic_file *output, const void *bytes, size_t length) {
  start(output);
  sigset_t raised, before;
  sigemptyset(&raised);
  sigaddset(&raised, SIGPIPE);
  sigaddset(&raised, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &raised, &before);
  ssize_t written = 0;
  for (size_t done = 0; done < length && written >= 0; done += (size_t)written)
    written = TEMP_FAILURE_RETRY(write(output->descriptor, (const char *)bytes + done, length - done));
  int error = errno;
  struct sigaction action;
  if (written < 0 && (error == EPIPE || error == EFBIG) &&
      sigaction(error == EPIPE ? SIGPIPE : SIGXFSZ, NULL, &action) == 0 && action.sa_handler == SIG_DFL)
    sigtimedwait(&raised, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  errno = error;
  if (written < 0)
    cannot_write(output);
}

static void sink(void *output, const void *bytes, size_t length) { tx_atomic_write(output, bytes, length); }

void tx_atomic_write_tensors(tx_atomic_file *output, tx_file_format format, const tx_tensor *tensors,
                             int count, struct json_t *metadata) {
  static const char separators[] = {[TX_FORMAT_CSV] = ',', [TX_FORMAT_TSV] = '\t', [TX_FORMAT_TXT] = ' '};
  if (format == TX_FORMAT_NPY && count == 1)
    tx_npy_produce(output->context, tensors, sink, output);
  else if (format == TX_FORMAT_NPZ)
    tx_npz_produce(output->context, tensors, count, sink, output);
  else if (format == TX_FORMAT_SAFETENSORS)
    tx_safetensors_produce(output->context, tensors, count, metadata, sink, output);
  else if (tx_is_text_format(format) && count == 1 && tensors->rank <= 2)
    tx_csv_produce(output->context, tensors, separators[format], sink, output);
  else
    TX_BUG(output->context, "%d tensors do not suit the format of %s", count, output->path);
}

void tx_atomic_commit(tx_atomic_writes *writes) {
  // A network's file system may report a full disk only on closing, so all are closed before any is renamed.
  for (tx_atomic_file *output = writes->first; output; output = output->next) {
    start(output);
    if (output->temporary && output->keeps_mode)
      fchmod(output->descriptor, output->mode); // a file system without modes may refuse, and no harm is done
    int closed = close(output->descriptor);
    output->descriptor = -1;
    if (closed != 0)
      cannot_write(output);
  }
  for (const tx_atomic_file *output = writes->first; output; output = output->next)
    if (output->temporary && rename(output->temporary, output->destination) != 0)
      cannot_write(output);
  writes->first = NULL;
}

void tx_atomic_abandon(const tx_atomic_writes *writes) {
  for (const tx_atomic_file *output = writes->first; output; output = output->next)
    if (output->temporary)
      unlink(output->temporary);
}

// ---- Cache files, which any thread may be writing when a signal comes

static _Atomic int cache_writers;
static _Atomic bool is_ending;

static void leave_cache(void *signal_mask) {
  cache_writers--;
  pthread_sigmask(SIG_SETMASK, signal_mask, NULL);
}

// A writer takes no signal but that of its own write, since the handler would wait for the thread that it
// runs on.
static bool enter_cache(tx_context *context) {
  sigset_t all, *before = TX_NEW(context, sigset_t);
  sigfillset(&all);
  sigdelset(&all, SIGXFSZ);
  pthread_sigmask(SIG_BLOCK, &all, before);
  cache_writers++;
  tx_defer(context, leave_cache, before);
  return !is_ending;
}

void tx_finish_cache_files(void) {
  is_ending = true;
  for (int waited = 0; cache_writers > 0 && waited < FINISH_MILLISECONDS; waited++)
    poll(NULL, 0, 1);
}

void tx_write_cache_file(tx_context *context, void *source) {
  const tx_source *file = source;
  if (!enter_cache(context))
    return;
  tx_atomic_writes writes = {.context = context};
  tx_atomic_file *output = add_file(&writes, file->path, 0600);
  set_destination(output, file->path);
  tx_atomic_write(output, file->text, file->length);
  static _Atomic bool swept; // once, since a cache may hold many thousands of files
  if (!atomic_exchange(&swept, true))
    remove_stale(output);
  tx_atomic_commit(&writes);
}
