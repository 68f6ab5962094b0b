// From stored bytes to the elements that a program wants. Each step copies only if it has something to
// change.
#include "runtime/formats/elements.h"
#include "runtime/formats/formats.h"
#include <string.h>

// A piece is large enough for all threads to convert, and a whole number of the transfers to a GPU.
enum { PIECE_ELEMENTS = 1 << 22 };

typedef struct {
  tx_context *context;
  const tx_file_tensor *tensor;
  const char *name;
  bool quietly;
  tx_dtype stored, wanted;
  size_t size; // of a stored element
  size_t overflows;
  const tx_block_place *block;                   // NULL for all of it
  unsigned char *fetched, *gathered, *converted; // room for a piece, once it is needed
} tensor_reading;

static const char *swap_bytes(const tensor_reading *job, const char *data) {
  char *swapped = tx_allocate(job->context, job->tensor->elements, job->size);
  for (size_t at = 0; at < job->tensor->elements * job->size; at++)
    swapped[at] = data[at ^ (job->size - 1)];
  return swapped;
}

// A stored column has one element of each row, with the rows' subscripts in reverse order.
static const char *to_row_major(const tensor_reading *job, const char *data) {
  const tx_file_tensor *tensor = job->tensor;
  size_t columns = (size_t)tensor->shape[tensor->rank - 1], rows = tensor->elements / columns,
         size = job->size;
  char *ordered = tx_allocate(job->context, tensor->elements, size);
  for (size_t row = 0; row < rows; row++) {
    size_t stored_row = 0, rest = row;
    for (int k = tensor->rank - 2; k >= 0; rest /= (size_t)tensor->shape[k--])
      stored_row = stored_row * (size_t)tensor->shape[k] + rest % (size_t)tensor->shape[k];
    for (size_t column = 0; column < columns; column++)
      memcpy(ordered + (row * columns + column) * size, data + (column * rows + stored_row) * size, size);
  }
  return ordered;
}

static _Noreturn void refuse(const tensor_reading *job, const char *stored, const char *reason) {
  TX_FILE_FAIL(job->context, job->tensor->path, "`%s` is %s in the file but %s in the program%s", job->name,
               stored, tx_type_name(job->wanted), reason);
}

static tx_dtype stored_type(const tensor_reading *job) {
  const tx_file_storage *storage = job->tensor->storage;
  if (!storage->opaque)
    return job->tensor->type;
  if (!tx_is_narrow_float(job->wanted) || job->wanted == TX_F16 ||
      (size_t)tx_type_bytes(job->wanted) != job->size)
    refuse(job, tx_format(job->context, "void (`%s`)", storage->type_name),
           tx_format(job->context, "\nhint: the file does not name its type, so it can be read only as %s",
                     job->size == 1 ? "f8e4m3 or f8e5m2" : "bf16"));
  return job->wanted;
}

static bool fits(tx_scalar value, tx_dtype from, tx_scalar converted, tx_dtype to) {
  if (tx_is_float(to))
    return converted.real ==
           (from == TX_U64 ? (long double)(uint64_t)value.integer : (long double)value.integer);
  return converted.integer == value.integer && (value.integer >= 0 || (from == TX_U64) == (to == TX_U64));
}

// `data` is where element `first` is stored.
typedef struct {
  const char *data;
  size_t first, count;
} tensor_piece;

static void convert_integers(const tensor_reading *job, tensor_piece piece, void *result) {
  for (size_t at = 0; at < piece.count; at++) {
    tx_scalar value = tx_load_scalar(job->stored, piece.data, at);
    tx_scalar converted = tx_convert_scalar(value, job->stored, job->wanted);
    if (!fits(value, job->stored, converted, job->wanted))
      refuse(job, tx_type_name(job->stored),
             tx_format(job->context, ", which cannot hold its value %s (element %zu)",
                       tx_literal_text(job->context, job->stored, value), piece.first + at));
    tx_store_scalar(job->wanted, result, at, converted);
  }
}

static void convert(tensor_reading *job, tensor_piece piece, void *result) {
  if (!tx_is_float(job->stored))
    convert_integers(job, piece, result);
  else if (tx_is_float(job->wanted))
    job->overflows += tx_convert_floats(job->wanted, result, job->stored, piece.data, piece.count);
  else
    refuse(job, tx_type_name(job->stored), "\nhint: floats are not converted to integers or bools");
}

// Kernels take a bool to be 0 or 1, and a file may have any byte.
static bool needs_converting(const tensor_reading *job, tensor_piece piece) {
  for (size_t at = 0; job->stored == TX_BOOL && at < piece.count; at++)
    if ((unsigned char)piece.data[at] > 1)
      return true;
  return job->stored != job->wanted;
}

static void remark_on_conversion(const tensor_reading *job) {
  if (job->overflows)
    TX_FILE_REMARK(job->context, "warning", job->tensor->path, "`%s` has %zu value%s too large for %s",
                   job->name, job->overflows, job->overflows == 1 ? "" : "s", tx_type_name(job->wanted));
  if (job->stored != job->wanted && !job->quietly)
    TX_FILE_REMARK(job->context, "note", job->tensor->path, "converted `%s` from %s to %s", job->name,
                   tx_type_name(job->stored), tx_type_name(job->wanted));
}

