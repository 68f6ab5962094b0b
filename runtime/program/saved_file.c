// The magic, the version, the length and the closing checksum frame every version alike, so that damage is
// never taken for a later release's work, nor that for damage.
#include "runtime/program/saved_file.h"
#include "frontend/text.h"
#include "runtime/formats/formats.h"
#include "runtime/formats/json.h"
#include <inttypes.h>
#include <jansson.h>
#include <string.h>
#include <zlib.h>

// As PNG's, it is no text, and a transfer that changes line endings spoils it.
static const char MAGIC[] = "\x89TXP\r\n\x1a\n";

enum { VERSION = 1 };
enum {
  MAGIC_BYTES = 8,
  VERSION_AT = 8,
  LENGTH_AT = 12,
  MANIFEST_LENGTH_AT = 20,
  MANIFEST_AT = 28,
  CHECKSUM_BYTES = 4
};

bool tx_is_saved(const char *bytes, size_t length) {
  if (length > 0 && memcmp(bytes, MAGIC, TX_MIN(length, (size_t)MAGIC_BYTES / 2)) == 0)
    return true;
  int wrong = 0;
  for (int k = 0; length >= MAGIC_BYTES && k < MAGIC_BYTES; k++)
    wrong += bytes[k] != MAGIC[k];
  return wrong == 1;
}

static uint32_t checksum(const void *bytes, size_t length) { return (uint32_t)crc32_z(0, bytes, length); }

// ---- Writing

static const char *write_manifest(tx_context *context, const tx_saved *saved) {
  json_t *manifest =
      tx_json_keep(context, json_pack("{s[] s{} sb}", "files", "definitions", "tf32", saved->tf32));
  if (saved->memory_limit)
    tx_json_put(context, manifest, "memory_limit",
                json_integer((json_int_t)TX_MIN(saved->memory_limit, (size_t)INT64_MAX)));
  TX_EACH (file, saved->bundle) {
    json_t *entry = json_pack("{ss ss% s{}}", "path", tx_as_utf8(context, file->source.path), "text",
                              file->source.text, file->source.length, "imports");
    tx_json_add(context, json_object_get(manifest, "files"), entry);
    TX_EACH (import, file->imports)
      tx_json_put(context, json_object_get(entry, "imports"), import->name, json_integer(import->file));
  }
  TX_EACH (definition, saved->definitions)
    tx_json_put(context, json_object_get(manifest, "definitions"), definition->name,
                json_string(definition->value));
  return tx_json_text(context, manifest, 0);
}

tx_writer tx_saved_write(tx_context *context, const tx_saved *saved) {
  const char *manifest = write_manifest(context, saved);
  size_t manifest_length = strlen(manifest);
  tx_writer file = {.context = context}, embedded = saved->embedded ? saved->embedded->bytes : file;
  tx_write_bytes(&file, MAGIC, MAGIC_BYTES);
  tx_write_little_endian(&file, VERSION, 4);
  tx_write_little_endian(&file, MANIFEST_AT + manifest_length + embedded.length + CHECKSUM_BYTES, 8);
  tx_write_little_endian(&file, manifest_length, 8);
  tx_write_bytes(&file, manifest, manifest_length);
  tx_write_bytes(&file, tx_written(&embedded), embedded.length);
  tx_write_little_endian(&file, checksum(file.bytes, file.length), CHECKSUM_BYTES);
  return file;
}

// ---- Reading

#define REFUSE(file, ...) TX_FILE_FAIL((file)->context, (file)->path, "the saved program " __VA_ARGS__)

