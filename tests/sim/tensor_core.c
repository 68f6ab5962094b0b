// wgmma. Each thread works out its own accumulators, and changes them only at the wait that covers the
// product. That is also when most threads read the operands; but a few read them at once, since either may
// happen.
#include "ir/type.h"
#include "tests/sim/hopper.h"
#include <string.h>

enum { DEPTH_BYTES = 32, MOST_SUMS = 128, EARLY_LANES = 4, TF32_DROPPED_BITS = 13 };

// In the order of Operand. A tf32 is stored as an f32.
static const tx_dtype types[] = {TX_F16, TX_BF16, TX_F32, TX_F8E4M3, TX_F8E5M2, TX_I8, TX_U8};

typedef struct {
  tx_sim_task task;
  tx_sim_product product;
  unsigned group;
  bool early;
  unsigned words[4], rows[2][DEPTH_BYTES / 4]; // of an A in registers: the thread's own, and all of its rows
  double terms[];                              // what an early one adds to each sum
} pending_product;

// ---- Operands

typedef struct {
  const char *shared;
  unsigned start, leading, stride; // in bytes
  bool transposed;
  int size;
  const float *values; // by their bits; NULL for tf32
} matrix;

static const float *values_by_bits(int type) {
  static float values[TX_COUNT(types)][1 << 16];
  static bool known[TX_COUNT(types)];
  if (types[type] == TX_F32)
    return NULL;
  for (int bits = 0; !known[type] && bits < 1 << 16; bits++) {
    const tx_scalar value = tx_load_scalar(types[type], &(uint16_t){bits}, 0);
    values[type][bits] = tx_is_float(types[type]) ? (float)value.real : (float)value.integer;
  }
  known[type] = true;
  return values[type];
}

// Before the swizzle. A row is one of A's M or of B's N.
static unsigned address_of(const matrix *matrix, unsigned row, unsigned k) {
  if (!matrix->transposed)
    return matrix->start + row / 8 * matrix->stride + row % 8 * TX_SIM_ROW_BYTES + k * matrix->size;
  const unsigned across = row * matrix->size;
  return matrix->start + across / TX_SIM_ROW_BYTES * matrix->leading + across % TX_SIM_ROW_BYTES +
         k / 8 * matrix->stride + k % 8 * TX_SIM_ROW_BYTES;
}

static matrix matrix_of(uint64_t descriptor, bool transposed, int type, unsigned rows, int line) {
  const uint64_t field = 0x3fff, fields = field | field << 16 | field << 32, swizzle = 1ull << 62;
  if ((descriptor & ~fields) != swizzle)
    tx_sim_fail(line, "the descriptor %#llx has stray bits, or not the 128-byte swizzle",
                (unsigned long long)descriptor);
  const unsigned block = tx_sim_rank() << TX_SIM_RANK_SHIFT;
  const matrix matrix = {.shared = tx_sim_shared(block + TX_SIM_SHARED_START, 0, tx_sim_rank(), line),
                         .start = (descriptor & field) * TX_SIM_CHUNK_BYTES,
                         .leading = (descriptor >> 16 & field) * TX_SIM_CHUNK_BYTES,
                         .stride = (descriptor >> 32 & field) * TX_SIM_CHUNK_BYTES,
                         .transposed = transposed,
                         .size = tx_type_bytes(types[type]),
                         .values = values_by_bits(type)};
  const unsigned end = address_of(&matrix, rows - 1, DEPTH_BYTES / matrix.size - 1) + matrix.size;
  tx_sim_shared(block + matrix.start, end - matrix.start, tx_sim_rank(), line);
  return matrix;
}

static float value_at(const matrix *matrix, const char *place) {
  if (matrix->values)
    return matrix->values[matrix->size == 1 ? *(const uint8_t *)place : *(const uint16_t *)place];
  float value;
  memcpy(&value, &(uint32_t){*(const uint32_t *)place & ~0u << TF32_DROPPED_BITS}, sizeof value);
  return value;
}

static void read_row(const matrix *matrix, unsigned row, float *values) {
  for (int k = 0; k * matrix->size < DEPTH_BYTES; k++)
    values[k] = value_at(matrix, matrix->shared +
                                     (tx_sim_swizzled(address_of(matrix, row, k)) - TX_SIM_SHARED_START));
}

// ---- Products

