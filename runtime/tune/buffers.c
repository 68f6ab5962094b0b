// Tensors may be gigabytes, so the host makes one small block that the GPU repeats, and looks at a few
// windows of what comes out. Floats are positive, which keeps roots and logarithms off their slow paths and
// sums free of cancellation. Integers are the parameters' (see integers.h), and what a rehearsal computes
// from them.
//
// What is behind a tensor map feeds the tensor cores, whose power, and so whose clock, depends on how many
// bits flip. There floats have both signs, and bytes that no pointer reaches are random.
#include "runtime/tune/buffers.h"
#include "ir/check/precision.h"
#include "runtime/check/check.h"
#include <math.h>

enum {
  BLOCK_BYTES = 257 * 256, // no power of two, so that rows differ
  WINDOW_BYTES = 4096,
  WINDOWS = 16,      // of one tensor
  ALL_WINDOWS = 128, // each is a wait for the GPU, and a batch writes hundreds of tensors
};

// What is not written yet. As NaN it stays out of the scale that errors are judged by.
enum { FLOAT_POISON = 0xff, INTEGER_POISON = 0x5a };

typedef struct {
  const tx_buffer *buffer;
  bool read, written;      // by any candidate
  bool feeds, rehearsed;   // the rehearsal reads it, and writes it
  bool mapped, pointed_to; // by any code
  bool collides;           // data chooses where a `:=` writes, so the last write may be any
  CUdeviceptr address;
  CUdeviceptr kept; // 0, or a copy of it as the candidates find it
  tx_elements_at block;
  const void *expected;
} tuning_tensor;

struct tx_tuning_buffers {
  tx_context *context;
  tx_gpu *gpu;
  const tx_plan *plan;
  TX_VECTOR(tuning_tensor) tensors;
  size_t counter_bytes;
  tx_places places;
  double tolerance; // of the least precise float that the kernel computes
  int written;      // tensors
  char sample[WINDOWS * WINDOW_BYTES];
};

// Stages that share a place, as an update does with its base, share a buffer.
static tuning_tensor *find(const tx_tuning_buffers *buffers, const tx_buffer *buffer) {
  TX_EACH (tensor, buffers->tensors)
    if (tensor->buffer == buffer)
      return tensor;
  return NULL;
}

static CUdeviceptr locate(const void *buffers, const tx_buffer *buffer) {
  return find(buffers, buffer)->address;
}

static void add_tensors(tx_tuning_buffers *buffers, const tx_code *code, bool is_candidate) {
  TX_EACH (argument, code->arguments) {
    if (argument->kind != TX_ARGUMENT_BUFFER && argument->kind != TX_ARGUMENT_TENSOR_MAP)
      continue;
    if (!find(buffers, argument->buffer))
      TX_PUSH(buffers->context, buffers->tensors, (tuning_tensor){.buffer = argument->buffer});
    tuning_tensor *tensor = find(buffers, argument->buffer);
    *(is_candidate ? &tensor->read : &tensor->feeds) |= argument->read;
    *(is_candidate ? &tensor->written : &tensor->rehearsed) |= argument->written;
    tensor->mapped |= argument->kind == TX_ARGUMENT_TENSOR_MAP;
    tensor->pointed_to |= argument->kind == TX_ARGUMENT_BUFFER;
  }
}

static void mark_collisions(tx_tuning_buffers *buffers, const tx_kernel *kernel) {
  TX_EACH (store, kernel->stores) {
    const tx_stage *stage = store->stage;
    tuning_tensor *tensor = find(buffers, buffers->plan->buffers[stage->id]);
    if (tensor && stage->target && stage->combine == TX_COMBINE_REPLACE && !stage->never_collides)
      tensor->collides |= (store->offset->contents & TX_HAS_DATA) != 0;
  }
}

// ---- Filling

static bool is_random(const tuning_tensor *tensor) {
  tx_dtype type = tensor->buffer->type;
  return (tensor->read || tensor->feeds) &&
         (tx_is_float(type) || ((type == TX_I8 || type == TX_U8) && !tensor->pointed_to));
}

