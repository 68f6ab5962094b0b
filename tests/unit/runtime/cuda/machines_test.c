// GPUs and versions of NVRTC other than the usual ones.
#include "runtime/cuda/compiler.h"
#include "tests/sim/module.h"
#include "tests/unit/api/client.h"
#include <string.h>

TestSuite(runtime_machines, .fini = client_finish);

static const char *image_for(int arch, int version) {
  tx_sim_configuration()->driver_version = version;
  tx_compiler compiler = tx_compiler_for(&test_context, TX_NEWEST_NVRTC, NULL, arch, TX_IMAGE_LOADABLE);
  tx_unit unit = {.source = "// no kernel\n"};
  tx_compile_units(&test_context, &compiler, &unit, 1, INFINITY, NULL);
  return tx_unit_image(&test_context, &unit);
}

static bool is_ptx(const char *image) {
  return strncmp(image, TX_SIM_PTX_MARK, strlen(TX_SIM_PTX_MARK)) == 0;
}

Test(runtime_machines, no_cubin_crosses_between_a_tegra_and_another_gpu) {
  tx_sim_configuration()->architecture = 100; // which loads no cubin for sm_101
  void *library;
  const char *image = image_for(103, 12080);
  cr_assert_not(is_ptx(image));
  cr_assert_eq(tx_sim_load(image, &library), CUDA_SUCCESS);
  cr_assert(is_ptx(image_for(88, 12080)));
  cr_assert(is_ptx(image_for(110, 12090)));
  cr_assert_not(is_ptx(image_for(101, 12080)));
  cr_assert_not(is_ptx(image_for(121, 12080)));
}

Test(runtime_machines, an_integrated_gpu_gives_more_than_it_counts_as_free) {
  tx_sim_configuration()->memory_bytes = 3 << 20;
  tx_sim_configuration()->cached_bytes = 2 << 20;
  client_compile("size N = 524288\nstate a: f32[N]\na = a + 1\noutput first[i < 1] = a[i]");
  OK(tx_run(program));
  client_expect("first", FLOATS(1));
}
