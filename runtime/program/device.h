// The device that a program runs on, and the compiler for it. It is chosen when it is first needed.
#pragma once

#include "runtime/cuda/compiler.h"
#include "runtime/ranks/world.h"

// Start one with its host.
typedef struct {
  tx_host *host;
  bool may_be_gpu, may_be_cpu;
  int ordinal;                       // -1 until it is chosen, unless one was asked for
  const tx_embedded_cache *embedded; // of a saved program
  const char *name;                  // once chosen
  tx_gpu gpu;
  tx_compiler compiler;
  tx_world world;
} tx_compute_device;

// By tx_options.device.
void tx_request_device(tx_compute_device *device, const char *request);
// Chooses it if that has not been done, and enters it if it is a GPU.
void tx_use_device(tx_compute_device *device);
// The GPU that would be chosen, without making a context on it; or else only the target of a usual one.
tx_gpu_facts tx_probe_device(const tx_compute_device *device);

static inline bool tx_on_gpu(const tx_compute_device *device) { return device->gpu.primary != NULL; }
