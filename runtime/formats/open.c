// From a path to a list of tensors: maps the file, tells its format, and follows an index to its shards.
#include "base/file.h"
#include "base/work.h"
#include "runtime/formats/formats.h"
#include <jansson.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool ends_with(const char *text, const char *end) {
  size_t length = strlen(text), end_length = strlen(end);
  return length >= end_length && strcasecmp(text + length - end_length, end) == 0;
}

tx_file_format tx_file_format_of(const char *path) {
  return ends_with(path, ".npy")           ? TX_FORMAT_NPY
         : ends_with(path, ".npz")         ? TX_FORMAT_NPZ
         : ends_with(path, ".safetensors") ? TX_FORMAT_SAFETENSORS
         : ends_with(path, ".csv")         ? TX_FORMAT_CSV
         : ends_with(path, ".tsv")         ? TX_FORMAT_TSV
         : ends_with(path, ".txt")         ? TX_FORMAT_TXT
                                           : TX_FORMAT_NONE;
}

static bool starts_with(const tx_mapping *mapping, const char *start) {
  return mapping->length >= strlen(start) && memcmp(mapping->bytes, start, strlen(start)) == 0;
}

// A .safetensors file starts with any length at all, so it is recognised first, by what follows that.
static tx_file_format format_within(const tx_mapping *mapping) {
  if (mapping->length > 8 && tx_little_endian(mapping->bytes + 4, 4) == 0 && mapping->bytes[8] == '{')
    return TX_FORMAT_SAFETENSORS;
  if (starts_with(mapping, TX_NPY_MAGIC))
    return TX_FORMAT_NPY;
  if (starts_with(mapping, "PK\3\4") || starts_with(mapping, "PK\5\6"))
    return TX_FORMAT_NPZ;
  return TX_FORMAT_NONE;
}

static bool is_pointer(const tx_mapping *mapping) { return starts_with(mapping, "version https://git-lfs"); }

// The other formats in which models are published.
typedef struct {
  const char *what, *advice, *pattern;
} foreign_format;

enum { GGUF, ONNX, PICKLE };

static const foreign_format foreign_formats[] = {
    [GGUF] = {"a GGUF file", "download the .safetensors checkpoint that it was made from", "*.gguf"},
    [ONNX] = {"an ONNX model",
              "download the .safetensors checkpoint that it was made from, or save its initializers as .npz",
              "*.onnx"},
    [PICKLE] = {"a pickle", TX_PICKLE_ADVICE, "*.{bin,pt,pth,ckpt,pkl}"},
};

// ONNX has no magic number, but a model starts with the protobuf field of its version, and then another.
static const foreign_format *foreign_format_within(const tx_mapping *mapping) {
  const unsigned char *bytes = mapping->bytes;
  if (mapping->length < 4)
    return NULL;
  if (starts_with(mapping, "GGUF"))
    return &foreign_formats[GGUF];
  if (bytes[0] == 0x80 && bytes[1] >= 2 && bytes[1] <= 5) // the protocol
    return &foreign_formats[PICKLE];
  bool is_onnx =
      bytes[0] == 0x08 && bytes[1] < 0x20 && bytes[2] && strchr("\x12\x1a\x22\x28\x32\x3a", bytes[2]);
  return is_onnx || ends_with(mapping->path, ".onnx") ? &foreign_formats[ONNX] : NULL;
}

static _Noreturn void not_recognised(const tx_mapping *mapping) {
  const foreign_format *foreign = foreign_format_within(mapping);
  const char *cause = "this is not a .npy, .npz or .safetensors file\nhint: the name of a text file ends in "
                      ".csv, .tsv or .txt";
  if (mapping->length == 0)
    cause = "the file is empty";
  else if (is_pointer(mapping))
    cause = "this is a Git LFS pointer, not the tensors\nhint: fetch them with `git lfs pull`";
  else if (foreign)
    cause = tx_format(mapping->context, "this is %s, which is never loaded\nhint: %s", foreign->what,
                      foreign->advice);
  else if (mapping->length <= 8 && tx_file_format_of(mapping->path) != TX_FORMAT_NONE)
    cause = "the file is truncated within its header";
  TX_FILE_FAIL(mapping->context, mapping->path, "%s", cause);
}

static tx_file *list_tensors(const tx_mapping *mapping) {
  tx_context *context = mapping->context;
  tx_file *file = TX_NEW(context, tx_file);
  switch (format_within(mapping)) {
  case TX_FORMAT_NPZ: tx_npz_list(mapping, file); break;
  case TX_FORMAT_SAFETENSORS: tx_safetensors_list(mapping, file); break;
  case TX_FORMAT_NPY: {
    tx_file_storage *storage = TX_NEW(context, tx_file_storage);
    *storage = (tx_file_storage){.bytes = mapping->bytes, .length = mapping->length, .file = mapping->file};
    file->bare = true;
    TX_PUSH(context, file->tensors, tx_npy_describe(mapping, mapping->length, storage));
    break;
  }
  default: not_recognised(mapping);
  }
  return file;
}