static tx_elements_at random_block(tx_context *context, const tuning_tensor *tensor, uint64_t seed) {
  const tx_buffer *buffer = tensor->buffer;
  size_t bytes = TX_MIN(buffer->bytes, (size_t)BLOCK_BYTES);
  uint8_t *block = tx_allocate(context, bytes, 1);
  for (size_t at = 0; at < bytes / (size_t)tx_type_bytes(buffer->type); at++) {
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    double unit = (double)(seed >> 40) / (1 << 24);
    if (tx_is_float(buffer->type))
      tx_store_scalar(buffer->type, block, at,
                      (tx_scalar){.real = tensor->mapped ? 2 * unit - 1 : 0.25 + unit});
    else
      block[at] = (uint8_t)(seed >> 56);
  }
  return (tx_elements_at){.host = block, .bytes = bytes};
}

static void fill(tx_tuning_buffers *buffers, const tuning_tensor *tensor) {
  tx_context *context = buffers->context;
  size_t bytes = tensor->buffer->bytes, done = TX_MIN(bytes, tensor->block.bytes);
  if (done == 0) {
    int poison = tx_is_float(tensor->buffer->type) ? FLOAT_POISON : INTEGER_POISON;
    tx_gpu_fill(context, buffers->gpu, tensor->address, tensor->read || tensor->feeds ? 0 : poison, bytes);
    return;
  }
  if (tensor->block.host)
    tx_gpu_upload(context, buffers->gpu, tensor->address, tensor->block.host, done, buffers->gpu->stream);
  else
    tx_gpu_copy(context, buffers->gpu, tensor->address, tensor->block.device, done);
  for (; done < bytes; done *= 2)
    tx_gpu_copy(context, buffers->gpu, tensor->address + done, tensor->address, TX_MIN(done, bytes - done));
}

// All of a small tensor; of a large one, evenly spaced windows that include both ends.
static size_t take_sample(tx_tuning_buffers *buffers, const tuning_tensor *tensor) {
  size_t bytes = tensor->buffer->bytes, size = (size_t)tx_type_bytes(tensor->buffer->type);
  if (bytes <= sizeof buffers->sample) {
    tx_gpu_download(buffers->context, buffers->gpu, buffers->sample, tensor->address, bytes);
    return bytes;
  }
  size_t windows = (size_t)TX_MAX(TX_MIN(ALL_WINDOWS / TX_MAX(buffers->written, 1), WINDOWS), 2);
  for (size_t window = 0; window < windows; window++) {
    size_t offset = (bytes - WINDOW_BYTES) / size * window / (windows - 1) * size;
    tx_gpu_download(buffers->context, buffers->gpu, buffers->sample + window * WINDOW_BYTES,
                    tensor->address + offset, WINDOW_BYTES);
  }
  return windows * WINDOW_BYTES;
}

static bool fill_as_bound(tx_tuning_buffers *buffers, tuning_tensor *tensor,
                          const tx_integer_source *source) {
  if (source->find_bound)
    tensor->block = source->find_bound(buffers->context, source->bindings, tensor->buffer->number);
  if (tensor->block.bytes == 0)
    return false;
  fill(buffers, tensor);
  size_t bytes = take_sample(buffers, tensor);
  return tx_are_plausible(buffers->context, source, tensor->buffer->number, buffers->sample, bytes);
}

static void fill_integers(tx_tuning_buffers *buffers, tuning_tensor *tensor, tx_integer_source *source,
                          tx_integer_choice choice) {
  const tx_buffer *buffer = tensor->buffer;
  if (choice == TX_BOUND_INTEGERS && fill_as_bound(buffers, tensor, source))
    return;
  if (choice != TX_ZERO_INTEGERS)
    tensor->block =
        tx_spread_integers(buffers->context, source, buffers->places.sizes, buffer->number, buffer->bytes);
  fill(buffers, tensor);
}

