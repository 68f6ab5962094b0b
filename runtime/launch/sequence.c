#include "runtime/launch/sequence.h"
#include "base/work.h"

// Of a loop that data ends: the launches that are made without asking, and those that a caller's graph may
// get.
enum { MOST_BLIND_LAUNCHES = 2048, MOST_CAPTURED_LAUNCHES = 1 << 20, ROUNDS_BETWEEN_WAITS = 16 };

typedef struct {
  tx_context *context;
  const tx_sequence *sequence;
  CUstream stream;
  bool cannot_wait;
  tx_launch_visitor *visit;
  void *state;
  bool begun;
} follower;

static int64_t most_rounds(const tx_sequence *sequence, const tx_step *step) {
  return tx_has_rounds(sequence->plan, step) ? TX_MAX(tx_evaluate_size(step->loop->bound, sequence->sizes), 0)
                                             : 1;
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
static bool has_ended(const follower *f, const tx_round *round) {
  for (; round; round = round->outer) {
    const tx_loop *loop = round->loop;
    if ((loop->condition && !fetch_scalar(f, loop->condition)) ||
        (loop->counter->base && round->number >= fetch_scalar(f, loop->counter->base)))
      return true;
  }
  return false;
}

static void follow_kernel(follower *f, int number, const tx_round *round) {
  const tx_launcher *launcher = &f->sequence->launchers[number];
  if (launcher->code->is_collective) {
    tx_launch_collective(f->context, f->sequence->collectives, number, launcher, f->stream);
    return;
  }
  tx_launcher_set_rounds(launcher, round, 0);
  f->begun = f->visit(f->state, launcher, f->begun);
  tx_launcher_set_rounds(launcher, NULL, 0);
}

// A kernel that starts early waits only for the kernel before it.
static void follow_await(follower *f, int number) {
  tx_await_collective(f->context, f->sequence->collectives, number, f->stream);
  f->begun = false;
}

static void follow_steps(follower *f, tx_steps steps, const tx_round *round);

static void follow_loop(follower *f, const tx_step *step, const tx_round *outer) {
  bool watches = is_worth_watching(f->sequence, step);
  if (watches && f->cannot_wait && most_launches(f->sequence, step) > MOST_CAPTURED_LAUNCHES)
    tx_fail_at(f->context, step->loop->counter->span, "write the count as in `min(n, 1000)`",
               "a captured stream gets every round that this loop may have, so it needs a smaller bound");
  tx_round round = {outer, step->loop, 0, false};
  for (int64_t rounds = most_rounds(f->sequence, step); round.number < rounds; round.number++) {
    if (watches && !f->cannot_wait && (round.number + 1) % ROUNDS_BETWEEN_WAITS == 0 && has_ended(f, &round))
      return;
    follow_steps(f, step->body, &round);
  }
}

static void follow_steps(follower *f, tx_steps steps, const tx_round *round) {
  TX_EACH (step, steps)
    switch (step->kind) {
    case TX_STEP_KERNEL: follow_kernel(f, step->kernel, round); break;
    case TX_STEP_BRANCH: follow_steps(f, step->body, round); break;
    case TX_STEP_LOOP: follow_loop(f, step, round); break;
    case TX_STEP_AWAIT: follow_await(f, step->kernel); break;
    }
}

void tx_follow_sequence(tx_context *context, const tx_sequence *sequence, CUstream stream, bool cannot_wait,
                        tx_launch_visitor *visit, void *state) {
  follow_steps(&(follower){context, sequence, stream, cannot_wait, visit, state, false}, sequence->steps,
               NULL);
}
