#include "runtime/cache/cache.h"
#include "base/file.h"
#include "base/work.h"
#include "base/writer.h"
#include "runtime/formats/files.h"
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>
#include <xxhash.h>

#define SUFFIX ".txc"
#define TIMES_4(text) text text text text

enum {
  LARGEST_FILE = 1 << 28,
  USUAL_LIMIT = 1 << 30,
  BLOCK_BYTES = 4096,   // a file takes whole blocks of the disk, however short it is
  TOUCH_SECONDS = 3600, // how closely an entry's time follows its last use
  TRIMS_A_FILL = 128,   // while as much is written as the cache may hold
  SPARE_SHARE = 8,      // a trim leaves one part in so many free
};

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

int64_t tx_cache_limit(tx_context *context) {
  static const char units[] = "KMGT";
  const char *text = secure_getenv("TX_CACHE_LIMIT");
  if (!text || !*text)
    return USUAL_LIMIT;
  char *end;
  int64_t count = strtoll(text, &end, 10);
  const char *unit = *end ? strchr(units, toupper((unsigned char)*end)) : NULL;
  if (!isdigit((unsigned char)*text) || end[unit != NULL])
    TX_REFUSE(
        context, TX_ERROR_USAGE,
        "TX_CACHE_LIMIT is `%s`, which is no size; give a whole number of bytes, or one such as 500M or 2G",
        tx_printable(context, text));
  int shift = unit ? 10 * (int)(unit - units + 1) : 0;
  return TX_MIN(count, INT64_MAX >> shift) << shift;
}

const char *tx_cache_directory(tx_context *context, const char *chosen) {
  tx_cache_limit(context); // so that a wrong one is reported before any work is done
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
  tx_source file = {.path = path_of(context, directory, key)};
  struct stat facts;
  if (stat(file.path, &facts) != 0 || !S_ISREG(facts.st_mode) || facts.st_size > LARGEST_FILE ||
      !tx_read_file(context, &file, LARGEST_FILE) || file.length < sizeof(tx_key))
    return NULL;
  if (time(NULL) - facts.st_mtime > TOUCH_SECONDS)
    utimensat(AT_FDCWD, file.path, NULL, 0);
  const char *entry = file.text + sizeof(tx_key);
  *bytes = file.length - sizeof(tx_key);
  tx_key expected = checksum(key, entry, *bytes);
  return memcmp(file.text, &expected, sizeof expected) == 0 ? entry : NULL;
}

typedef struct {
  const char *path;
  int64_t bytes;
  struct timespec used;
} listed_entry;

typedef struct {
  TX_VECTOR(listed_entry) entries;
  int64_t bytes;
} listing;

static int64_t bytes_on_disk(int64_t length) {
  return (length + BLOCK_BYTES - 1) / BLOCK_BYTES * BLOCK_BYTES;
}

// The directory may be one that the user keeps other files in, so the pattern has all 32 digits.
static listing list_entries(tx_context *context, const char *directory) {
  listing found = {0};
  tx_paths paths = tx_glob(context, directory, TIMES_4(TIMES_4("[0-9a-f][0-9a-f]")) SUFFIX);
  struct stat facts;
  TX_EACH (path, paths)
    if (stat(*path, &facts) == 0) {
      TX_PUSH(context, found.entries, (listed_entry){*path, bytes_on_disk(facts.st_size), facts.st_mtim});
      found.bytes += bytes_on_disk(facts.st_size);
    }
  return found;
}

static int by_last_use(const void *a, const void *b) {
  struct timespec one = ((const listed_entry *)a)->used, other = ((const listed_entry *)b)->used;
  return one.tv_sec == other.tv_sec ? (int)(one.tv_nsec - other.tv_nsec) : one.tv_sec < other.tv_sec ? -1 : 1;
}

// It takes no lock. Processes that trim at once pick the same entries, and a reader has one whole or misses.
static void trim(tx_context *context, void *directory) {
  int64_t limit = tx_cache_limit(context), room = limit - limit / SPARE_SHARE;
  listing found = list_entries(context, directory);
  if (found.bytes <= room)
    return;
  qsort(found.entries.items, (size_t)found.entries.count, sizeof(listed_entry), by_last_use);
  for (const listed_entry *entry = found.entries.items; found.bytes > room; found.bytes -= entry++->bytes)
    unlink(entry->path);
}

// Listing the cache is slow, so a write draws lots for it, by its checksum and in proportion to its size.
// That spaces the trims out with no count that processes would have to share.
static bool is_trim_due(tx_context *context, tx_key sum, size_t bytes) {
  uint64_t interval = (uint64_t)tx_cache_limit(context) / TRIMS_A_FILL + 1;
  return (int64_t)(sum.low % interval) < bytes_on_disk((int64_t)(sizeof sum + bytes));
}

void tx_cache_put(tx_context *context, const char *directory, tx_key key, const void *entry, size_t bytes) {
  if (!directory || !tx_cache_create(context, directory))
    return;
  tx_key sum = checksum(key, entry, bytes);
  tx_writer file = {.context = context};
  tx_write_bytes(&file, &sum, sizeof sum);
  tx_write_bytes(&file, entry, bytes);
  tx_succeeds(context, tx_write_cache_file,
              &(tx_source){path_of(context, directory, key), file.bytes, file.length});
  if (is_trim_due(context, sum, bytes))
    tx_scoped(context, trim, (void *)directory);
}

void tx_cache_measure(tx_context *context, const char *directory, int64_t *entries, int64_t *bytes) {
  listing found = list_entries(context, directory);
  *entries = found.entries.count;
  *bytes = found.bytes;
}
