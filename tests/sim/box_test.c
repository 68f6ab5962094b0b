// Tensor maps and single boxes: the driver's rules, and where each byte goes.
#include "tests/support/context.h"
#include "tests/support/kernel.h"
#include <criterion/criterion.h>

TestSuite(sim_box, .init = test_open_gpu_quietly, .fini = test_release);

enum { RANK = 5, WIDTH = 64, ROWS = 20, TILE_BYTES = 1024 };

typedef struct {
  uint16_t *address;
  uint64_t extents[RANK], strides[RANK - 1];
  unsigned box[RANK], steps[RANK];
} layout;

static CUtensorMap map;

// Each element holds its own position, plus one.
static layout new_matrix(void) {
  uint16_t *data = test_buffer(ROWS * WIDTH * sizeof *data);
  for (int at = 0; at < ROWS * WIDTH; at++)
    data[at] = at + 1;
  return (layout){data, {WIDTH, ROWS, 1, 1, 1}, {2 * WIDTH}, {WIDTH, 8, 1, 1, 1}, {1, 1, 1, 1, 1}};
}

static CUresult encode(const layout *layout) {
  return test_driver.cuTensorMapEncodeTiled(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, RANK, layout->address,
                                            layout->extents, layout->strides, layout->box, layout->steps,
                                            CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, 0, 0);
}

#define EXPECT_REFUSED(change, complaint)                \
  do {                                                   \
    layout broken = new_matrix();                        \
    broken.change;                                       \
    cr_expect_eq(encode(&broken), TX_SIM_INVALID_VALUE); \
    test_expect_complaint(complaint);                    \
  } while (false)

Test(sim_box, a_map_must_keep_the_drivers_rules) {
  EXPECT_REFUSED(address += 4, "aligned to 16");
  EXPECT_REFUSED(extents[4] = 0, "an extent");
  EXPECT_REFUSED(strides[0] = 136, "a stride");
  EXPECT_REFUSED(strides[2] = -16, "a stride");
  EXPECT_REFUSED(box[1] = 257, "a box must span");
  EXPECT_REFUSED(box[0] = 72, "a box's row");
  EXPECT_REFUSED(box[0] = 4, "a box's row");
  EXPECT_REFUSED(steps[1] = 9, "a step");
}

// The body sees `map`, `out`, and a `tile` with its `values` and a `barrier`.
static CUresult run(const layout *layout, unsigned threads, unsigned cluster, const char *body, void *out) {
  cr_assert_eq(encode(layout), CUDA_SUCCESS);
  const char *source = tx_format(
      &test_context,
      TEST_KERNEL "__cluster_dims__(%u, 1, 1) k(const __grid_constant__ TensorMap map, unsigned short *out) {"
                  "  unsigned short *values = (unsigned short *)shared_memory();"
                  "  const unsigned tile = shared_address(values), barrier = tile + 1024; %s }",
      cluster, body);
  cr_assert_eq(test_driver.cuLaunchKernel(test_function(test_module(source), "k"), cluster, 1, 1, threads, 1,
                                          1, TILE_BYTES + 8, NULL, (void *[]){&map, &out}, NULL),
               CUDA_SUCCESS);
  return test_driver.cuCtxSynchronize();
}

#define LOAD(corner) \
  "mbarrier_init(barrier, 1); mbarrier_expect_tx(barrier, 1024); tma_load(tile, barrier, map, " corner ");"

Test(sim_box, a_load_steps_swizzles_and_fills_with_zeros) {
  // Two windows of four rows, which overlap: every third row, from the one before the window's start.
  layout windows = new_matrix();
  windows.extents[0] = 43, windows.extents[1] = 8, windows.extents[2] = 2;
  windows.strides[1] = 2 * windows.strides[0];
  windows.box[1] = 10, windows.steps[1] = 3, windows.box[2] = 2;
  uint16_t *out = test_buffer(TILE_BYTES + 4);
  cr_assert_eq(run(&windows, 1, 1,
                   LOAD("-8, -1") "out[512] = values[0], out[513] = (unsigned long)values % 1024;"
                                  "mbarrier_wait(barrier, 0); memcpy(out, values, 1024);",
                   out),
               CUDA_SUCCESS);
  cr_expect_eq(out[512], 0xffff, "poison until it lands");
  cr_expect_eq(out[513], 0, "shared memory is aligned");
  for (int row = 0; row < 8; row++)
    for (int column = 0; column < WIDTH; column++) {
      const int x = column - 8, y = row % 4 * 3 - 1;
      const int expected = x < 0 || x >= 43 || y < 0 || y >= 8 ? 0 : (row / 4 * 2 + y) * WIDTH + x + 1;
      cr_assert_eq(out[row * WIDTH + (column ^ row * 8)], expected, "row %d, column %d", row, column);
    }
}

Test(sim_box, a_store_clips_rows_exactly_and_columns_by_16_bytes) {
  layout narrow = new_matrix();
  narrow.extents[0] = 9, narrow.extents[1] = 5;
  cr_assert_eq(run(&narrow, 1, 1, "tma_store(tile, map, 0, 2); tma_store_wait<0>();", NULL), CUDA_SUCCESS);
  for (int at = 0; at < ROWS * WIDTH; at++)
    cr_assert_eq(narrow.address[at], at / WIDTH >= 2 && at / WIDTH < 5 && at % WIDTH < 16 ? 0xffff : at + 1);
}

Test(sim_box, named_barriers_order_warps) {
  const layout matrix = new_matrix();
  uint16_t *out = test_buffer(32 * sizeof *out);
  cr_assert_eq(
      run(&matrix, 96, 1,
          "for (int turn = 0; turn < 32; turn++)"
          "  if (warp_index() == 0) values[0] = turn, named_barrier_arrive(1, 64), named_barrier_sync(2, 64);"
          "  else if (threadIdx.x >= 64) named_barrier_sync(1, 64), out[turn] = values[0], "
          "named_barrier_arrive(2, 64);",
          out),
      CUDA_SUCCESS);
  for (int turn = 0; turn < 32; turn++)
    cr_expect_eq(out[turn], turn);
}

static void expect_fault(unsigned cluster, const char *body, const char *complaint) {
  layout too_long = new_matrix();
  too_long.extents[1]++;
  cr_expect_neq(run(&too_long, 1, cluster, body, NULL), CUDA_SUCCESS);
  test_expect_complaint(complaint);
}

#define FAULT(name, ...) \
  Test(sim_box, name) { expect_fault(__VA_ARGS__); }

FAULT(a_map_beyond_its_buffer, 1, LOAD("0, 16") "mbarrier_wait(barrier, 0);", "reaches byte 2575 of a device")
FAULT(a_box_never_awaited, 1, LOAD("0, 0"), "before it has awaited this box")
FAULT(a_box_beyond_shared_memory, 1, "tma_store(tile + 128, map, 0, 0);", "not in this block's shared memory")
FAULT(a_store_before_its_tensor, 1, "tma_store(tile, map, 0, -1);", "starts before its tensor")
FAULT(a_barrier_of_a_block_that_ended, 2,
      "mbarrier_init(barrier, 1); cluster_arrive(), cluster_wait(); if (blockIdx.x) return;"
      "for (int k = 0; k < 100; k++) __threadfence(); mbarrier_arrive_remote(barrier, 1);",
      "has ended")
