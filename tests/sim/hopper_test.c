// A whole product on Hopper's units, through the runtime's launcher: right as it is written, and caught when
// any step of its protocol is taken out.
#include "base/embed.h"
#include "runtime/launch/launcher.h"
#include "tests/support/context.h"
#include "tests/support/kernel.h"
#include <criterion/criterion.h>
#include <string.h>

TestSuite(sim_hopper, .init = test_open_gpu_quietly, .fini = test_release);

TX_EMBED(test_product_text, "tests/sim/device/product_test.cuh");

enum { A, B, C, TENSORS };
enum { M, N, K, SIZES };
enum { SHARED_BYTES = (80 << 10) + 32 };

typedef struct {
  tx_dtype type;
  bool transposed[2];
  int cluster;
  int64_t sizes[SIZES];
  const char *old, *new; // a change to the kernel's text
} product;

static const product PLAIN = {TX_BF16, .cluster = 2, .sizes = {256, 128, 256}};

static tx_gpu gpu;
static tx_launcher launcher;
static void *tensors[TENSORS];

static CUdeviceptr locate(const void *unused, const tx_buffer *buffer) {
  (void)unused;
  return (CUdeviceptr)tensors[buffer->number];
}

static const char *source_of(const product *product) {
  const char *text = test_product_text;
  if (product->old) {
    const char *at = strstr(text, product->old);
    cr_assert(at, "the kernel has no `%s`", product->old);
    text =
        tx_format(&test_context, "%.*s%s%s", (int)(at - text), text, product->new, at + strlen(product->old));
  }
  return tx_format(&test_context,
                   "constexpr Operand TYPE = Operand::of_%s; using Accumulator = %s;"
                   "constexpr int SIZE = %d, A_TRANSPOSED = %d, B_TRANSPOSED = %d, CLUSTER = %d; %s",
                   product->type == TX_F32 ? "tf32" : tx_type_name(product->type),
                   tx_is_float(product->type) ? "float" : "int", tx_type_bytes(product->type),
                   product->transposed[A], product->transposed[B], product->cluster, text);
}

// Small integers, which every type holds and sums exactly.
static int element(const product *product, int operand, int64_t row, int64_t k) {
  return (int)(tx_hash_mix(2 * row + operand + 1, k) >> 8 & 7) - (product->type == TX_U8 ? 0 : 4);
}

static void *new_operand(const product *product, int operand) {
  const int64_t rows = product->sizes[operand], depth = product->sizes[K];
  void *data = test_buffer(rows * depth * tx_type_bytes(product->type));
  for (int64_t at = 0; at < rows * depth; at++) {
    const int value = product->transposed[operand] ? element(product, operand, at % rows, at / rows)
                                                   : element(product, operand, at / depth, at % depth);
    // The excess is in the bits that tf32 drops.
    const double real = product->type == TX_F32 ? value * (1 + 0x1.4p-11) : value;
    tx_store_scalar(product->type, data, at,
                    tx_is_float(product->type) ? (tx_scalar){.real = real} : (tx_scalar){.integer = value});
  }
  return data;
}

static tx_argument matrix_argument(const product *product, int tensor, int inner, int outer, int box_rows) {
  tx_graph *graph = tx_graph_new(&test_context);
  const int size = tensor == C ? 2 : tx_type_bytes(product->type);
  const tx_interval range = {0, 1 << 20};
  const tx_expr one = tx_integer(graph, 1);
  const tx_tensor_map map = {
      .extents = {tx_size(graph, inner, range), tx_size(graph, outer, range), one, one, one},
      .strides = {size, size * product->sizes[inner]},
      .box = {128 / size, box_rows, 1, 1, 1},
      .steps = {1, 1, 1, 1, 1}};
  return (tx_argument){.kind = TX_ARGUMENT_TENSOR_MAP,
                       .buffer =
                           tx_duplicate(&test_context, &(tx_buffer){.number = tensor}, 1, sizeof(tx_buffer)),
                       .map = tx_duplicate(&test_context, &map, 1, sizeof map)};
}

static void pack(const int64_t *sizes) {
  tx_launcher_pack(&test_context, &gpu, &launcher, &(tx_places){.locate = locate, .sizes = sizes});
}

// One cluster, or none if M is zero.
static void load(const product *product) {
  tx_graph *graph = tx_graph_new(&test_context);
  const tx_expr rows = tx_size(graph, M, (tx_interval){0, 1 << 20});
  tx_code *code = TX_NEW(&test_context, tx_code);
  *code = (tx_code){
      .name = "product",
      .blocks = tx_times(graph, tx_quotient(graph, tx_plus(graph, rows, 1023), 1024), product->cluster),
      .threads = 384,
      .cluster = product->cluster,
      .shared_bytes = SHARED_BYTES};
  for (int operand = A; operand <= B; operand++) {
    const int shares = operand == B ? product->cluster : 1;
    TX_PUSH(&test_context, code->arguments,
            product->transposed[operand] ? matrix_argument(product, operand, operand, K, 64 / shares)
                                         : matrix_argument(product, operand, K, operand, 128 / shares));
    tensors[operand] = new_operand(product, operand);
  }
  TX_PUSH(&test_context, code->arguments, matrix_argument(product, C, N, M, 16));
  tensors[C] = test_buffer(product->sizes[M] * product->sizes[N] * sizeof(int16_t));
  for (int size = 0; size < SIZES; size++)
    TX_PUSH(&test_context, code->arguments, (tx_argument){.kind = TX_ARGUMENT_SIZE, .number = size});
  gpu.driver = test_driver;
  launcher = tx_launcher_load(&test_context, &gpu, test_module(source_of(product)), code->name, code);
  pack(product->sizes);
}

