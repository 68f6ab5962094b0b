// Times kernels as a program would meet them, with nothing of theirs in L2. Subjects are timed in turn, round
// after round, so that a drifting clock treats all alike.
#pragma once

#include "runtime/cuda/compiler.h"
#include "runtime/launch/graph.h"

enum { TX_MOST_SAMPLES = 41 };

// Kernels that are timed as one.
typedef struct {
  const tx_launcher *launcher; // one,
  const tx_sequence *sequence; // or else a whole run
  tx_cuda_graph *cuda_graph;   // of those, or NULL
  double bytes;                // that they move
  void (*rewind)(void *);      // NULL, or what comes before each launch
  void *argument;
  bool retired; // takes no part in further rounds
  CUevent start, end;
  float samples[TX_MOST_SAMPLES]; // microseconds, sorted
  int sample_count;
} tx_subject;

// Start one with its first three fields. It keeps what it needs on the GPU in `context`.
typedef struct {
  tx_context *context;
  tx_gpu *gpu;
  tx_compiler *compiler;
  tx_launcher flush;
} tx_stopwatch;

// Readies it for subjects that move this many bytes.
void tx_stopwatch_prepare(tx_stopwatch *watch, double bytes);

// Adds a sample to each subject, which must have room for it. The first launches a subject exactly once.
void tx_time_round(tx_stopwatch *watch, tx_subject *subjects, int count);
void tx_add_sample(tx_subject *subject, float microseconds);

// The mean of the middle half of the samples: as deaf to outliers as a median, but finer than the GPU's
// timer.
double tx_typical_time(const tx_subject *subject);

// The one kernel that timing needs of its own.
extern const char tx_stopwatch_source[];