static void read_rows_of_a(const pending_product *pending, float *upper, float *lower) {
  const tx_sim_product *product = &pending->product;
  if (product->registers) {
    const matrix format = {.size = tx_type_bytes(types[product->type]),
                           .values = values_by_bits(product->type)};
    for (int at = 0; at < DEPTH_BYTES; at += format.size) {
      upper[at / format.size] = value_at(&format, (const char *)pending->rows[0] + at);
      lower[at / format.size] = value_at(&format, (const char *)pending->rows[1] + at);
    }
    return;
  }
  const matrix a = matrix_of(product->a, product->a_transposed, product->type, 64, pending->task.line);
  const unsigned warp = tx_sim_thread() / TX_SIM_WARP_SIZE % 4, lane = tx_sim_thread() % TX_SIM_WARP_SIZE;
  read_row(&a, 16 * warp + lane / 4, upper);
  read_row(&a, 16 * warp + lane / 4 + 8, lower);
}

static void multiply(const pending_product *pending, double *terms) {
  const tx_sim_product *product = &pending->product;
  const unsigned lane = tx_sim_thread() % TX_SIM_WARP_SIZE;
  float upper[DEPTH_BYTES] = {0}, lower[DEPTH_BYTES] = {0}, column[DEPTH_BYTES] = {0};
  read_rows_of_a(pending, upper, lower);
  const matrix b =
      matrix_of(product->b, product->b_transposed, product->type, 2 * product->count, pending->task.line);
  for (int pair = 0; pair < product->count / 2; pair++) {
    read_row(&b, pair / 2 * 8 + lane % 4 * 2 + pair % 2, column);
    double above = 0, below = 0;
    for (int k = 0; k * b.size < DEPTH_BYTES; k++) {
      above += (double)upper[k] * column[k];
      below += (double)lower[k] * column[k];
    }
    terms[pair / 2 * 4 + pair % 2] = above;
    terms[pair / 2 * 4 + pair % 2 + 2] = below;
  }
}

static void add(const tx_sim_product *product, const double *terms) {
  float *reals = product->acc;
  uint32_t *integers = product->acc;
  const bool real = tx_is_float(types[product->type]);
  for (int k = 0; k < product->count; k++)
    if (real)
      reals[k] = (float)(terms[k] + (product->accumulates ? reals[k] : 0));
    else
      integers[k] = (uint32_t)(int32_t)terms[k] + (product->accumulates ? integers[k] : 0);
}

void tx_sim_add_products(void *sum, const void *a, const void *b, int type) {
  const matrix format = {.size = tx_type_bytes(types[type]), .values = values_by_bits(type)};
  double term = 0;
  for (int at = 0; at < DEPTH_BYTES; at += format.size)
    term += (double)value_at(&format, (const char *)a + at) * value_at(&format, (const char *)b + at);
  add(&(tx_sim_product){.acc = sum, .type = type, .count = 1, .accumulates = true}, &term);
}

void tx_sim_wgmma(const tx_sim_product *product, int line) {
  tx_sim_thread_units *units = tx_sim_units_of_thread(tx_sim_thread());
  const bool early = tx_sim_thread() % TX_SIM_WARP_SIZE / EARLY_LANES == 1;
  const size_t bytes = sizeof(pending_product) + (early ? product->count * sizeof(double) : 0);
  pending_product *pending = tx_sim_add_task(&units->products, bytes, line);
  pending->product = *product;
  pending->group = units->groups;
  pending->early = early;
  if (product->registers) {
    memcpy(pending->words, product->registers, sizeof pending->words);
    tx_sim_gather_rows(pending->words, pending->rows, line);
  }
  if (early)
    multiply(pending, pending->terms);
}

void tx_sim_wgmma_commit(void) { tx_sim_units_of_thread(tx_sim_thread())->groups++; }

void tx_sim_wgmma_wait(int pending) {
  tx_sim_thread_units *units = tx_sim_units_of_thread(tx_sim_thread());
  double terms[MOST_SUMS] = {0};
  for (const pending_product *oldest;
       (oldest = (const pending_product *)units->products) && oldest->group + pending < units->groups;) {
    if (oldest->product.registers &&
        memcmp(oldest->words, oldest->product.registers, sizeof oldest->words) != 0)
      tx_sim_fail(oldest->task.line, "the registers of a product's operand changed before it was awaited");
    if (!oldest->early)
      multiply(oldest, terms);
    add(&oldest->product, oldest->early ? oldest->terms : terms);
    tx_sim_drop_task(&units->products);
  }
}
