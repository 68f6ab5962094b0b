// Right kernels give right answers.
#include "tests/support/context.h"
#include "tests/support/kernel.h"
#include <criterion/criterion.h>
#include <math.h>
#include <string.h>

TestSuite(sim_kernel, .init = test_open_gpu, .fini = test_release);

static void run(const char *source, test_shape shape) {
  cr_assert_eq(test_run(test_function(test_module(source), "k"), shape), CUDA_SUCCESS);
}

static void *zeros(size_t bytes) { return memset(test_buffer(bytes), 0, bytes); }

Test(sim_kernel, runs_every_thread_once_and_blocks_out_of_order) {
  enum { BLOCKS = 3000, THREADS = 100 };
  unsigned *visits = zeros(BLOCKS * THREADS * 4), *order = zeros((BLOCKS + 1) * 4);
  run("// A __global__ void in_a_comment() is no kernel.\n" TEST_KERNEL "__launch_bounds__(100, 2)\n"
      "k(unsigned *__restrict__ visits,\n unsigned *order, long long step) {\n"
      "  visits[blockIdx.x * blockDim.x + threadIdx.x] += step;\n"
      "  if (threadIdx.x == 0) order[atomicInc(order + gridDim.x, gridDim.x - 1)] = blockIdx.x;\n"
      "}",
      (test_shape){BLOCKS, THREADS, .arguments = {visits, order, (void *)7}});
  int right = 0, in_place = 0;
  for (int k = 0; k < BLOCKS * THREADS; k++)
    right += visits[k] == 7;
  for (unsigned k = 0; k < BLOCKS; k++)
    in_place += order[k] == k;
  cr_expect_eq(right, BLOCKS * THREADS);
  cr_expect_lt(in_place, BLOCKS / 2);
  cr_expect_eq(order[BLOCKS], 0, "atomicInc wraps");
}

Test(sim_kernel, sums_through_shuffles_and_shared_memory) {
  enum { BLOCKS = 300, THREADS = 1024 };
  int *sums = test_buffer(BLOCKS * sizeof *sums);
  run("__device__ int warp_sum(int v) {\n"
      "  for (int bits = 16; bits; bits /= 2) v += __shfl_xor_sync(~0u, v, bits);\n"
      "  return v;\n"
      "}\n" TEST_KERNEL "k(int *sums) {\n"
      "  int *parts = (int *)shared_memory();\n"
      "  const int part = warp_sum(threadIdx.x + blockIdx.x);\n"
      "  if (threadIdx.x % 32 == 0) parts[threadIdx.x / 32] = part;\n"
      "  __syncthreads();\n"
      "  if (threadIdx.x < 32) sums[blockIdx.x] = warp_sum(parts[threadIdx.x]);\n"
      "}",
      (test_shape){BLOCKS, THREADS, 128, .arguments = {sums}});
  for (int k = 0; k < BLOCKS; k++)
    cr_assert_eq(sums[k], THREADS * (THREADS - 1) / 2 + k * THREADS);
}

Test(sim_kernel, shuffles_keep_to_their_width) {
  int(*lanes)[4] = test_buffer(32 * sizeof *lanes);
  run(TEST_KERNEL "k(int4 *out) {\n"
                  "  const int v = threadIdx.x;\n"
                  "  out[v] = {__shfl_sync(~0u, v, 11, 8), __shfl_up_sync(~0u, v, 3, 8),\n"
                  "            __shfl_down_sync(~0u, v, 3, 8), (int)__ballot_sync(~0u, v % 4 == 0)};\n"
                  "}",
      (test_shape){1, 32, .arguments = {lanes}});
  for (int k = 0; k < 32; k++) {
    const int expected[] = {k / 8 * 8 + 3, k % 8 < 3 ? k : k - 3, k % 8 < 5 ? k + 3 : k, 0x11111111};
    cr_expect_arr_eq(lanes[k], expected, sizeof expected, "lane %d", k);
  }
}

Test(sim_kernel, a_cluster_shares_memory) {
  unsigned *out = test_buffer(48 * sizeof *out);
  run(TEST_KERNEL "__launch_bounds__(64) __cluster_dims__(4, 1, 1) k(unsigned *out) {\n"
                  "  unsigned *own = (unsigned *)shared_memory();\n"
                  "  if (threadIdx.x == 0) *own = blockIdx.x;\n"
                  "  cluster_arrive(), cluster_wait();\n"
                  "  if (threadIdx.x == 63) out[blockIdx.x] = *in_block(own, (blockIdx.x + 1) % 4);\n"
                  "  cluster_arrive(), cluster_wait();\n"
                  "}",
      (test_shape){48, 64, 4, .arguments = {out}});
  for (unsigned k = 0; k < 48; k++)
    cr_expect_eq(out[k], k / 4 * 4 + (k + 1) % 4);
}

