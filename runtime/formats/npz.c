// NumPy's .npz: a zip archive of .npy files. Sizes come from the central directory, since a local header may
// have none. Archives are written uncompressed, and always with zip64's wide fields.
#define ZLIB_CONST
#include "base/work.h"
#include "runtime/formats/formats.h"
#include <limits.h>
#include <string.h>
#include <zlib.h>

enum {
  LOCAL_SIGNATURE = 0x04034b50,
  CENTRAL_SIGNATURE = 0x02014b50,
  END_SIGNATURE = 0x06054b50,
  WIDE_END_SIGNATURE = 0x06064b50,
  LOCATOR_SIGNATURE = 0x07064b50,
  LOCAL_BYTES = 30,
  CENTRAL_BYTES = 46,
  END_BYTES = 22,
  WIDE_END_BYTES = 56,
  LOCATOR_BYTES = 20,
  WIDE_FIELD = 1,
  WIDE_VERSION = 45,
  FLAG_ENCRYPTED = 1,
  FLAG_UTF8 = 1 << 11,
  METHOD_STORED = 0,
  METHOD_DEFLATED = 8,
  FIRST_DATE = 1 << 5 | 1, // 1 January 1980
  BEST_DEFLATE_RATIO = 1032,
  CHECKED_AT_ONCE = 1 << 20,
};

// A few megabytes of an archive can stand for gigabytes.
enum { MOST_INFLATED_GIB = 16, MOST_SURPLUS_MIB = 1, MOST_HEADERS_MIB = 32 };

static _Noreturn void damaged(const tx_mapping *archive, const char *cause) {
  TX_FILE_FAIL(archive->context, archive->path, "the zip archive is damaged: %s", cause);
}

static const unsigned char *bytes_at(const tx_mapping *archive, uint64_t offset, uint64_t length) {
  if (offset > archive->length || length > archive->length - offset)
    damaged(archive, "its directory points beyond the end of the file");
  return archive->bytes + offset;
}

static const unsigned char *record_at(const tx_mapping *archive, uint64_t offset, int length,
                                      uint32_t signature) {
  const unsigned char *record = bytes_at(archive, offset, (uint64_t)length);
  if (tx_little_endian(record, 4) != signature)
    damaged(archive, "a record is not where its directory says");
  return record;
}

// The last record may be followed by a comment.
static size_t find_end(const tx_mapping *archive) {
  for (size_t back = END_BYTES; back <= TX_MIN(archive->length, END_BYTES + UINT16_MAX); back++) {
    const unsigned char *record = archive->bytes + archive->length - back;
    if (tx_little_endian(record, 4) == END_SIGNATURE && END_BYTES + tx_little_endian(record + 20, 2) <= back)
      return archive->length - back;
  }
  TX_FILE_FAIL(archive->context, archive->path, "the file is truncated: the zip archive has no directory");
}

typedef struct {
  uint64_t count, offset;
} zip_directory;

static zip_directory find_directory(const tx_mapping *archive) {
  size_t at = find_end(archive);
  const unsigned char *end = archive->bytes + at;
  if (at < LOCATOR_BYTES || tx_little_endian(end - LOCATOR_BYTES, 4) != LOCATOR_SIGNATURE)
    return (zip_directory){tx_little_endian(end + 10, 2), tx_little_endian(end + 16, 4)};
  end = record_at(archive, tx_little_endian(end - LOCATOR_BYTES + 8, 8), WIDE_END_BYTES, WIDE_END_SIGNATURE);
  return (zip_directory){tx_little_endian(end + 32, 8), tx_little_endian(end + 48, 8)};
}

typedef struct {
  const char *name;
  uint64_t flags, method, checksum, unpacked_length, length, local_offset;
} zip_member;

