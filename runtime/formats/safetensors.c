// .safetensors: the length of a JSON header, that header, and the tensors' bytes end to end.
#include "runtime/formats/formats.h"
#include "runtime/formats/json.h"
#include <jansson.h>
#include <stdlib.h>
#include <string.h>

enum { LENGTH_BYTES = 8, LONGEST_HEADER = 100000000 };

static const char metadata_key[] = "__metadata__";

static const char *const tags[TX_TYPE_COUNT] = {
    [TX_BOOL] = "BOOL",      [TX_I8] = "I8",   [TX_I16] = "I16",   [TX_I32] = "I32", [TX_I64] = "I64",
    [TX_U8] = "U8",          [TX_U16] = "U16", [TX_U32] = "U32",   [TX_U64] = "U64", [TX_F8E4M3] = "F8_E4M3",
    [TX_F8E5M2] = "F8_E5M2", [TX_F16] = "F16", [TX_BF16] = "BF16", [TX_F32] = "F32", [TX_F64] = "F64"};

static tx_dtype type_of_tag(tx_context *context, tx_file_storage *storage) {
  for (int type = 0; type < TX_TYPE_COUNT; type++)
    if (strcmp(storage->type_name, tags[type]) == 0)
      return (tx_dtype)type;
  storage->obstacle = tx_format(context, "has the type %s, which is not supported",
                                tx_printable(context, storage->type_name));
  return TX_F32;
}

static tx_file_tensor describe(const tx_mapping *data, const char *name, const json_t *entry) {
  tx_context *context = data->context;
  const char *quote = tx_printable(context, name), *tag = json_string_value(json_object_get(entry, "dtype"));
  const json_t *dimensions = json_object_get(entry, "shape"), *ends = json_object_get(entry, "data_offsets");
  const int64_t *shape = tx_json_whole_numbers(context, dimensions),
                *offsets = tx_json_whole_numbers(context, ends);
  if (!tag || !shape)
    TX_FILE_FAIL(context, data->path, "the header gives `%s` no valid `%s`", quote, tag ? "shape" : "dtype");
  if (!offsets || json_array_size(ends) != 2 || offsets[0] > offsets[1])
    TX_FILE_FAIL(context, data->path, "the header gives `%s` no valid `data_offsets`", quote);
  if ((uint64_t)offsets[1] > data->length)
    TX_FILE_FAIL(context, data->path,
                 "the file is truncated: `%s` needs %lld bytes of data, and there are %zu", quote,
                 (long long)offsets[1], data->length);
  tx_file_storage *storage = TX_NEW(context, tx_file_storage);
  *storage = (tx_file_storage){.file = data->file,
                               .bytes = data->bytes + offsets[0],
                               .length = (size_t)(offsets[1] - offsets[0]),
                               .type_name = tag};
  tx_file_tensor tensor = {.name = name, .path = data->path, .type = type_of_tag(context, storage)};
  size_t bytes = tx_file_set_shape(context, &tensor, storage, shape, (int)json_array_size(dimensions));
  if (!storage->obstacle && bytes != storage->length)
    TX_FILE_FAIL(context, data->path, "the shape of `%s` needs %zu bytes, and its offsets give it %zu", quote,
                 bytes, storage->length);
  return tensor;
}

static int by_place(const void *left, const void *right) {
  const tx_file_storage *a = ((const tx_file_tensor *)left)->storage,
                        *b = ((const tx_file_tensor *)right)->storage;
  if (a->bytes != b->bytes)
    return a->bytes < b->bytes ? -1 : 1;
  return (a->length > b->length) - (a->length < b->length);
}