Test(sim_kernel, a_block_may_wait_for_an_earlier_ticket) {
  enum { BLOCKS = 200 };
  unsigned *totals = zeros(BLOCKS * sizeof *totals), *counters = zeros(2 * sizeof *counters);
  run(TEST_KERNEL "k(volatile unsigned *totals, unsigned *counters) {\n"
                  "  if (threadIdx.x) return;\n"
                  "  const unsigned ticket = atomicAdd(counters, 1);\n"
                  "  __threadfence();\n"
                  "  for (; ticket && !totals[ticket - 1]; counters[1]++) __nanosleep(20);\n"
                  "  totals[ticket] = (ticket ? totals[ticket - 1] : 0) + 2;\n"
                  "}",
      (test_shape){BLOCKS, 32, .arguments = {totals, counters}});
  cr_expect_eq(totals[BLOCKS - 1], 2 * BLOCKS);
  cr_expect_gt(counters[1], 0, "blocks overlap, so some must have waited");
}

Test(sim_kernel, intrinsics_give_known_values) {
  static const struct {
    const char *expression;
    double value;
  } known[] = {
      {"__funnelshift_r(0x11223344, 0x55667788, 40)", 0x88112233},
      {"__byte_perm(0x11223344, 0x55667788, 0x7140)", 0x55338844},
      {"__umulhi(0x80000000, 6)", 3},
      {"__float2int_rz(-2.9f)", -2},
      {"__float2int_rz(3e9f)", INT32_MAX},
      {"__float2int_rz(__uint_as_float(~0u))", 0},
      {"__float2uint_rz(-1.5f)", 0},
      {"__double2ll_rz(-1e30)", -0x1p63},
      {"__float2ull_rz(1e30f) == ~0ull", 1},
      {"f16_bits(1 + 0x1p-11f)", 0x3c00},
      {"f16_bits(1 + 0x3p-11f)", 0x3c02},
      {"f16_bits(65519)", 0x7bff},
      {"f16_bits(-65520)", 0xfc00},
      {"f16_bits(0x3p-25f)", 2},
      {"f16_value(0x8001)", -0x1p-24},
      {"f16_value(0x7c00)", INFINITY},
      {"bf16_pair_bits(1 + 0x1p-8f, 1 + 0x3p-8f)", 0x3f823f80},
      {"__float_as_uint(max_or_nan(-0.0f, 0))", 0},
      {"__float_as_uint(min_or_nan(0, -0.0f))", 0x80000000},
      {"__builtin_isnan(max_or_nan(1, f16_value(0x7e00)))", 1},
      {"fast_exp2(-126)", 0x1p-126},
      {"fast_exp2(-127)", 0},
      {"fast_divide(0x1p127f, 0x1p127f)", 1},
      {"fast_divide(0x1p-148f, 0x1p-149f)", 2},
      {"rsqrtf(0.25f)", 2},
  };
  const char *body = "";
  for (int k = 0; k < TX_COUNT(known); k++)
    body = tx_format(&test_context, "%s  out[%d] = %s;\n", body, k, known[k].expression);
  double *out = test_buffer(TX_COUNT(known) * sizeof *out);
  run(tx_format(&test_context, TEST_KERNEL "k(double *out) {\n%s}", body),
      (test_shape){1, 1, .arguments = {out}});
  for (int k = 0; k < TX_COUNT(known); k++)
    cr_expect_eq(out[k], known[k].value, "%s is %a", known[k].expression, out[k]);
}

static double units_off(float value, double exact) {
  return fabs(value - exact) / ldexp(1, ilogb(exact) - 23);
}

Test(sim_kernel, approximations_are_inexact_within_two_units) {
  enum { COUNT = 1000 };
  float(*out)[2] = test_buffer(COUNT * sizeof *out);
  run(TEST_KERNEL "k(float2 *out) {\n"
                  "  out[threadIdx.x] = {fast_exp2(threadIdx.x / 64.0f), fast_divide(7, threadIdx.x + 1)};\n"
                  "}",
      (test_shape){1, COUNT, .arguments = {out}});
  double worst[2] = {0, 0};
  for (int k = 0; k < COUNT; k++) {
    worst[0] = fmax(worst[0], units_off(out[k][0], exp2(k / 64.0)));
    worst[1] = fmax(worst[1], units_off(out[k][1], 7.0 / (k + 1)));
  }
  for (int k = 0; k < 2; k++)
    cr_expect(worst[k] > 0.6 && worst[k] <= 2, "function %d is off by %g", k, worst[k]);
}