// The zip64 field has, in this order, only the values that overflowed their own fields.
static void read_wide_values(const tx_mapping *archive, const unsigned char *extra, size_t length,
                             zip_member *entry) {
  uint64_t *values[] = {&entry->unpacked_length, &entry->length, &entry->local_offset};
  while (length >= 4) {
    size_t size = 4 + tx_little_endian(extra + 2, 2), used = 4;
    if (size > length)
      damaged(archive, "a member's extra field is cut short");
    for (int k = 0; k < TX_COUNT(values) && tx_little_endian(extra, 2) == WIDE_FIELD; k++)
      if (*values[k] == UINT32_MAX && used + 8 <= size) {
        *values[k] = tx_little_endian(extra + used, 8);
        used += 8;
      }
    extra += size;
    length -= size;
  }
}

static zip_member next_member(const tx_mapping *archive, uint64_t *offset) {
  const unsigned char *record = record_at(archive, *offset, CENTRAL_BYTES, CENTRAL_SIGNATURE);
  size_t name_length = tx_little_endian(record + 28, 2), extra_length = tx_little_endian(record + 30, 2);
  const unsigned char *name = bytes_at(archive, *offset + CENTRAL_BYTES, name_length + extra_length);
  zip_member entry = {.name = tx_copy_text(archive->context, (const char *)name, name_length),
                      .flags = tx_little_endian(record + 8, 2),
                      .method = tx_little_endian(record + 10, 2),
                      .checksum = tx_little_endian(record + 16, 4),
                      .length = tx_little_endian(record + 20, 4),
                      .unpacked_length = tx_little_endian(record + 24, 4),
                      .local_offset = tx_little_endian(record + 42, 4)};
  read_wide_values(archive, name + name_length, extra_length, &entry);
  *offset += CENTRAL_BYTES + name_length + extra_length + tx_little_endian(record + 32, 2);
  return entry;
}

// The first `length` bytes of a member, or all of a shorter one.
static tx_mapping unpack(tx_context *context, const char *path, const tx_file_storage *storage,
                         size_t length) {
  length = TX_MIN(length, storage->unpacked_length);
  if (!storage->deflated)
    return (tx_mapping){context, path, storage->bytes, length, storage->file};
  unsigned char *bytes = tx_allocate(context, length, 1);
  z_stream stream = {.next_in = storage->bytes, .next_out = bytes};
  int status = inflateInit2(&stream, -MAX_WBITS);
  while (status == Z_OK && stream.total_out < length) {
    stream.avail_in = (uInt)TX_MIN(storage->length - stream.total_in, UINT_MAX);
    stream.avail_out = (uInt)TX_MIN(length - stream.total_out, UINT_MAX);
    status = inflate(&stream, Z_NO_FLUSH);
  }
  inflateEnd(&stream);
  if (status == Z_MEM_ERROR)
    tx_fail_out_of_memory(context);
  if (stream.total_out < length)
    TX_FILE_FAIL(context, path, "the compressed data is damaged");
  return (tx_mapping){context, path, bytes, length, NULL};
}

static tx_file_storage *locate(const tx_mapping *archive, const zip_member *entry) {
  if (entry->flags & FLAG_ENCRYPTED)
    TX_FILE_FAIL(archive->context, archive->path, "the zip archive is encrypted");
  if (entry->method != METHOD_STORED && entry->method != METHOD_DEFLATED)
    TX_FILE_FAIL(archive->context, archive->path,
                 "zip's compression method %d is not supported, only deflate", (int)entry->method);
  const unsigned char *local = record_at(archive, entry->local_offset, LOCAL_BYTES, LOCAL_SIGNATURE);
  uint64_t begin =
      entry->local_offset + LOCAL_BYTES + tx_little_endian(local + 26, 2) + tx_little_endian(local + 28, 2);
  tx_file_storage *storage = TX_NEW(archive->context, tx_file_storage);
  *storage = (tx_file_storage){.bytes = bytes_at(archive, begin, entry->length),
                               .length = entry->length,
                               .file = archive->file,
                               .archived = true,
                               .deflated = entry->method == METHOD_DEFLATED,
                               .unpacked_length = entry->unpacked_length,
                               .checksum = (uint32_t)entry->checksum};
  if (!storage->deflated && entry->unpacked_length != entry->length)
    damaged(archive, "a member's sizes disagree");
  return storage;
}