// Row-major and in this machine's byte order, but still of the stored type.
static tx_file_storage ordered_storage(const tensor_reading *job) {
  const tx_file_tensor *tensor = job->tensor;
  tx_file_storage storage =
      tensor->storage->archived ? tx_npz_unpack(job->context, tensor) : *tensor->storage;
  bool transposed = storage.column_major && tensor->rank > 1;
  if (!storage.big_endian && !transposed)
    return storage;
  const char *data = (const char *)tx_storage_fetch(job->context, &storage, storage.offset,
                                                    tensor->elements * job->size, &(unsigned char *){NULL});
  if (storage.big_endian)
    data = swap_bytes(job, data);
  return (tx_file_storage){.bytes = (const unsigned char *)(transposed ? to_row_major(job, data) : data)};
}

// No piece or run is longer than the first, so the room for that serves all.
static const char *fetch_piece(tensor_reading *job, const tx_file_storage *source, tensor_piece piece) {
  size_t size = job->size;
  if (!job->block)
    return (const char *)tx_storage_fetch(job->context, source, source->offset + piece.first * size,
                                          piece.count * size, &job->fetched);
  job->gathered = job->gathered ? job->gathered : tx_allocate(job->context, piece.count, size);
  for (size_t done = 0, length; done < piece.count; done += length) {
    tx_block_run run = tx_block_run_at(job->block, piece.first + done);
    length = TX_MIN(run.length, piece.count - done);
    memcpy(job->gathered + done * size,
           tx_storage_fetch(job->context, source, source->offset + run.offset * size, length * size,
                            &job->fetched),
           length * size);
  }
  return (const char *)job->gathered;
}

static void read_pieces(tensor_reading *job, size_t most, tx_sink *sink, void *state) {
  tx_context *context = job->context;
  const tx_file_tensor *tensor = job->tensor;
  size_t wanted_size = (size_t)tx_type_bytes(job->wanted);
  if (tensor->storage->obstacle)
    TX_FILE_FAIL(context, tensor->path, "`%s` %s", job->name, tensor->storage->obstacle);
  job->size = (size_t)tx_type_bytes(tensor->type);
  job->stored = stored_type(job);
  if (tensor->elements == 0) // NumPy makes `[]` a float64, whatever it stands for
    return;
  size_t elements = job->block ? tx_block_elements(job->block) : tensor->elements;
  if (tensor->storage->csv) {
    const void *whole = tx_csv_read(context, tensor->storage->csv, job->wanted);
    sink(state, job->block ? tx_take_block(context, job->block, wanted_size, whole) : whole,
         elements * wanted_size);
    return;
  }
  tx_file_storage source = ordered_storage(job);
  for (tensor_piece piece = {0}; piece.first < elements; piece.first += piece.count) {
    piece.count = TX_MIN(elements - piece.first, most);
    piece.data = fetch_piece(job, &source, piece);
    bool converts = needs_converting(job, piece);
    if (converts) {
      job->converted = job->converted ? job->converted : tx_allocate(context, piece.count, wanted_size);
      convert(job, piece, job->converted);
    }
    sink(state, converts ? (const char *)job->converted : piece.data, piece.count * wanted_size);
  }
  remark_on_conversion(job);
}

static void read_slices(tensor_reading job, tx_sink *sink, void *state) {
  const tx_file_tensor *stack = job.tensor;
  tx_block_place inner = {.rank = stack->rank - 1};
  for (int k = 0; job.block && k < inner.rank; k++) {
    inner.whole[k] = job.block->whole[k + 1];
    inner.first[k] = job.block->first[k + 1];
    inner.shape[k] = job.block->shape[k + 1];
  }
  int64_t first = job.block ? job.block->first[0] : 0,
          count = job.block ? job.block->shape[0] : stack->shape[0];
  job.block = job.block ? &inner : NULL;
  for (int64_t n = first; n < first + count; n++) {
    job.tensor = stack->slices[n];
    job.overflows = 0;
    read_pieces(&job, PIECE_ELEMENTS, sink, state);
  }
}

void tx_file_stream(tx_context *context, const tx_file_tensor *tensor, const tx_block_place *block,
                    tx_dtype type, const char *name, bool quietly, tx_sink *sink, void *state) {
  tensor_reading job = {context, tensor, name, quietly, .wanted = type, .block = block};
  if (tensor->slices)
    read_slices(job, sink, state);
  else
    read_pieces(&job, PIECE_ELEMENTS, sink, state);
}

static void append(void *end, const void *bytes, size_t length) {
  *(char **)end = mempcpy(*(char **)end, bytes, length);
}

static void keep(void *whole, const void *bytes, size_t length) {
  (void)length;
  *(const void **)whole = bytes;
}

// The last piece stays where it is, and here it is the only one.
const void *tx_file_read(tx_context *context, const tx_file_tensor *tensor, tx_dtype type, const char *name,
                         bool quietly) {
  if (tensor->slices) {
    char *all = tx_allocate(context, tensor->elements, (size_t)tx_type_bytes(type));
    tx_file_stream(context, tensor, NULL, type, name, quietly, append, &(char *){all});
    return all;
  }
  const void *whole = TX_NEW(context, tx_scalar);
  read_pieces(&(tensor_reading){context, tensor, name, quietly, .wanted = type}, SIZE_MAX, keep, &whole);
  size_t size = (size_t)tx_type_bytes(type);
  return (uintptr_t)whole % size ? tx_duplicate(context, whole, tensor->elements, size) : whole;
}
