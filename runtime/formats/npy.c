// NumPy's .npy: a magic string, a version, a length, a Python dict literal, and the elements.
#include "runtime/formats/elements.h"
#include "runtime/formats/formats.h"
#include "runtime/formats/json.h"
#include <ctype.h>
#include <jansson.h>
#include <string.h>

enum { MAGIC_BYTES = 6, LONGEST_HEADER = 1 << 20, HEADER_ALIGNMENT = 64, PIECE_ELEMENTS = 1 << 16 };

// ml_dtypes saves most of its types as void, so those two are only the likeliest meaning.
static const char *const codes[TX_TYPE_COUNT] = {
    [TX_BOOL] = "b1",   [TX_I8] = "i1",  [TX_I16] = "i2",  [TX_I32] = "i4", [TX_I64] = "i8",
    [TX_U8] = "u1",     [TX_U16] = "u2", [TX_U32] = "u4",  [TX_U64] = "u8", [TX_F8E4M3] = "V1",
    [TX_F8E5M2] = "f1", [TX_F16] = "f2", [TX_BF16] = "V2", [TX_F32] = "f4", [TX_F64] = "f8"};

// The header is a Python literal, which differs from JSON only in how it is spelled. Python 2 ends a long
// integer with `L`.
static void respell_as_json(char *text) {
  char quote = 0;
  for (char *at = text; *at; at++)
    if (quote ? *at == quote : *at == '\'' || *at == '"') {
      quote = (char)(quote ? 0 : *at);
      *at = '"';
    } else if (quote) {
      *at = (char)(isprint((unsigned char)*at) && !strchr("\"\\", *at) ? *at : '?');
    } else if (*at == 'L' || (*at == ',' && strchr(")]}", at[1 + strspn(at + 1, " \t\r\n")]))) {
      *at = ' ';
    } else {
      *at = (char)(*at == '(' ? '[' : *at == ')' ? ']' : tolower((unsigned char)*at));
    }
}

static tx_dtype type_of(tx_context *context, const json_t *descr, tx_file_storage *storage) {
  if (json_is_array(descr)) {
    storage->obstacle = "is a structured array; save each field as an array of its own";
    return TX_F32;
  }
  const char *code = storage->type_name = tx_printable(context, json_string_value(descr));
  storage->big_endian = code[0] == '>';
  code += code[0] && strchr("<>|=", code[0]);
  storage->opaque = code[0] == 'V';
  for (int type = 0; type < TX_TYPE_COUNT; type++)
    if (strcmp(code, codes[type]) == 0)
      return (tx_dtype)type;
  storage->obstacle = code[0] == 'O' ? "holds pickled Python objects, not numbers"
                                     : tx_format(context, "has NumPy's type `%s`, which is not supported",
                                                 storage->type_name);
  return TX_F32;
}

static int length_bytes(const tx_mapping *start) { return start->bytes[MAGIC_BYTES] == 1 ? 2 : 4; }

size_t tx_npy_header_bytes(const tx_mapping *start) {
  if (memcmp(start->bytes, TX_NPY_MAGIC, TX_MIN(start->length, MAGIC_BYTES)) != 0)
    TX_FILE_FAIL(start->context, start->path, "this is not a .npy file");
  if (start->length < TX_NPY_PREFIX_BYTES)
    TX_FILE_FAIL(start->context, start->path, "the file is truncated within its header");
  int version = start->bytes[MAGIC_BYTES];
  if (version < 1 || version > 3)
    TX_FILE_FAIL(start->context, start->path, "version %d of the .npy format is not supported", version);
  size_t length = tx_little_endian(start->bytes + MAGIC_BYTES + 2, length_bytes(start));
  if (length > LONGEST_HEADER)
    TX_FILE_FAIL(start->context, start->path,
                 "the .npy header claims %zu bytes, and at most %d MiB are supported", length,
                 LONGEST_HEADER >> 20);
  return MAGIC_BYTES + 2 + (size_t)length_bytes(start) + length;
}

tx_file_tensor tx_npy_describe(const tx_mapping *start, size_t length, tx_file_storage *storage) {
  tx_context *context = start->context;
  storage->offset = tx_npy_header_bytes(start);
  if (storage->offset > start->length)
    TX_FILE_FAIL(context, start->path, "the file is truncated within its header");
  size_t prefix = MAGIC_BYTES + 2 + (size_t)length_bytes(start);
  char *text = tx_copy_text(context, (const char *)start->bytes + prefix, storage->offset - prefix);
  respell_as_json(text);
  const char *problem = "it must have just `descr`, `fortran_order` and `shape`, as NumPy writes them";
  const json_t *header = tx_json_parse(context, text, strlen(text), &problem);
  const json_t *descr = json_object_get(header, "descr"), *order = json_object_get(header, "fortran_order");
  const json_t *extents = json_object_get(header, "shape");
  const int64_t *shape = tx_json_whole_numbers(context, extents);
  if (json_object_size(header) != 3 || !(json_is_string(descr) || json_is_array(descr)) ||
      !json_is_boolean(order) || !shape)
    TX_FILE_FAIL(context, start->path, "the .npy header is malformed: %s", problem);
  storage->column_major = json_is_true(order);
  tx_file_tensor tensor = {.name = "", .path = start->path, .type = type_of(context, descr, storage)};
  size_t bytes = tx_file_set_shape(context, &tensor, storage, shape, (int)json_array_size(extents));
  if (!storage->obstacle && bytes > length - storage->offset)
    TX_FILE_FAIL(context, start->path,
                 "the file is truncated: its shape needs %zu bytes of data, and it has %zu", bytes,
                 length - storage->offset);
  return tensor;
}

static void produce_header(tx_context *context, const tx_tensor *tensor, tx_dtype type, tx_sink *sink,
                           void *state) {
  tx_writer text = {.context = context};
  tx_write_bytes(&text, TX_NPY_MAGIC "\1\0\0\0", MAGIC_BYTES + 4); // the version, and room for the length
  tx_write(&text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
           tx_type_bytes(type) == 1 ? '|' : '<', codes[type]);
  for (int k = 0; k < tensor->rank; k++)
    tx_write(&text, "%s%lld", k ? ", " : "", (long long)tensor->shape[k]);
  tx_write(&text, "%s), }", tensor->rank == 1 ? "," : "");
  tx_write(&text, "%*s\n", (int)(HEADER_ALIGNMENT - 1 - text.length % HEADER_ALIGNMENT), "");
  memcpy(text.bytes + MAGIC_BYTES + 2, &(uint16_t){htole16(text.length - (MAGIC_BYTES + 4))}, 2);
  sink(state, text.bytes, text.length);
}

void tx_npy_produce(tx_context *context, const tx_tensor *tensor, tx_sink *sink, void *state) {
  size_t elements = tx_tensor_elements(tensor), size = (size_t)tx_type_bytes(tensor->type);
  bool widened = tx_is_narrow_float(tensor->type) && tensor->type != TX_F16;
  produce_header(context, tensor, widened ? TX_F32 : tensor->type, sink, state);
  if (!widened) {
    sink(state, tensor->data, elements * size);
    return;
  }
  float *piece = TX_NEW_ARRAY(context, float, TX_MIN(elements, PIECE_ELEMENTS));
  for (size_t at = 0; at < elements; at += PIECE_ELEMENTS) {
    size_t count = TX_MIN(elements - at, PIECE_ELEMENTS);
    tx_convert_floats(TX_F32, piece, tensor->type, (const char *)tensor->data + at * size, count);
    sink(state, piece, count * sizeof *piece);
  }
}
