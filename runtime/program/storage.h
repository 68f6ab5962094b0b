// Gives every tensor an address on the device that runs the program. Memory that the caller has there is used
// as it is. The rest gets a store of the program's own, which is filled once (weights, states, files and
// defaults), or by each run (inputs in host memory, on the GPU), or by the kernels (outputs).
#pragma once

#include "runtime/program/executable.h"
#include "runtime/program/queue.h"

// What placing the tensors would allocate on the GPU.
size_t tx_missing_bytes(const tx_executable *executable);
// Lets the GPU allocate only what the memory limit leaves beside the caller's own tensors.
void tx_set_allowance(const tx_queue *queue);
// If the limit calls for it, frees what was kept for other variants and bindings, but no value that runs
// need.
void tx_make_way(tx_queue *queue, const tx_executable *executable);
// Whether the limit still leaves it no room, beside what other variants hold: constants and prepacked
// weights.
bool tx_is_crowded_out(const tx_queue *queue, const tx_executable *executable);
// `executable` is NULL on the CPU. Gives whether any file was streamed to the GPU.
bool tx_place_tensors(tx_queue *queue, const tx_executable *executable);

// A weight that only one-time kernels read is the source of prepacked ones. If it came from a file, it leaves
// the GPU here, and is loaded again when something needs it.
void tx_release_sources(tx_queue *queue, const tx_executables *executables);
