// A test as a client of tx.h, with one program: `TestSuite(name, .fini = client_finish);`.
#pragma once

#include "runtime/inspect.h"
#include "tests/sim/sim.h"
#include "tests/support/context.h"
#include <criterion/criterion.h>

extern tx_program *program;
// What the next program is compiled with: at first the simulator, no tuning, and the test run's own cache.
extern tx_options client_options;
// Every note so far, a line each.
extern char client_notes[4096];

// Frees the program before it, if there was one.
void client_compile(const char *source);
void client_finish(void);

// These open no block, so a compound literal that is bound within one outlives it.
#define OK(call) client_expect_status(call, TX_OK, "", __LINE__)
#define REFUSED(call, status, part) client_expect_status(call, status, part, __LINE__)
void client_expect_status(tx_status actual, tx_status expected, const char *part, int line);

// Binds a vector of f32.
tx_status client_bind(const char *name, tx_memory memory, const float *data, int64_t count);
void client_expect(const char *name, const float *expected, int count);
#define FLOATS(...) (const float[]){__VA_ARGS__}, (int)(sizeof((float[]){__VA_ARGS__}) / sizeof(float))

// Simulated device memory, which the host can touch too.
float *client_device_copy(const float *values, int count);

// In a folder that is removed with all in it when the test ends.
const char *client_path(const char *name);

// Gives the program a cache with nothing in it.
void client_use_new_cache(void);

#define ON_BOTH_DEVICES(suite, name)                   \
  static void suite##_##name(void);                    \
  Test(suite, name##_on_the_cpu) {                     \
    client_options.device = "cpu";                     \
    suite##_##name();                                  \
  }                                                    \
  Test(suite, name##_on_the_gpu) { suite##_##name(); } \
  static void suite##_##name(void)
