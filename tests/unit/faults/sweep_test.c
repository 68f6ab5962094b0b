// Each call of the driver or NVRTC, and each request to the host, fails in turn.
#include "tests/unit/faults/scenarios.h"
#include "tests/unit/faults/sweep.h"

TestSuite(faults, .init = client_use_new_cache, .fini = client_finish);

#define ON_THE_GPU(name, points)                                                                \
  Test(faults, name##_as_the_device_fails) { sweep(scenario_##name, FAULT_OF_DEVICE, points); } \
  Test(faults, name##_as_the_host_fails) {                                                      \
    sweep(scenario_##name, FAULT_OF_HOST, points);                                              \
    sweep(scenario_##name, FAULT_OF_CONTEXT, points);                                           \
  }

#define ON_THE_CPU(name, points)                      \
  Test(faults, name##_on_the_cpu) {                   \
    client_options.device = "cpu";                    \
    sweep(scenario_##name, FAULT_OF_HOST, points);    \
    sweep(scenario_##name, FAULT_OF_CONTEXT, points); \
  }

ON_THE_GPU(text, 100)
ON_THE_GPU(mistakes, 100)
ON_THE_GPU(files, 100)
ON_THE_GPU(groups, 50)
ON_THE_GPU(backward, 100)
ON_THE_GPU(saving, 100)
ON_THE_GPU(replay, 20)
ON_THE_GPU(product, 10)
ON_THE_GPU(tuning, 10)

ON_THE_CPU(text, 200)
ON_THE_CPU(mistakes, 200)
ON_THE_CPU(files, 200)
ON_THE_CPU(groups, 200)
ON_THE_CPU(backward, 200)
ON_THE_CPU(saving, 200)
ON_THE_CPU(workers, 50)
