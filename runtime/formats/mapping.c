// A file's bytes. Its owner may save over it while it is bound, as numpy.save does, and then a mapped page
// has other contents or raises SIGBUS. So a small file is copied at once. A large one is mapped only to be
// listed: its tensors are read through the descriptor, and count only if the file is still as it was.
#include "base/file.h"
#include "base/work.h"
#include "runtime/formats/formats.h"
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

// To write a larger file takes longer than a tick of the clock that dates it, so the change shows.
enum { LARGEST_COPY = 16 << 20 };

struct tx_open_file {
  const char *path;
  int descriptor;
  struct stat status; // when it was opened
  unsigned char *mapped;
};

void tx_fail_to_open(tx_context *context, const char *path) {
  tx_fail_if_out_of_memory(context);
  TX_REFUSE(context, TX_ERROR_USAGE, "cannot open %s: %m", path);
}

static void close_file(void *resource) {
  tx_open_file *file = resource;
  if (file->descriptor >= 0)
    close(file->descriptor);
  file->descriptor = -1;
  if (file->mapped != MAP_FAILED)
    munmap(file->mapped, (size_t)file->status.st_size);
}

tx_mapping tx_map_file(tx_context *context, const char *path) {
  tx_open_file *file = TX_NEW(context, tx_open_file);
  *file = (tx_open_file){.path = path, .descriptor = open(path, O_RDONLY | O_CLOEXEC), .mapped = MAP_FAILED};
  tx_defer(context, close_file, file);
  if (file->descriptor < 0 || fstat(file->descriptor, &file->status) != 0)
    tx_fail_to_open(context, path);
  size_t length = (size_t)file->status.st_size;
  if (S_ISREG(file->status.st_mode) && length > LARGEST_COPY)
    file->mapped = mmap(NULL, length, PROT_READ, MAP_PRIVATE, file->descriptor, 0);
  if (file->mapped != MAP_FAILED)
    return (tx_mapping){context, path, file->mapped, length, file};
  tx_source copy = {.path = path};
  if (!tx_read_descriptor(context, file->descriptor, &copy, SIZE_MAX))
    tx_fail_to_open(context, path);
  close_file(file);
  return (tx_mapping){context, path, (const unsigned char *)copy.text, copy.length, NULL};
}

static bool has_changed(const tx_open_file *file) {
  struct stat now;
  return fstat(file->descriptor, &now) != 0 || now.st_size != file->status.st_size ||
         now.st_mtim.tv_sec != file->status.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != file->status.st_mtim.tv_nsec;
}

const unsigned char *tx_storage_fetch(tx_context *context, const tx_file_storage *storage, size_t offset,
                                      size_t length, unsigned char **buffer) {
  const tx_open_file *file = storage->file;
  if (!file)
    return storage->bytes + offset;
  if (!*buffer)
    *buffer = tx_allocate(context, length, 1);
  off_t start = storage->bytes + offset - file->mapped;
  size_t done = 0;
  for (ssize_t count = 1; done < length && count > 0; done += (size_t)count) {
    count = TEMP_FAILURE_RETRY(pread(file->descriptor, *buffer + done, length - done, start + (off_t)done));
    if (count < 0)
      TX_REFUSE(context, TX_ERROR_USAGE, "cannot read %s: %m", file->path);
  }
  if (done < length || has_changed(file))
    tx_fail(context, TX_ERROR_USAGE, "error: %s has changed since it was bound\nhint: bind it again",
            file->path);
  return *buffer;
}
