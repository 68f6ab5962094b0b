// Plays a scenario, a client of tx.h, over and over with a fault at one point after another. A call that the
// fault strikes may fail, with the status of that kind of fault. Every other call must do as it always does,
// and in the end all must have been given back.
//
// A sweep tries a sample of the points, and all of them under TX_FAULTS=all.
#pragma once

#include "tests/unit/api/client.h"

// A scenario's programs. They start as NULL, and are freed after it.
extern tx_program *first, *second;

typedef enum {
  FAULT_OF_DEVICE,  // a call of the driver or of NVRTC
  FAULT_OF_HOST,    // a request for memory, a mapping or a thread
  FAULT_OF_CONTEXT, // the same, where each allocation in a context is a request
} fault_kind;

// Twice at each point: with a fault that passes, after which the scenario goes on with the same programs; and
// with one that lasts, after which they are only freed. `most_points` is the size of the sample.
void sweep(void (*scenario)(void), fault_kind kind, int most_points);

// With no fault. Warming up lets the C library allocate what it keeps, so it looks for no leak.
void sweep_warm_up(void (*scenario)(void));
void sweep_play(void (*scenario)(void));

// Makes the call, and gives false if a fault made it fail.
#define TRY(handle, call, status, part) \
  (sweep_begin_call(), sweep_end_call(call, &(handle), status, part, __LINE__))

// These repeat the call after a fault.
#define CALL_FAILS(handle, call, status, part) while (!TRY(handle, call, status, part))
#define CALL(handle, call) CALL_FAILS(handle, call, TX_OK, "")
#define MAKE_FAILS(handle, call, status, part) while (sweep_free(&(handle)), !TRY(handle, call, status, part))
#define MAKE(handle, call) MAKE_FAILS(handle, call, TX_OK, "")

// Criterion's own assertions would make a report of each that passes.
#define EXPECT(claim) sweep_expect(claim, #claim, __LINE__)

void sweep_begin_call(void);
bool sweep_end_call(tx_status actual, tx_program *const *handle, tx_status expected, const char *part,
                    int line);
void sweep_free(tx_program **handle);
void sweep_expect(bool holds, const char *claim, int line);
