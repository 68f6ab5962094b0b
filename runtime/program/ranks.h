// What the ranks of a program settle among themselves. All of them make these calls together, and with one
// rank they do only what is left.
#pragma once

#include "runtime/program/choices.h"
#include "runtime/program/queue.h"

// These fail on all ranks unless they agree. The first asks only if the shapes are new.
void tx_agree_on_shapes(tx_queue *queue);
void tx_agree_on_plan(tx_compute_device *device, const tx_plan *plan);
// The least of the numbers that they give.
double tx_least_of_ranks(tx_compute_device *device, double own);
// Gives the others the choices of rank 0, so that replicas keep the same bits; and whether theirs changed.
bool tx_share_choices(tx_context *context, tx_compute_device *device, const tx_plan *plan,
                      tx_choices *choices);

// A result, whole, in the context. On any rank but 0 it has no data.
tx_tensor tx_fetch_whole(tx_context *context, tx_queue *queue, const tx_binding *result, const char *name);
// Returns once all ranks have come so far, and so have not failed.
void tx_await_ranks(tx_queue *queue);
// After that, does the work on rank 0 while the others wait, and fails on all if it fails.
void tx_on_first_rank(tx_context *context, tx_queue *queue, void (*work)(void *), void *argument);
