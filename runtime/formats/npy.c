// NumPy's .npy: a magic string, a version, a length, a Python dict literal, and the elements.
#include "runtime/formats/elements.h"
#include "runtime/formats/formats.h"
#include <string.h>

enum { MAGIC_BYTES = 6, LONGEST_HEADER = 1 << 20, HEADER_ALIGNMENT = 64, PIECE_ELEMENTS = 1 << 16 };

// ml_dtypes saves most of its types as void, so those two are only the likeliest meaning.
static const char *const codes[TX_TYPE_COUNT] = {
    [TX_BOOL] = "b1",   [TX_I8] = "i1",  [TX_I16] = "i2",  [TX_I32] = "i4", [TX_I64] = "i8",
    [TX_U8] = "u1",     [TX_U16] = "u2", [TX_U32] = "u4",  [TX_U64] = "u8", [TX_F8E4M3] = "V1",
    [TX_F8E5M2] = "f1", [TX_F16] = "f2", [TX_BF16] = "V2", [TX_F32] = "f4", [TX_F64] = "f8"};

typedef struct {
  const tx_mapping *file;
  const char *at, *end;
} parser;

static _Noreturn void malformed(const parser *in, const char *expected) {
  tx_file_fail(in->file->context, in->file->path, "the .npy header is malformed: expected %s at byte %td",
               expected, in->at - (const char *)in->file->bytes);
}

static char peek(parser *in) {
  while (in->at < in->end && *in->at && strchr(" \t\r\n", *in->at))
    in->at++;
  return in->at < in->end ? *in->at : (char)0;
}

static bool accept(parser *in, const char *word) {
  size_t length = strlen(word);
  if (!peek(in) || (size_t)(in->end - in->at) < length || memcmp(in->at, word, length) != 0)
    return false;
  in->at += length;
  return true;
}

static void expect(parser *in, const char *word) {
  if (!accept(in, word))
    malformed(in, tx_format(in->file->context, "`%s`", word));
}

// After an item of a list that `close` ends.
static void expect_separator(parser *in, char close) {
  if (peek(in) != close)
    expect(in, ",");
}

static bool at_string(parser *in) { return peek(in) == '\'' || peek(in) == '"'; }

static const char *parse_string(parser *in) {
  const char *close = at_string(in) ? memchr(in->at + 1, *in->at, (size_t)(in->end - in->at - 1)) : NULL;
  if (!close)
    malformed(in, "a string");
  const char *text = tx_copy_text(in->file->context, in->at + 1, (size_t)(close - in->at - 1));
  in->at = close + 1;
  return text;
}

static int64_t parse_dimension(parser *in) {
  if (peek(in) < '0' || peek(in) > '9')
    malformed(in, "a dimension");
  int64_t value = 0;
  for (; in->at < in->end && *in->at >= '0' && *in->at <= '9'; in->at++)
    if (__builtin_mul_overflow(value, 10, &value) || __builtin_add_overflow(value, *in->at - '0', &value))
      malformed(in, "a smaller dimension");
  accept(in, "L"); // Python 2's long
  return value;
}

static void skip_fields(parser *in) {
  int depth = 0;
  do {
    if (!peek(in))
      malformed(in, "`]`");
    if (at_string(in)) {
      parse_string(in);
      continue;
    }
    depth += (*in->at == '[') - (*in->at == ']');
    in->at++;
  } while (depth > 0);
}

static tx_dtype parse_type(parser *in, tx_storage *storage) {
  tx_context *context = in->file->context;
  if (peek(in) == '[') {
    skip_fields(in);
    storage->obstacle = "is a structured array; save each field as an array of its own";
    return TX_F32;
  }
  const char *code = storage->type_name = tx_printable(context, parse_string(in));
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
    tx_file_fail(start->context, start->path, "this is not a .npy file");
  if (start->length < TX_NPY_PREFIX_BYTES)
    tx_file_fail(start->context, start->path, "the file is truncated within its header");
  int version = start->bytes[MAGIC_BYTES];
  if (version < 1 || version > 3)
    tx_file_fail(start->context, start->path, "version %d of the .npy format is not supported", version);
  size_t length = tx_little_endian(start->bytes + MAGIC_BYTES + 2, length_bytes(start));
  if (length > LONGEST_HEADER)
    tx_file_fail(start->context, start->path,
                 "the .npy header claims %zu bytes, and at most %d MiB are supported", length,
                 LONGEST_HEADER >> 20);
  return MAGIC_BYTES + 2 + (size_t)length_bytes(start) + length;
}

