#include "base/file.h"
#include "base/work.h"
#include "base/writer.h"
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

bool tx_read_descriptor(tx_context *context, int descriptor, tx_source *file, size_t most) {
  struct stat status;
  if (fstat(descriptor, &status) != 0)
    return false;
  size_t room = TX_MIN((size_t)status.st_size, most) + 1;
  tx_writer all = {context, tx_allocate(context, room, 1), .capacity = room};
  char piece[1 << 14];
  ssize_t length;
  while ((length = TEMP_FAILURE_RETRY(read(descriptor, piece, TX_MIN(sizeof piece, most - all.length)))) > 0)
    tx_write_bytes(&all, piece, (size_t)length);
  *file = (tx_source){file->path, all.bytes, all.length};
  return length == 0;
}

static void close_once(void *resource) {
  int *descriptor = resource;
  if (*descriptor >= 0)
    close(*descriptor);
  *descriptor = -1;
}

bool tx_read_file(tx_context *context, tx_source *file, size_t most) {
  int *descriptor = TX_NEW(context, int);
  *descriptor = open(file->path, O_RDONLY | O_CLOEXEC);
  if (*descriptor < 0)
    return false;
  tx_defer(context, close_once, descriptor);
  bool whole = tx_read_descriptor(context, *descriptor, file, most);
  close_once(descriptor);
  return whole;
}

const char *tx_real_path(tx_context *context, const char *path) {
  char resolved[PATH_MAX];
  if (realpath(path, resolved))
    return tx_format(context, "%s", resolved);
  tx_fail_if_out_of_memory(context);
  return NULL;
}

const char *tx_path_beside(tx_context *context, const char *file, const char *name) {
  return tx_format(context, "%.*s%s", (int)(basename(file) - file), file, name);
}

static void free_matches(void *matches) { globfree(matches); }
static int lacks_memory(const char *folder __attribute__((unused)), int error) { return error == ENOMEM; }

tx_paths tx_glob(tx_context *context, const char *folder, const char *pattern) {
  tx_writer whole = {.context = context};
  for (; *folder && strcmp(folder, "/") != 0; folder++)
    tx_write(&whole, "%s%c", strchr("*?[{\\", *folder) ? "\\" : "", *folder);
  tx_write(&whole, "/%s", pattern);
  glob_t *matches = TX_NEW(context, glob_t);
  tx_defer(context, free_matches, matches);
  int result = glob(whole.bytes, GLOB_BRACE, lacks_memory, matches);
  if (result != 0 && result != GLOB_NOMATCH)
    tx_fail_out_of_memory(context);
  return (tx_paths){matches->gl_pathv, (int)matches->gl_pathc, 0};
}