static void require_exact_cover(const tx_mapping *data, tx_file *file) {
  if (file->tensors.count)
    qsort(file->tensors.items, (size_t)file->tensors.count, sizeof *file->tensors.items, by_place);
  const unsigned char *next = data->bytes;
  TX_EACH (tensor, file->tensors) {
    if (tensor->storage->bytes != next)
      TX_FILE_FAIL(data->context, data->path, "the data of `%s` %s",
                   tx_printable(data->context, tensor->name),
                   tensor->storage->bytes < next ? "overlaps another tensor's" : "follows a gap");
    next += tensor->storage->length;
  }
  if (next != data->bytes + data->length)
    TX_FILE_FAIL(data->context, data->path, "the last %td bytes belong to no tensor",
                 data->bytes + data->length - next);
}

void tx_safetensors_list(const tx_mapping *mapping, tx_file *file) {
  tx_context *context = mapping->context;
  tx_mapping text = {context, mapping->path, mapping->bytes + LENGTH_BYTES,
                     tx_little_endian(mapping->bytes, LENGTH_BYTES), mapping->file};
  if (text.length > LONGEST_HEADER)
    TX_FILE_FAIL(context, mapping->path, "the header claims %zu bytes, and at most %d are supported",
                 text.length, LONGEST_HEADER);
  if (text.length > mapping->length - LENGTH_BYTES)
    TX_FILE_FAIL(context, mapping->path, "the file is truncated within its header");
  tx_mapping data = {context, mapping->path, text.bytes + text.length,
                     mapping->length - LENGTH_BYTES - text.length, mapping->file};
  json_t *header = tx_file_parse_json(&text, "the header");
  for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at))
    if (strcmp(json_object_iter_key(at), metadata_key) != 0)
      TX_PUSH(context, file->tensors, describe(&data, json_object_iter_key(at), json_object_iter_value(at)));
  file->metadata = json_object_get(header, metadata_key);
  require_exact_cover(&data, file);
}

static void put_entry(tx_context *context, json_t *header, const tx_tensor *tensor, size_t offset) {
  json_t *entry = json_pack("{ss s[] s[II]}", "dtype", tags[tensor->type], "shape", "data_offsets",
                            (json_int_t)offset, (json_int_t)offset + (json_int_t)tx_tensor_bytes(tensor));
  tx_json_put(context, header, tensor->name, entry);
  for (int k = 0; k < tensor->rank; k++)
    tx_json_add(context, json_object_get(entry, "shape"), json_integer(tensor->shape[k]));
}

// Wide elements first, which leaves every tensor aligned.
static const tx_tensor *by_width(tx_context *context, const tx_tensor *tensors, int count) {
  TX_VECTOR(tx_tensor) sorted = {0};
  for (int width = sizeof(double); width > 0; width /= 2)
    for (int k = 0; k < count; k++)
      if (tx_type_bytes(tensors[k].type) == width)
        TX_PUSH(context, sorted, tensors[k]);
  return sorted.items;
}

void tx_safetensors_produce(tx_context *context, const tx_tensor *tensors, int count, json_t *metadata,
                            tx_sink *sink, void *state) {
  tensors = by_width(context, tensors, count);
  json_t *header = tx_json_keep(context, json_object());
  if (metadata)
    tx_json_put(context, header, metadata_key, json_incref(metadata));
  size_t offset = 0;
  for (int k = 0; k < count; offset += tx_tensor_bytes(&tensors[k++])) {
    if (strcmp(tensors[k].name, metadata_key) == 0)
      tx_fail(context, TX_ERROR_PROGRAM, "error: a .safetensors file cannot hold a tensor named `%s`",
              tensors[k].name);
    put_entry(context, header, &tensors[k], offset);
  }
  const char *compact = tx_json_text(context, header, JSON_COMPACT);
  size_t padded = (strlen(compact) + 7) / 8 * 8;
  tx_writer start = {.context = context};
  tx_write_little_endian(&start, padded, LENGTH_BYTES);
  tx_write(&start, "%-*s", (int)padded, compact);
  sink(state, start.bytes, start.length);
  for (int k = 0; k < count; k++)
    sink(state, tensors[k].data, tx_tensor_bytes(&tensors[k]));
}
