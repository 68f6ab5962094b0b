// The runs that have been launched and not waited for, and what they owe the caller: a failed range check,
// and the outputs that are bound to host memory. A run on the GPU leaves those in the program's stores. They
// are handed over by whatever waits next, and a call that would lose track of them waits first.
#pragma once

#include "codegen/codegen.h"
#include "runtime/program/device.h"
#include "runtime/program/specialisation.h"

// Start one with its first two fields.
typedef struct {
  tx_compute_device *device;
  const tx_specialisation *specialisation;
  volatile tx_fault *fault; // in mapped host memory, so a run that passes its checks pays nothing for them
  CUdeviceptr fault_address;
  tx_store inbox;    // where host inputs arrive while the run before still reads their stores; may be empty
  CUstream stream;   // of the last launch; it may be gone
  bool pending;      // a run has not been waited for
  bool filling;      // stores are being filled on the GPU's own stream
  bool capturing;    // the call under way is a launch on a stream that is being captured
  bool was_captured; // under a memory limit: a graph of the caller's may use the present addresses
} tx_queue;

void tx_map_fault(tx_queue *queue); // unless that has been done
void tx_notice_capture(tx_queue *queue, CUstream stream);
// For after a launch.
void tx_expect_outputs(tx_queue *queue);

void tx_wait_for_stream(tx_queue *queue, CUstream stream);
// Waits for all runs. It comes before all that a captured stream forbids or that a run under way would
// notice.
void tx_require_idle(tx_queue *queue);
// From where runs find a tensor, on either device.
void tx_copy_to_host(tx_compute_device *device, void *to, const tx_binding *binding, size_t bytes);