static bool is_integer_parameter(const tuning_tensor *tensor) {
  return tensor->buffer->home == TX_HOME_PARAMETER && (tensor->read || tensor->feeds) && !is_random(tensor);
}

static tx_elements_at block_for(const tx_tuning_buffers *buffers, const tuning_tensor *tensor) {
  const tx_buffer *buffer = tensor->buffer;
  if (is_random(tensor))
    return random_block(buffers->context, tensor,
                        tx_hash_mix(1, (uint64_t)(tensor - buffers->tensors.items)));
  if (buffer->home == TX_HOME_CONSTANTS)
    return (tx_elements_at){.host = (const char *)buffers->plan->constants + buffer->offset,
                            .bytes = buffer->bytes};
  return (tx_elements_at){0};
}

bool tx_tuning_buffers_fill(tx_tuning_buffers *buffers, tx_integer_source *source, tx_integer_choice choice) {
  tx_gpu_fill(buffers->context, buffers->gpu, buffers->places.counters, 0, buffers->counter_bytes);
  tx_gpu_fill(buffers->context, buffers->gpu, buffers->places.fault, 0, sizeof(tx_fault));
  bool matters = false;
  TX_EACH (tensor, buffers->tensors) {
    tensor->expected = NULL;
    tensor->block = block_for(buffers, tensor);
    matters |= is_integer_parameter(tensor);
    if (is_integer_parameter(tensor))
      fill_integers(buffers, tensor, source, choice);
    else if (tensor->feeds || tensor->rehearsed || !tensor->written)
      fill(buffers, tensor);
  }
  return matters;
}

void tx_tuning_buffers_keep(tx_tuning_buffers *buffers) {
  TX_EACH (tensor, buffers->tensors)
    if (tensor->kept)
      tx_gpu_copy(buffers->context, buffers->gpu, tensor->kept, tensor->address, tensor->buffer->bytes);
}

bool tx_tuning_buffers_faulted(tx_tuning_buffers *buffers) {
  tx_fault fault;
  tx_gpu_download(buffers->context, buffers->gpu, &fault, buffers->places.fault, sizeof fault);
  return fault.site != 0;
}

static void restore(tx_tuning_buffers *buffers, const tuning_tensor *tensor) {
  if (tensor->kept)
    tx_gpu_copy(buffers->context, buffers->gpu, tensor->address, tensor->kept, tensor->buffer->bytes);
  else
    fill(buffers, tensor);
}

void tx_tuning_buffers_reset(tx_tuning_buffers *buffers) {
  tx_gpu_fill(buffers->context, buffers->gpu, buffers->places.counters, 0, buffers->counter_bytes);
  TX_EACH (tensor, buffers->tensors)
    if (tensor->written)
      restore(buffers, tensor);
}

void tx_tuning_buffers_rewind(void *buffers) {
  TX_EACH (tensor, ((tx_tuning_buffers *)buffers)->tensors)
    if (tensor->kept && !tx_is_float(tensor->buffer->type))
      restore(buffers, tensor);
}

// ---- Making and comparing

// Schedules order their sums differently, and the results may then round differently.
static double tolerance_of(tx_dtype type) {
  if (type == TX_F8E4M3 || type == TX_F8E5M2)
    return 0.26;
  return tx_tolerance(type) * (tx_is_narrow_float(type) ? 1 : 10);
}

// A kernel may round to a type that none of its stages has: in a conversion, or inside a composite.
static double tolerance_for(tx_graph *graph, const tx_kernel *kernel) {
  double tolerance = 0;
  TX_EACH (stage, kernel->stages)
    tolerance = fmax(tolerance, tolerance_of((*stage)->type));
  tx_exprs nodes = tx_kernel_nodes(graph, kernel);
  TX_EACH (node, nodes)
    if ((*node)->op == TX_OP_CONVERT)
      tolerance = fmax(tolerance, tolerance_of((*node)->target));
  return kernel->composite ? fmax(tolerance, tolerance_of(kernel->composite->rounds_to)) : tolerance;
}