static CUresult run(void) {
  tx_launch_kernel(&test_context, &gpu, &launcher, NULL, false);
  return test_driver.cuCtxSynchronize();
}

static int count_wrong(const product *product) {
  cr_assert_eq(run(), CUDA_SUCCESS, "%s", tx_sim_last_complaint());
  const int16_t *actual = tensors[C];
  int wrong = 0;
  for (int64_t row = 0; row < product->sizes[M]; row++)
    for (int64_t column = 0; column < product->sizes[N]; column++) {
      int sum = 0;
      for (int64_t k = 0; k < product->sizes[K]; k++)
        sum += element(product, A, row, k) * element(product, B, column, k);
      wrong += *actual++ != sum;
    }
  return wrong;
}

#define RIGHT(name, ...)                  \
  Test(sim_hopper, name) {                \
    const product right = {__VA_ARGS__};  \
    load(&right);                         \
    cr_expect_eq(count_wrong(&right), 0); \
  }

RIGHT(multiplies_with_multicast, TX_BF16, .cluster = 2, .sizes = {256, 256, 256})
RIGHT(multiplies_ragged_sizes, TX_F16, .cluster = 1, .sizes = {131, 136, 72})
RIGHT(multiplies_a_transposed_a, TX_F16, .transposed = {true, false}, .cluster = 1, .sizes = {136, 24, 136})
RIGHT(multiplies_a_transposed_b, TX_BF16, .transposed = {false, true}, .cluster = 2, .sizes = {130, 200, 72})
RIGHT(multiplies_tf32, TX_F32, .cluster = 1, .sizes = {70, 40, 100})
RIGHT(multiplies_f8e4m3, TX_F8E4M3, .cluster = 1, .sizes = {70, 40, 144})
RIGHT(multiplies_f8e5m2, TX_F8E5M2, .cluster = 1, .sizes = {70, 40, 144})
RIGHT(multiplies_i8, TX_I8, .cluster = 1, .sizes = {70, 40, 144})
RIGHT(multiplies_u8, TX_U8, .cluster = 1, .sizes = {70, 40, 144})

// With no complaint to expect, the accumulators must be wrong.
static void expect_caught(const char *old, const char *new, const char *complaint) {
  product broken = PLAIN;
  broken.old = old;
  broken.new = new;
  load(&broken);
  if (!complaint) {
    cr_expect_gt(count_wrong(&broken), 0);
    return;
  }
  cr_expect_neq(run(), CUDA_SUCCESS);
  test_expect_complaint(complaint);
}

#define CAUGHT(name, ...) \
  Test(sim_hopper, name) { expect_caught(__VA_ARGS__); }

CAUGHT(a_stage_released_early, "wgmma_wait<1>();\n      if (k)\n        release(turn - 1);",
       "if (k) release(turn - 1); wgmma_wait<1>();", NULL)
CAUGHT(a_stage_awaited_late,
       "mbarrier_wait(full(turn), parity(turn));\n      wgmma_fence();\n      for (int step = 0; step < 4; "
       "step++)",
       "for (int step = 0; step < 4; step++, mbarrier_wait(full(turn), parity(turn)))", NULL)
CAUGHT(accumulators_read_early, "wgmma_wait<0>();\n    release(turn - 1);", "release(turn - 1);",
       "awaited this wgmma")
CAUGHT(a_tile_reused_early, "tma_store_wait<0>(); // the", ";//", "the tile was written")
CAUGHT(a_tile_not_published, "fence_proxy_async();", "", "not published")
CAUGHT(a_store_left_pending, "tma_store_wait<0>(); // at", "//", "awaited this store")
CAUGHT(too_many_bytes_expected, "2 * TILE_BYTES);", "3 * TILE_BYTES);", "a deadlock")
CAUGHT(too_few_bytes_expected, "2 * TILE_BYTES);", "1000);", "the barrier expects 1000")
CAUGHT(a_barrier_not_initialised, "mbarrier_init(full(turn), 1);", "", "not initialised")
CAUGHT(too_many_registers, "<232>", "<240>", "registers")
CAUGHT(a_box_off_16_bytes, "a, row, k);", "a, row, k + 1);", "not on 16 bytes")

Test(sim_hopper, a_launcher_encodes_only_the_maps_that_changed) {
  product ragged = {TX_BF16, .cluster = 1, .sizes = {40, 16, 24}};
  load(&ragged);
  pack(ragged.sizes);
  cr_expect_eq(tx_sim_call_count("cuTensorMapEncodeTiled"), 3);
  tensors[B] = new_operand(&ragged, B);
  pack(ragged.sizes);
  cr_expect_eq(tx_sim_call_count("cuTensorMapEncodeTiled"), 4, "B has moved");
  pack((int64_t[]){0, 16, 24});
  cr_expect_eq(tx_sim_call_count("cuTensorMapEncodeTiled"), 4, "there are no blocks");
  ragged.sizes[M] = 30;
  pack(ragged.sizes);
  cr_expect_eq(tx_sim_call_count("cuTensorMapEncodeTiled"), 6, "A and C are shorter");
  cr_expect_eq(count_wrong(&ragged), 0);
  cr_expect_eq(((int16_t *)tensors[C])[30 * 16], -1, "the next row is untouched");
}
