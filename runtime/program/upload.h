// The inputs in host memory, which each run on the GPU copies there. While the run before still reads their
// stores, the large ones cross the bus on the GPU's own stream, into an inbox. The caller's stream then has
// only a copy within the GPU to make.
#pragma once

#include "runtime/program/queue.h"

bool tx_is_uploaded(const tx_binding *input);
// It also copies those that are realigned.
void tx_upload_inputs(const tx_queue *queue, CUstream stream, bool follows_a_run);

// For when the tensors have their places. It takes only memory that is to spare.
void tx_open_inbox(tx_queue *queue);
void tx_close_inbox(tx_queue *queue);
