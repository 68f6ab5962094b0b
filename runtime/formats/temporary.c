#include "runtime/formats/temporary.h"
#include "base/context.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define DESCRIPTORS "/proc/self/fd"

// Whether its writer lives cannot be told, since that may be on another machine.
enum { STALE_SECONDS = 24 * 60 * 60 };

// Leaves the destination's folder and then `leaf` in the file's name.
static bool spell_name(tx_temporary *file, const char *leaf) {
  int folder_length = (int)(strrchr(file->destination, '/') - file->destination);
  errno = ENAMETOOLONG;
  return snprintf(file->name, PATH_MAX, "%.*s/%s", folder_length, file->destination, leaf) < PATH_MAX;
}

void tx_temporary_remove_stale(const tx_temporary *file) {
  tx_temporary folder = {.destination = file->destination};
  DIR *listing = file->has_name && spell_name(&folder, "") ? opendir(folder.name) : NULL;
  if (!listing)
    return;
  struct stat facts;
  for (const struct dirent *entry; (entry = readdir(listing));)
    if (fnmatch(".tx-[0-9]*-[0-9]*.part", entry->d_name, 0) == 0 &&
        fstatat(dirfd(listing), entry->d_name, &facts, AT_SYMLINK_NOFOLLOW) == 0 &&
        facts.st_mtime < time(NULL) - STALE_SECONDS)
      unlinkat(dirfd(listing), entry->d_name, 0);
  closedir(listing);
}

static bool link_as(const tx_temporary *file, const char *path) {
  char own[sizeof DESCRIPTORS + 16];
  snprintf(own, sizeof own, DESCRIPTORS "/%d", file->descriptor);
  return linkat(AT_FDCWD, own, AT_FDCWD, path, AT_SYMLINK_FOLLOW) == 0;
}

// Makes the file if it is not open yet.
static bool take_name(tx_temporary *file, mode_t mode) {
  for (int attempt = 0;; attempt++) {
    char leaf[64];
    snprintf(leaf, sizeof leaf, ".tx-%ld-%d.part", (long)getpid(), attempt);
    if (!spell_name(file, leaf))
      return false;
    file->has_name = true; // first, so that no signal finds a file that is not on record
    if (file->descriptor >= 0
            ? link_as(file, file->name)
            : (file->descriptor = open(file->name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)) >= 0)
      return true;
    file->has_name = false;
    if (errno != EEXIST)
      return false;
  }
}

bool tx_temporary_create(tx_temporary *file, const char *destination, mode_t mode) {
  file->destination = destination;
  if (access(DESCRIPTORS, F_OK) == 0 && spell_name(file, ""))
    file->descriptor = open(file->name, O_RDWR | O_TMPFILE | O_CLOEXEC, mode);
  return file->descriptor >= 0 || take_name(file, mode);
}

bool tx_temporary_flush(const tx_temporary *file) {
  int twin = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
  return twin >= 0 && close(twin) == 0;
}

// For where a nameless file can be made but not linked.
static bool copy_under_name(tx_temporary *file) {
  struct stat facts;
  int nameless = file->descriptor;
  if (fstat(nameless, &facts) != 0)
    return false;
  file->descriptor = -1;
  bool copied = take_name(file, 0600);
  for (off_t done = 0; copied && done < facts.st_size;)
    copied =
        TEMP_FAILURE_RETRY(sendfile(file->descriptor, nameless, &done, (size_t)(facts.st_size - done))) > 0;
  if (copied)
    fchmod(file->descriptor, facts.st_mode & ACCESSPERMS);
  close(nameless);
  return copied && tx_temporary_flush(file);
}

// Only renaming can replace a file.
bool tx_temporary_publish(tx_temporary *file) {
  if (!file->has_name && link_as(file, file->destination))
    return true;
  if (!(file->has_name || take_name(file, 0) || copy_under_name(file)) ||
      rename(file->name, file->destination) != 0)
    return false;
  file->has_name = false;
  return true;
}

void tx_temporary_abandon(const tx_temporary *file) {
  if (file->has_name)
    unlink(file->name);
}

void tx_temporary_close(tx_temporary *file) {
  if (file->descriptor >= 0)
    close(file->descriptor);
  file->descriptor = -1;
  tx_temporary_abandon(file);
  file->has_name = false;
}

// Those that a write may raise, and that would end the process.
static sigset_t fatal_signals(void) {
  static const int numbers[] = {SIGPIPE, SIGXFSZ};
  sigset_t fatal;
  sigemptyset(&fatal);
  for (int k = 0; k < TX_COUNT(numbers); k++) {
    struct sigaction action;
    if (sigaction(numbers[k], NULL, &action) == 0 && action.sa_handler == SIG_DFL)
      sigaddset(&fatal, numbers[k]);
  }
  return fatal;
}

bool tx_write_fully(int descriptor, const void *bytes, size_t length) {
  sigset_t fatal = fatal_signals(), before;
  pthread_sigmask(SIG_BLOCK, &fatal, &before);
  size_t done = 0;
  for (ssize_t written; done < length; done += (size_t)written)
    if ((written = TEMP_FAILURE_RETRY(write(descriptor, (const char *)bytes + done, length - done))) < 0)
      break;
  int error = errno;
  if (done < length && (error == EPIPE || error == EFBIG))
    sigtimedwait(&fatal, NULL, &(struct timespec){0});
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  errno = error;
  return done == length;
}