// NULL if it may be. The other members can be read in any case.
static const char *why_not_inflated(tx_context *context, const tx_file_tensor *tensor) {
  const tx_file_storage *storage = tensor->storage;
  size_t inflated = storage->unpacked_length;
  size_t needed = storage->offset + tensor->elements * (size_t)tx_type_bytes(tensor->type);
  if (inflated > (size_t)MOST_INFLATED_GIB << 30)
    return tx_format(context,
                     "would inflate to %s, and a compressed member may have at most %d GiB\n"
                     "hint: `numpy.savez` and .safetensors have no such limit",
                     tx_bytes_text(context, inflated), MOST_INFLATED_GIB);
  if (inflated / BEST_DEFLATE_RATIO > storage->length)
    return tx_format(context, "claims to inflate from %s to %s, and deflate gives at most %d times as much",
                     tx_bytes_text(context, storage->length), tx_bytes_text(context, inflated),
                     BEST_DEFLATE_RATIO);
  if (inflated - needed > (size_t)MOST_SURPLUS_MIB << 20)
    return tx_format(context,
                     "would inflate to %s, and at most %d MiB may follow the %s that its shape needs",
                     tx_bytes_text(context, inflated), MOST_SURPLUS_MIB, tx_bytes_text(context, needed));
  return NULL;
}

static tx_file_tensor describe(const tx_mapping *archive, const zip_member *entry) {
  tx_context *context = archive->context;
  tx_file_storage *storage = locate(archive, entry);
  const char *path = tx_format(context, "%s (%s)", archive->path, tx_printable(context, entry->name));
  tx_mapping start = unpack(context, path, storage, TX_NPY_PREFIX_BYTES);
  start = unpack(context, path, storage, TX_MAX(tx_npy_header_bytes(&start), TX_NPY_PREFIX_BYTES));
  tx_file_tensor tensor = tx_npy_describe(&start, storage->unpacked_length, storage);
  tensor.name = tx_copy_text(context, entry->name, strlen(entry->name) - strlen(".npy"));
  tensor.path = archive->path;
  if (storage->deflated && !storage->obstacle)
    storage->obstacle = why_not_inflated(context, &tensor);
  return tensor;
}

void tx_npz_list(const tx_mapping *archive, tx_file *file) {
  tx_context *context = archive->context;
  tx_map seen = {0};
  size_t header_bytes = 0;
  for (zip_directory rest = find_directory(archive); rest.count > 0; rest.count--) {
    zip_member entry = next_member(archive, &rest.offset);
    if (strstr(entry.name, "/data.pkl"))
      TX_FILE_FAIL(context, archive->path,
                   "this is a pickle by torch.save, which is never loaded\nhint: " TX_PICKLE_ADVICE);
    if (tx_file_format_of(entry.name) != TX_FORMAT_NPY || strncmp(entry.name, "__MACOSX/", 9) == 0)
      continue;
    if (tx_map_get_text(&seen, entry.name))
      TX_FILE_FAIL(context, archive->path, "the archive has `%s` twice", tx_printable(context, entry.name));
    tx_map_put_text(context, &seen, entry.name, entry.name);
    tx_file_tensor tensor = describe(archive, &entry);
    header_bytes += tensor.storage->offset;
    if (header_bytes > (size_t)MOST_HEADERS_MIB << 20)
      TX_FILE_FAIL(context, archive->path, "the headers of its members may have at most %d MiB in all",
                   MOST_HEADERS_MIB);
    TX_PUSH(context, file->tensors, tensor);
  }
}

tx_file_storage tx_npz_unpack(tx_context *context, const tx_file_tensor *tensor) {
  tx_file_storage storage = *tensor->storage;
  if (storage.deflated) {
    storage.bytes = tx_storage_fetch(context, &storage, 0, storage.length, &(unsigned char *){NULL});
    storage.bytes = unpack(context, tensor->path, &storage, SIZE_MAX).bytes;
    storage.length = storage.unpacked_length;
    storage.file = NULL;
  }
  unsigned char *buffer = NULL;
  uLong checksum = 0;
  for (size_t at = 0; at < storage.length; at += CHECKED_AT_ONCE) {
    size_t length = TX_MIN(storage.length - at, (size_t)CHECKED_AT_ONCE);
    checksum = crc32_z(checksum, tx_storage_fetch(context, &storage, at, length, &buffer), length);
  }
  if (checksum != tensor->storage->checksum)
    TX_FILE_FAIL(context, tensor->path, "`%s` is damaged: its checksum is wrong",
                 tx_printable(context, tensor->name));
  return storage;
}