static void check_frame(const tx_mapping *file) {
  if (file->length < MANIFEST_LENGTH_AT + CHECKSUM_BYTES)
    REFUSE(file, "is truncated within its header");
  if (memcmp(file->bytes, MAGIC, MAGIC_BYTES) != 0)
    REFUSE(file, "is damaged: its first bytes are wrong\nhint: was it copied as text?");
  uint64_t length = tx_little_endian(file->bytes + LENGTH_AT, 8);
  if (length != file->length)
    REFUSE(file, "is %s: it has %zu bytes, and its header says %" PRIu64,
           length > file->length ? "truncated" : "damaged", file->length, length);
  size_t end = file->length - CHECKSUM_BYTES;
  if (checksum(file->bytes, end) != tx_little_endian(file->bytes + end, CHECKSUM_BYTES))
    REFUSE(file, "is damaged: its checksum is wrong");
  uint64_t version = tx_little_endian(file->bytes + VERSION_AT, 4);
  if (version != VERSION)
    REFUSE(file,
           "has version %" PRIu64 " of the format, and libtx " TX_VERSION " knows only %d\n"
           "hint: open it with a later release, or save it again from its source",
           version, VERSION);
}

static void expect(const tx_mapping *file, bool valid, const char *field) {
  if (!valid)
    REFUSE(file, "is damaged: its manifest has no valid `%s`", field);
}

static tx_bundled_file read_file(const tx_mapping *file, json_t *entry, size_t file_count) {
  json_t *path = json_object_get(entry, "path"), *text = json_object_get(entry, "text"),
         *imports = json_object_get(entry, "imports");
  expect(file, json_is_string(path) && json_is_string(text) && json_is_object(imports), "files");
  tx_bundled_file read = {.source = {tx_printable(file->context, json_string_value(path)),
                                     json_string_value(text), json_string_length(text)}};
  for (void *at = json_object_iter(imports); at; at = json_object_iter_next(imports, at)) {
    const json_t *number = json_object_iter_value(at);
    expect(file, json_is_integer(number) && (uint64_t)json_integer_value(number) < file_count, "imports");
    TX_PUSH(file->context, read.imports,
            (tx_import){json_object_iter_key(at), (int)json_integer_value(number)});
  }
  return read;
}

static tx_saved read_manifest(const tx_mapping *file, size_t length) {
  const char *problem;
  json_t *manifest = tx_json_parse(file->context, file->bytes + MANIFEST_AT, length, &problem);
  if (!manifest)
    REFUSE(file, "is damaged: its manifest is not JSON");
  json_t *files = json_object_get(manifest, "files"), *definitions = json_object_get(manifest, "definitions");
  expect(file, json_array_size(files) > 0, "files");
  expect(file, json_is_object(definitions), "definitions");
  expect(file, json_is_boolean(json_object_get(manifest, "tf32")), "tf32");
  const json_t *limit = json_object_get(manifest, "memory_limit");
  expect(file, !limit || json_integer_value(limit) > 0, "memory_limit");
  tx_saved saved = {.tf32 = json_is_true(json_object_get(manifest, "tf32")),
                    .memory_limit = (size_t)json_integer_value(limit)};
  for (size_t k = 0; k < json_array_size(files); k++)
    TX_PUSH(file->context, saved.bundle, read_file(file, json_array_get(files, k), json_array_size(files)));
  for (void *at = json_object_iter(definitions); at; at = json_object_iter_next(definitions, at)) {
    tx_definition definition = {json_object_iter_key(at), json_string_value(json_object_iter_value(at))};
    expect(file, definition.value, "definitions");
    TX_PUSH(file->context, saved.definitions, definition);
  }
  return saved;
}

tx_saved tx_saved_read(tx_context *context, tx_context *lasting, const char *path, const char *bytes,
                       size_t length) {
  const tx_mapping file = {
      .context = context, .path = path, .bytes = (const unsigned char *)bytes, .length = length};
  check_frame(&file);
  size_t end = length - CHECKSUM_BYTES;
  uint64_t manifest_length = end < MANIFEST_AT ? 0 : tx_little_endian(file.bytes + MANIFEST_LENGTH_AT, 8);
  if (end < MANIFEST_AT || manifest_length > end - MANIFEST_AT)
    REFUSE(&file, "is damaged: its manifest reaches beyond its end");
  tx_saved saved = read_manifest(&file, manifest_length);
  size_t at = MANIFEST_AT + manifest_length;
  saved.embedded = tx_embedded_read(lasting, bytes + at, end - at);
  return saved;
}