static bool leaves_folder(const char *name) {
  return name[0] == '/' || strncmp(name, "../", 3) == 0 || strstr(name, "/../");
}

// The tensors of a shard, by name. `shards` has those that are open already.
static const tx_map *open_shard(const tx_mapping *index, tx_map *shards, const char *name, tx_file *whole) {
  tx_context *context = index->context;
  tx_map *tensors = tx_map_get_text(shards, name);
  if (tensors)
    return tensors;
  if (leaves_folder(name))
    TX_FILE_FAIL(context, index->path, "the shard `%s` is outside the index's folder",
                 tx_printable(context, name));
  tx_mapping mapping = tx_map_file(context, tx_path_beside(context, index->path, name));
  const tx_file *shard = list_tensors(&mapping);
  whole->metadata = whole->metadata ? whole->metadata : shard->metadata;
  tensors = TX_NEW(context, tx_map);
  TX_EACH (tensor, shard->tensors)
    tx_map_put_text(context, tensors, tensor->name, tensor);
  tx_map_put_text(context, shards, name, tensors);
  return tensors;
}

static tx_file *list_shards(const tx_mapping *index) {
  tx_context *context = index->context;
  json_t *weight_map = json_object_get(tx_file_parse_json(index, "the index"), "weight_map");
  if (!json_is_object(weight_map))
    TX_FILE_FAIL(context, index->path, "this is not an index of shards: it has no `weight_map`");
  tx_file *file = TX_NEW(context, tx_file);
  tx_map shards = {0};
  for (void *at = json_object_iter(weight_map); at; at = json_object_iter_next(weight_map, at)) {
    const char *name = json_object_iter_key(at), *shard = json_string_value(json_object_iter_value(at));
    if (!shard)
      TX_FILE_FAIL(context, index->path, "the index names no file for `%s`", tx_printable(context, name));
    const tx_file_tensor *tensor = tx_map_get_text(open_shard(index, &shards, shard, file), name);
    if (!tensor)
      TX_FILE_FAIL(context, index->path, "`%s` is not in %s, where the index puts it",
                   tx_printable(context, name), tx_printable(context, shard));
    TX_PUSH(context, file->tensors, *tensor);
  }
  return file;
}

static _Noreturn void reject_folder(tx_context *context, const char *path) {
  if (access(path, R_OK | X_OK) != 0)
    tx_fail_to_open(context, path);
  const char *lack = tx_format(context, "the folder %s has no .safetensors file or index", path);
  for (int k = 0; k < TX_COUNT(foreign_formats); k++) {
    const foreign_format *format = &foreign_formats[k];
    tx_paths found = tx_glob(context, path, format->pattern);
    if (found.count)
      TX_MISUSE(context, "%s; `%s` looks like %s, which is never loaded\nhint: %s", lack,
                tx_printable(context, basename(found.items[0])), format->what, format->advice);
  }
  TX_MISUSE(context, "%s", lack);
}

// In the order of transformers, which leaves an old index behind when it saves a model as one file.
static const char *file_of_folder(tx_context *context, const char *path) {
  static const char *const patterns[] = {"model.safetensors", "model.safetensors.index.json",
                                         "*.safetensors.index.json", "*.safetensors"};
  for (int k = 0; k < TX_COUNT(patterns); k++) {
    tx_paths found = tx_glob(context, path, patterns[k]);
    if (found.count > 1)
      TX_MISUSE(context,
                "%s has several %s files\nhint: name one of them, or add the index if they are shards", path,
                patterns[k] + 1);
    struct stat status;
    if (found.count &&
        (patterns[k][0] == '*' || (stat(found.items[0], &status) == 0 && S_ISREG(status.st_mode))))
      return found.items[0];
  }
  reject_folder(context, path);
}

const tx_file *tx_file_list(const tx_mapping *mapping, const tx_wanted_tensor *wanted) {
  bool is_text = tx_is_text_format(tx_file_format_of(mapping->path)) &&
                 format_within(mapping) == TX_FORMAT_NONE && !is_pointer(mapping);
  if (!is_text)
    return ends_with(mapping->path, ".json") ? list_shards(mapping) : list_tensors(mapping);
  if (!wanted)
    TX_MISUSE(mapping->context,
              "%s is text, so it can be bound only by name, to a tensor that the program declares",
              mapping->path);
  tx_file *file = TX_NEW(mapping->context, tx_file);
  file->bare = true;
  TX_PUSH(mapping->context, file->tensors, tx_csv_describe(mapping, wanted));
  return file;
}

const tx_file *tx_file_open(tx_context *context, const char *path, const tx_wanted_tensor *wanted) {
  struct stat status;
  bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
  tx_mapping mapping =
      tx_map_file(context, is_folder ? file_of_folder(context, path) : tx_format(context, "%s", path));
  return tx_file_list(&mapping, wanted);
}

const tx_file_tensor *tx_file_find(const tx_file *file, const char *name) {
  TX_EACH (tensor, file->tensors)
    if (strcmp(tensor->name, name) == 0)
      return tensor;
  return NULL;
}
