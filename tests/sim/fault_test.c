// Each fault that the simulator is there to catch is planted in a kernel, and must be seen.
#include "tests/support/context.h"
#include "tests/support/kernel.h"
#include <criterion/criterion.h>
#include <math.h>

TestSuite(sim_fault, .init = test_open_gpu_quietly, .fini = test_release);

enum { BLOCKS = 16, THREADS = 64, FLOATS = 1024 };

// The body starts on line 3, and sees `x`, `shared` (a float for each thread) and `t`.
static CUresult run(int cluster, const char *body, float *x) {
  const char *source =
      tx_format(&test_context,
                TEST_KERNEL "__cluster_dims__(%d, 1, 1) k(float *x) {\n"
                            "  float *shared = (float *)shared_memory(); int t = threadIdx.x;\n"
                            "  %s\n}",
                cluster, body);
  const test_shape shape = {BLOCKS, THREADS, THREADS * sizeof(float), .arguments = {x}};
  return test_run(test_function(test_module(source), "k"), shape);
}

static float *floats(int count) { return test_buffer(count * sizeof(float)); }

static void expect_fault(int cluster, int count, const char *body, const char *complaint) {
  const CUresult result = run(cluster, body, floats(count));
  cr_expect(result == TX_SIM_ILLEGAL_ADDRESS || result == TX_SIM_LAUNCH_FAILED, "the result is %d", result);
  test_expect_complaint(complaint);
  cr_expect_eq(test_driver.cuCtxSynchronize(), result, "a fault is sticky");
}

#define FAULT(name, ...) \
  Test(sim_fault, name) { expect_fault(__VA_ARGS__); }

FAULT(read_past_the_end, 1, 8, "x[0] = ((char *)x)[32];", "byte 32 of a device buffer of 32 bytes")
FAULT(write_past_the_end, 1, 8, "if (t == 9) x[t] = 1;", "thread 9: an access to byte 36 of a device buffer")
FAULT(write_within_the_alignment, 1, 5, "x[5] = 1;", "a write to byte 20 of a device buffer of 20 bytes")
FAULT(write_before_the_start, 1, 8, "x[-1] = 1;", "a write to byte -4 of a device buffer")
FAULT(write_past_shared_memory, 1, 8, "shared[t + 1] = 1;", "byte 256 of shared memory of 256 bytes")
FAULT(subscript_past_an_array, 1, 8, "float a[4] = {}; x[0] = a[t % 5];", "line 3: a subscript beyond")
FAULT(misaligned_vector_read, 1, 16, "*(uint4 *)x = *(uint4 *)(x + 6);", "line 3: a misaligned access")
FAULT(misaligned_vector_write, 1, 16, "*(uint2 *)(x + 1) = {1, 2};", "line 3: a misaligned access")
FAULT(misaligned_intrinsic, 1, 16, "x[0] = __ldg((uint4 *)(x + 2)).x;", "line 3: a misaligned access")
FAULT(division_by_zero, 1, 8, "x[0] = 1 / t;", "thread 0: line 3: an integer division by zero")
FAULT(divergent_barrier, 1, 8, "if (t < 32) __syncthreads();\n else __syncthreads();", "a divergent barrier")
FAULT(divergent_shuffle, 1, 8, "if (t % 2) __shfl_sync(~0u, t, 0);\n __syncthreads();",
      "line 3: a deadlock: the rest of its warp")
FAULT(endless_spin, 1, 8, "while (t == 0) __nanosleep(1);", "line 3: a deadlock: it sleeps")
FAULT(copy_past_the_end, 1, 5, "cp_async_partial(shared_address(shared), x + 4, 5);", "byte 20 of a device")
FAULT(misaligned_copy, 1, 8, "cp_async(shared_address(shared), x + 1, true);", "an aligned chunk")
FAULT(copy_left_pending, 1, 8, "cp_async(shared_address(shared), x, true); cp_async_wait<0>();",
      "awaited this copy")
FAULT(wait_with_no_arrival, 2, 8, "cluster_wait();", "no arrival before it")
FAULT(access_to_a_block_that_ended, 2, 8,
      "cluster_arrive(), cluster_wait(); x[0] = *in_block(shared, 1 - blockIdx.x % 2);", "has ended")
FAULT(rank_beyond_the_cluster, 2, 8, "in_block(shared, 2);", "beyond the cluster")

static int count_wrong(int cluster, const char *body) {
  float *x = floats(FLOATS);
  cr_assert_eq(run(cluster, body, x), CUDA_SUCCESS, "%s", tx_sim_last_complaint());
  int wrong = 0;
  for (int k = 0; k < FLOATS; k++)
    wrong += x[k] != 1;
  return wrong;
}

// Every thread should store 1, and does with `barrier` between `before` and `after`.
static void expect_race(int cluster, const char *before, const char *barrier, const char *after) {
  cr_expect_eq(count_wrong(cluster, tx_format(&test_context, "%s %s %s", before, barrier, after)), 0);
  cr_expect_gt(count_wrong(cluster, tx_format(&test_context, "%s %s", before, after)), 0);
}

#define STORE "x[blockIdx.x * 64 + t] = "
#define CLUSTER_BARRIER "cluster_arrive(), cluster_wait();"

Test(sim_fault, missing_barrier_before_a_read) {
  expect_race(1, "if (t == 0) shared[0] = 1;", "__syncthreads();", STORE "shared[0];");
}

Test(sim_fault, missing_barrier_within_a_warp) {
  expect_race(1, "shared[t] = 1;", "__syncwarp();", STORE "shared[t ^ 1];");
}

// It shows only if one warp gets many steps ahead of another.
Test(sim_fault, missing_barrier_before_memory_is_reused) {
  expect_race(1,
              "shared[t] = 1; __syncthreads();" STORE "shared[t ^ 32];"
              "for (int k = 0; k < 20; k++) __syncwarp();",
              "__syncthreads();", "shared[t] = 2;");
}

Test(sim_fault, missing_barrier_in_a_cluster) {
  expect_race(2, CLUSTER_BARRIER "shared[t] = 1; __syncthreads();", CLUSTER_BARRIER,
              STORE "*in_block(shared + t, 1 - blockIdx.x % 2);" CLUSTER_BARRIER);
}

Test(sim_fault, what_was_never_written_is_nan) {
  float *x = floats(3);
  cr_assert_eq(run(1, "x[0] = 1, x[1] = shared[t]; shared[t] = 1;", x), CUDA_SUCCESS);
  cr_expect_eq(x[0], 1);
  cr_expect(isnan(x[1]), "shared memory, though an earlier block wrote there");
  cr_expect(isnan(x[2]), "an output");
}

Test(sim_fault, a_copy_lands_only_at_the_wait_that_covers_it) {
  float *x = floats(8);
  x[0] = x[1] = 7;
  const char *body =
      "if (t || blockIdx.x) return;"
      "shared[0] = 1; cp_async_partial(shared_address(shared), x, 4); cp_async_commit();"
      "cp_async_wait<1>(); x[4] = shared[0]; cp_async_wait<0>(); x[5] = shared[0]; x[6] = shared[1];";
  cr_assert_eq(run(1, body, x), CUDA_SUCCESS);
  cr_expect(isnan(x[4]) && x[5] == 7 && x[6] == 0, "%g, %g, %g", x[4], x[5], x[6]);
}
