// What the formats share. Each lists its tensors with a description of where and how they are stored, so that
// one reader serves them all.
#pragma once

#include "base/diagnostic.h"
#include "base/writer.h"
#include "ir/expression.h"
#include "runtime/formats/files.h"
#include <endian.h>
#include <string.h>

typedef struct tx_open_file tx_open_file;

typedef struct {
  tx_context *context;
  const char *path;
  const unsigned char *bytes;
  size_t length;
  const tx_open_file *file; // if the bytes are its mapping, which only listing may touch
} tx_mapping;

typedef struct tx_file_storage {
  const unsigned char *bytes; // for a member of a .npz, all of it as it is in the archive
  size_t length;
  const tx_open_file *file;
  bool archived, deflated;
  size_t unpacked_length;
  uint32_t checksum;
  size_t offset; // of the elements, within the unpacked bytes

  const char *type_name; // as the file spells it
  bool opaque;           // NumPy's void: only the size is known
  bool big_endian, column_major;
  const char *obstacle; // why it cannot be read, to follow its name; or NULL

  const struct tx_csv *csv; // of text, which has nothing else here
} tx_file_storage;

tx_mapping tx_map_file(tx_context *context, const char *path);
_Noreturn void tx_fail_to_open(tx_context *context, const char *path); // for the reason in errno

// These of the storage's bytes: where they lie, or else in `*buffer`, which is allocated if it is NULL.
const unsigned char *tx_storage_fetch(tx_context *context, const tx_file_storage *storage, size_t offset,
                                      size_t length, unsigned char **buffer);

// tx_file_open, of bytes that are in memory already.
const tx_file *tx_file_list(const tx_mapping *mapping, const tx_wanted_tensor *wanted);

#define TX_FILE_FAIL(context, path, ...) \
  tx_fail(context, TX_ERROR_PROGRAM, "error: %s: %s", path, tx_format(context, __VA_ARGS__))
#define TX_FILE_REMARK(context, severity, path, ...) \
  tx_remark_add(context, tx_format(context, "%s: %s: %s", severity, path, tx_format(context, __VA_ARGS__)))

// The value lasts as long as the context. `what` is what a message calls the text.
struct json_t *tx_file_parse_json(const tx_mapping *text, const char *what);

// Gives the tensor its shape, and returns its size in bytes. The type or the obstacle must be set.
size_t tx_file_set_shape(tx_context *context, tx_file_tensor *tensor, tx_file_storage *storage,
                         const int64_t *shape, int rank);

static inline uint64_t tx_little_endian(const unsigned char *bytes, int count) {
  uint64_t value = 0;
  memcpy(&value, bytes, (size_t)count);
  return le64toh(value);
}

static inline void tx_write_little_endian(tx_writer *writer, uint64_t value, int count) {
  tx_write_bytes(writer, &(uint64_t){htole64(value)}, (size_t)count);
}

#define TX_PICKLE_ADVICE \
  "save it as .safetensors: safetensors.torch.save_file(torch.load(PATH), \"model.safetensors\")"

#define TX_NPY_MAGIC "\x93NUMPY"

// The bytes before the elements, judged from the first TX_NPY_PREFIX_BYTES of a .npy file.
enum { TX_NPY_PREFIX_BYTES = 12 };
size_t tx_npy_header_bytes(const tx_mapping *start);
// Describes the tensor of a .npy file of `length` bytes, of which `start` has at least the header.
tx_file_tensor tx_npy_describe(const tx_mapping *start, size_t length, tx_file_storage *storage);

void tx_npz_list(const tx_mapping *archive, tx_file *file);
// Checks a member against its checksum, and gives the storage of the .npy file that it holds.
tx_file_storage tx_npz_unpack(tx_context *context, const tx_file_tensor *tensor);

void tx_safetensors_list(const tx_mapping *mapping, tx_file *file);

tx_file_tensor tx_csv_describe(const tx_mapping *file, const tx_wanted_tensor *wanted);
const void *tx_csv_read(tx_context *context, const struct tx_csv *described, tx_dtype type);

void tx_csv_produce(tx_context *context, const tx_tensor *tensor, char separator, tx_sink *sink, void *state);
void tx_npy_produce(tx_context *context, const tx_tensor *tensor, tx_sink *sink, void *state);
void tx_npz_produce(tx_context *context, const tx_tensor *tensors, int count, tx_sink *sink, void *state);
void tx_safetensors_produce(tx_context *context, const tx_tensor *tensors, int count, struct json_t *metadata,
                            tx_sink *sink, void *state);
