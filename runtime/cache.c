#include "runtime/cache.h"
#include "runtime/files/temporary.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define SUFFIX ".txc"

enum { LARGEST_FILE = 1 << 28 };

// What a file starts with. It covers the key too, so an entry under another's name is a miss.
static tx_key checksum(tx_key key, const void *entry, size_t bytes) {
  tx_key_add_text(&key, TX_VERSION);
  tx_key_add(&key, entry, bytes);
  return key;
}

void tx_key_add(tx_key *key, const void *bytes, size_t length) {
  XXH128_hash_t part = XXH3_128bits(bytes, length);
  const uint64_t words[] = {key->low, key->high, part.low64, part.high64};
  XXH128_hash_t whole = XXH3_128bits(words, sizeof words);
  *key = (tx_key){whole.low64, whole.high64};
}

void tx_key_add_text(tx_key *key, const char *text) { tx_key_add(key, text, strlen(text)); }

bool tx_keys_equal(const void *a, const void *b) { return memcmp(a, b, sizeof(tx_key)) == 0; }

const char *tx_cache_directory(tx_context *context, const char *chosen) {
  if (!chosen)
    chosen = secure_getenv("TX_CACHE_DIR");
  if (chosen)
    return *chosen ? tx_format(context, "%s", chosen) : NULL;
  const char *caches = secure_getenv("XDG_CACHE_HOME"), *home = secure_getenv("HOME");
  if (caches && *caches == '/')
    return tx_format(context, "%s/tx", caches);
  return home && *home ? tx_format(context, "%s/.cache/tx", home) : NULL;
}

bool tx_cache_create(tx_context *context, const char *directory) {
  char *path = tx_format(context, "%s/", directory);
  if (access(path, W_OK | X_OK) == 0)
    return true;
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (mkdir(path, 0700) != 0 && errno != EEXIST)
      return false;
    *slash = '/';
  }
  return access(path, W_OK | X_OK) == 0;
}

static const char *path_of(tx_context *context, const char *directory, tx_key key) {
  tx_key_add_text(&key, TX_VERSION);
  return tx_format(context, "%s/%016" PRIx64 "%016" PRIx64 SUFFIX, directory, key.high, key.low);
}

const void *tx_cache_get(tx_context *context, const char *directory, tx_key key, size_t *bytes) {
  if (!directory)
    return NULL;
  const char *path = path_of(context, directory, key);
  struct stat facts;
  if (stat(path, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size < (off_t)sizeof(tx_key) ||
      facts.st_size > LARGEST_FILE)
    return NULL;
  char *contents = tx_allocate(context, (size_t)facts.st_size + 1, 1);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0)
    return NULL;
  bool whole = read(file, contents, (size_t)facts.st_size) == facts.st_size;
  close(file);
  const char *entry = contents + sizeof(tx_key);
  *bytes = (size_t)facts.st_size - sizeof(tx_key);
  tx_key expected = checksum(key, entry, *bytes);
  return whole && memcmp(contents, &expected, sizeof expected) == 0 ? entry : NULL;
}

void tx_cache_put(tx_context *context, const char *directory, tx_key key, const void *entry, size_t bytes) {
  if (!directory || !tx_cache_create(context, directory))
    return;
  tx_temporary file = {.descriptor = -1};
  tx_key sum = checksum(key, entry, bytes);
  static _Atomic bool swept; // once, since a cache may hold many thousands of files
  if (!tx_temporary_create(&file, path_of(context, directory, key), 0600))
    return;
  if (!atomic_exchange(&swept, true))
    tx_temporary_remove_stale(&file);
  if (tx_write_fully(file.descriptor, &sum, sizeof sum) && tx_write_fully(file.descriptor, entry, bytes) &&
      tx_temporary_flush(&file))
    tx_temporary_publish(&file);
  tx_temporary_close(&file);
}

void tx_cache_measure(const char *directory, int64_t *entries, int64_t *bytes) {
  *entries = *bytes = 0;
  DIR *listing = opendir(directory);
  if (!listing)
    return;
  struct stat facts;
  for (const struct dirent *file; (file = readdir(listing));)
    if (fnmatch("*" SUFFIX, file->d_name, 0) == 0 && fstatat(dirfd(listing), file->d_name, &facts, 0) == 0) {
      ++*entries;
      *bytes += facts.st_size;
    }
  closedir(listing);
}