typedef struct {
  tx_dtype type;
  TX_VECTOR(int64_t) shape;
} header;

static header parse_header(parser *in, tx_storage *storage) {
  header result = {0};
  bool has_type = false, has_order = false, has_shape = false;
  for (expect(in, "{"); !accept(in, "}"); expect_separator(in, '}')) {
    const char *key = parse_string(in);
    expect(in, ":");
    if (!has_type && strcmp(key, "descr") == 0) {
      has_type = true;
      result.type = parse_type(in, storage);
    } else if (!has_order && strcmp(key, "fortran_order") == 0) {
      has_order = true;
      storage->column_major = accept(in, "True");
      if (!storage->column_major)
        expect(in, "False");
    } else if (!has_shape && strcmp(key, "shape") == 0) {
      has_shape = true;
      for (expect(in, "("); !accept(in, ")"); expect_separator(in, ')'))
        TX_PUSH(in->file->context, result.shape, parse_dimension(in));
    } else {
      malformed(in, "no key but `descr`, `fortran_order` and `shape`");
    }
  }
  if (!has_type || !has_order || !has_shape)
    malformed(in, "all of `descr`, `fortran_order` and `shape`");
  return result;
}

tx_file_tensor tx_npy_describe(const tx_mapping *start, size_t length, tx_storage *storage) {
  tx_context *context = start->context;
  storage->offset = tx_npy_header_bytes(start);
  if (storage->offset > start->length)
    tx_file_fail(context, start->path, "the file is truncated within its header");
  const char *text = (const char *)start->bytes;
  parser in = {start, text + MAGIC_BYTES + 2 + length_bytes(start), text + storage->offset};
  header parsed = parse_header(&in, storage);
  tx_file_tensor tensor = {.name = "", .path = start->path, .type = parsed.type};
  size_t bytes = tx_file_set_shape(context, &tensor, storage, parsed.shape.items, parsed.shape.count);
  if (!storage->obstacle && bytes > length - storage->offset)
    tx_file_fail(context, start->path,
                 "the file is truncated: its shape needs %zu bytes of data, and it has %zu", bytes,
                 length - storage->offset);
  return tensor;
}

static void produce_header(tx_context *context, const tx_saved_tensor *tensor, tx_dtype type, tx_sink *sink,
                           void *state) {
  tx_writer text = {.context = context}, prefix = {.context = context};
  tx_write(&text, "{'descr': '%c%s', 'fortran_order': False, 'shape': (",
           tx_type_bytes(type) == 1 ? '|' : '<', codes[type]);
  for (int k = 0; k < tensor->rank; k++)
    tx_write(&text, "%s%lld", k ? ", " : "", (long long)tensor->shape[k]);
  tx_write(&text, "%s), }", tensor->rank == 1 ? "," : "");
  tx_write_bytes(&prefix, TX_NPY_MAGIC "\1\0", MAGIC_BYTES + 2);
  tx_write(&text, "%*s\n", (int)(HEADER_ALIGNMENT - 1 - (prefix.length + 2 + text.length) % HEADER_ALIGNMENT),
           "");
  tx_write_little_endian(&prefix, text.length, 2);
  sink(state, prefix.bytes, prefix.length);
  sink(state, text.bytes, text.length);
}

void tx_npy_produce(tx_context *context, const tx_saved_tensor *tensor, tx_sink *sink, void *state) {
  size_t elements = tx_saved_elements(tensor), size = (size_t)tx_type_bytes(tensor->type);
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