static void measure(void *state, const void *bytes, size_t length) {
  zip_member *entry = state;
  if (length)
    entry->checksum = crc32_z(entry->checksum, bytes, length);
  entry->length += length;
}

// Each field is a value and its number of bytes.
static void write_fields(tx_writer *writer, const uint64_t fields[][2]) {
  for (int k = 0; fields[k][1]; k++)
    tx_write_little_endian(writer, fields[k][0], (int)fields[k][1]);
}

#define WRITE_FIELDS(writer, ...) write_fields(writer, (const uint64_t[][2]){__VA_ARGS__, {0, 0}})

static void write_header(tx_writer *writer, const zip_member *entry, bool central) {
  uint64_t wide_bytes = central ? 24 : 16;
  WRITE_FIELDS(writer, {central ? CENTRAL_SIGNATURE : LOCAL_SIGNATURE, 4});
  if (central)
    WRITE_FIELDS(writer, {WIDE_VERSION, 2});
  WRITE_FIELDS(writer, {WIDE_VERSION, 2}, {FLAG_UTF8, 2}, {METHOD_STORED, 2}, {0, 2}, {FIRST_DATE, 2},
               {entry->checksum, 4}, {UINT32_MAX, 4}, {UINT32_MAX, 4}, {strlen(entry->name), 2},
               {4 + wide_bytes, 2});
  if (central) // no comment, the first disk, no attributes
    WRITE_FIELDS(writer, {0, 2}, {0, 2}, {0, 6}, {UINT32_MAX, 4});
  tx_write(writer, "%s", entry->name);
  WRITE_FIELDS(writer, {WIDE_FIELD, 2}, {wide_bytes, 2}, {entry->length, 8}, {entry->length, 8});
  if (central)
    WRITE_FIELDS(writer, {entry->local_offset, 8});
}

static void write_end(tx_writer *writer, zip_directory whole) {
  uint64_t length = writer->length, count = TX_MIN(whole.count, UINT16_MAX);
  WRITE_FIELDS(writer, {WIDE_END_SIGNATURE, 4}, {WIDE_END_BYTES - 12, 8}, {WIDE_VERSION, 2},
               {WIDE_VERSION, 2}, {0, 8}, {whole.count, 8}, {whole.count, 8}, {length, 8}, {whole.offset, 8});
  WRITE_FIELDS(writer, {LOCATOR_SIGNATURE, 4}, {0, 4}, {whole.offset + length, 8}, {1, 4});
  WRITE_FIELDS(writer, {END_SIGNATURE, 4}, {0, 4}, {count, 2}, {count, 2}, {TX_MIN(length, UINT32_MAX), 4},
               {TX_MIN(whole.offset, UINT32_MAX), 4}, {0, 2});
}

void tx_npz_produce(tx_context *context, const tx_tensor *tensors, int count, tx_sink *sink, void *state) {
  tx_writer central = {.context = context};
  uint64_t offset = 0;
  for (int k = 0; k < count; k++) {
    zip_member entry = {.name = tx_format(context, "%s.npy", tensors[k].name), .local_offset = offset};
    if (strlen(entry.name) > UINT16_MAX)
      tx_fail(context, TX_ERROR_PROGRAM, "error: the name `%s...` is too long for a .npz file",
              tx_printable(context, entry.name));
    tx_npy_produce(context, &tensors[k], measure, &entry);
    tx_writer local = {.context = context};
    write_header(&local, &entry, false);
    write_header(&central, &entry, true);
    sink(state, local.bytes, local.length);
    tx_npy_produce(context, &tensors[k], sink, state);
    offset += local.length + entry.length;
  }
  write_end(&central, (zip_directory){(uint64_t)count, offset});
  sink(state, central.bytes, central.length);
}
