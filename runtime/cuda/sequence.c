#include "runtime/cuda/sequence.h"
#include "base/work.h"
#include <math.h>

// Of a loop that data ends: the launches that are made without asking, and those that a caller's graph may
// get.
enum { MOST_BLIND_LAUNCHES = 2048, MOST_CAPTURED_LAUNCHES = 1 << 20, ROUNDS_BETWEEN_WAITS = 16 };

// One loop that is under way.
typedef struct round_frame {
  const struct round_frame *outer;
  const tx_loop *loop;
  int64_t round;
} round_frame;

typedef struct {
  tx_context *context;
  const tx_sequence *sequence;
  CUstream stream;
  bool cannot_wait;
  tx_launch_visitor *visit;
  void *state;
} follower;

// Whether its one kernel runs all rounds.
static bool is_inside_kernel(const tx_plan *plan, const tx_step *loop) {
  const tx_step *step = loop;
  while (step->kind != TX_STEP_KERNEL)
    step = step->body.items;
  return plan->kernels.items[step->kernel]->loop == loop->loop;
}

static int64_t most_rounds(const tx_sequence *sequence, const tx_step *step) {
  bool repeats = step->kind == TX_STEP_LOOP && !is_inside_kernel(sequence->plan, step);
  return repeats ? TX_MAX(tx_evaluate_size(step->loop->bound, sequence->sizes), 0) : 1;
}

static double most_launches(const tx_sequence *sequence, const tx_step *step) {
  double launches = step->kind == TX_STEP_KERNEL;
  TX_EACH (inner, step->body)
    launches += most_launches(sequence, inner);
  return launches * (double)most_rounds(sequence, step);
}

static bool is_worth_watching(const tx_sequence *sequence, const tx_step *step) {
  return step->kind == TX_STEP_LOOP && !tx_is_counted(step->loop) && most_rounds(sequence, step) > 1 &&
         most_launches(sequence, step) > MOST_BLIND_LAUNCHES;
}

static bool is_fixed(const tx_sequence *sequence, tx_steps steps) {
  TX_EACH (step, steps)
    if (is_worth_watching(sequence, step) || !is_fixed(sequence, step->body) ||
        (step->kind == TX_STEP_LOOP && !tx_is_constant(step->loop->bound) &&
         !is_inside_kernel(sequence->plan, step)))
      return false;
  return true;
}

double tx_fixed_launches(const tx_sequence *sequence) {
  const tx_step all = {TX_STEP_BRANCH, .body = sequence->steps};
  return is_fixed(sequence, sequence->steps) ? most_launches(sequence, &all) : INFINITY;
}

static int64_t fetch_scalar(const follower *f, const tx_stage *stage) {
  const tx_gpu *gpu = f->sequence->gpu;
  const tx_buffer *buffer = f->sequence->plan->buffers[stage->id];
  int64_t bytes = 0;
  TX_CUDA(f->context, gpu, cuMemcpyDtoHAsync, &bytes, f->sequence->scratch + buffer->offset, buffer->bytes,
          f->stream);
  TX_CUDA(f->context, gpu, cuStreamSynchronize, f->stream);
  return tx_load_scalar(stage->type, &bytes, 0).integer;
}

// In an outer round that is not to be, an inner loop's own values are not set.
static bool has_ended(const follower *f, const round_frame *frame) {
  for (; frame; frame = frame->outer) {
    const tx_loop *loop = frame->loop;
    if ((loop->condition && !fetch_scalar(f, loop->condition)) ||
        (loop->counter->base && frame->round >= fetch_scalar(f, loop->counter->base)))
      return true;
  }
  return false;
}

static void set_rounds(const tx_launcher *launcher, const round_frame *frame) {
  for (; frame; frame = frame->outer)
    TX_EACH (argument, launcher->code->arguments)
      if (argument->kind == TX_ARGUMENT_ROUND && argument->number == frame->loop->number)
        launcher->values[argument - launcher->code->arguments.items] = (uint64_t)frame->round;
}

static void follow_steps(const follower *f, tx_steps steps, const round_frame *frame);

static void follow_loop(const follower *f, const tx_step *step, const round_frame *outer) {
  bool watches = is_worth_watching(f->sequence, step);
  if (watches && f->cannot_wait && most_launches(f->sequence, step) > MOST_CAPTURED_LAUNCHES)
    tx_fail_at(f->context, step->loop->counter->span, "write the count as in `min(n, 1000)`",
               "a captured stream gets every round that this loop may have, so it needs a smaller bound");
  round_frame frame = {outer, step->loop, 0};
  for (int64_t rounds = most_rounds(f->sequence, step); frame.round < rounds; frame.round++) {
    if (watches && !f->cannot_wait && (frame.round + 1) % ROUNDS_BETWEEN_WAITS == 0 && has_ended(f, &frame))
      return;
    follow_steps(f, step->body, &frame);
  }
}

static void follow_steps(const follower *f, tx_steps steps, const round_frame *frame) {
  TX_EACH (step, steps)
    switch (step->kind) {
    case TX_STEP_KERNEL:
      set_rounds(&f->sequence->launchers[step->kernel], frame);
      f->visit(f->state, &f->sequence->launchers[step->kernel]);
      break;
    case TX_STEP_BRANCH: follow_steps(f, step->body, frame); break;
    case TX_STEP_LOOP: follow_loop(f, step, frame); break;
    }
}

void tx_follow_sequence(tx_context *context, const tx_sequence *sequence, CUstream stream, bool cannot_wait,
                        tx_launch_visitor *visit, void *state) {
  follow_steps(&(follower){context, sequence, stream, cannot_wait, visit, state}, sequence->steps, NULL);
}