// Each template may add roundings of its own.
static double tolerance_among(tx_graph *graph, const tx_kernel *kernel) {
  double tolerance = tolerance_for(graph, kernel);
  TX_EACH (schedule, kernel->schedules)
    if (schedule == kernel->schedules.items || schedule->kernel != schedule[-1].kernel)
      tolerance = fmax(tolerance, tolerance_for(graph, schedule->kernel));
  return tolerance;
}

static const int64_t *largest_sizes(tx_context *context, const tx_graph *graph) {
  int64_t *sizes = TX_NEW_ARRAY(context, int64_t, graph->sizes.count);
  for (int k = 0; k < graph->sizes.count; k++)
    sizes[k] = graph->sizes.items[k].value->range.high;
  return sizes;
}

tx_tuning_buffers *tx_tuning_buffers_new(tx_context *context, tx_gpu *gpu, const tx_plan *plan,
                                         const tx_kernel *kernel, const tx_code *const *codes, int rehearsed,
                                         int count) {
  tx_tuning_buffers *buffers = TX_NEW(context, tx_tuning_buffers);
  buffers->context = context;
  buffers->gpu = gpu;
  buffers->plan = plan;
  size_t workspace_bytes = 0;
  for (int k = 0; k < count; k++) {
    add_tensors(buffers, codes[k], k >= rehearsed);
    workspace_bytes = TX_MAX(workspace_bytes, codes[k]->workspace_bytes);
    buffers->counter_bytes = TX_MAX(buffers->counter_bytes, codes[k]->counter_bytes);
  }
  mark_collisions(buffers, kernel);
  buffers->tolerance = tolerance_among(tx_graph_layer(context, plan->graph), kernel);
  buffers->places = (tx_places){.locate = locate,
                                .buffers = buffers,
                                .sizes = largest_sizes(context, plan->graph),
                                .workspace = tx_gpu_allocate(context, gpu, workspace_bytes),
                                .counters = tx_gpu_allocate(context, gpu, buffers->counter_bytes),
                                .fault = tx_gpu_allocate(context, gpu, sizeof(tx_fault))};
  TX_EACH (tensor, buffers->tensors) {
    tensor->address = tx_gpu_allocate(context, gpu, tensor->buffer->bytes);
    if (tensor->read && tensor->written && (tensor->rehearsed || is_integer_parameter(tensor)))
      tensor->kept = tx_gpu_allocate(context, gpu, tensor->buffer->bytes);
    buffers->written += tensor->written;
  }
  return buffers;
}

const tx_places *tx_tuning_buffers_places(const tx_tuning_buffers *buffers) { return &buffers->places; }

static const char *difference(const tx_tuning_buffers *buffers, const tuning_tensor *tensor, size_t bytes) {
  tx_dtype type = tensor->buffer->type;
  const int64_t count = (int64_t)bytes / tx_type_bytes(type);
  const tx_tensor actual = {"", type, 1, &count, buffers->sample},
                  expected = {"", type, 1, &count, tensor->expected};
  tx_comparison found = tx_compare(&actual, &expected, fmax(buffers->tolerance, tolerance_of(type)), NULL);
  if (found.wrong && tx_is_float(type))
    return tx_format(buffers->context, "it gave %g where the first gave %g",
                     tx_load_scalar(type, actual.data, found.worst).real, found.expected.real);
  return found.wrong ? "its integers differ" : NULL;
}

const char *tx_tuning_buffers_compare(tx_tuning_buffers *buffers) {
  TX_EACH (tensor, buffers->tensors) {
    if (!tensor->written || tensor->collides)
      continue;
    size_t bytes = take_sample(buffers, tensor);
    if (!tensor->expected)
      tensor->expected = tx_duplicate(buffers->context, buffers->sample, bytes, 1);
    const char *problem = difference(buffers, tensor, bytes);
    if (problem)
      return problem;
  }
  return NULL;
}
