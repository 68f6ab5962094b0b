// A context for each test: `TestSuite(name, .fini = test_release);`, then use `&test_context`.
#pragma once

#include "base/context.h"

extern tx_context test_context;
void test_release(void);

// Runs body(argument) under tx_protect in that context, and fails the test with the message if it fails.
void test_must_succeed(void (*body)(void *), void *argument);
