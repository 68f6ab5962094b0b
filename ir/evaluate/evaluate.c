// Computes the stages that the results need, one after another, and holds each in memory until its last
// reader is done. The whole run is planned first, so a program that is too large is refused before any work.
// A composite is computed as its body says, one inner stage after another.
#include "ir/evaluate/evaluate.h"
#include "base/machine.h"
#include "base/work.h"
#include "ir/evaluate/loop_nest.h"
#include "ir/lanes.h"
#include "ir/loop/loop.h"
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_MINUTES = 5, STRIPS_PER_COPIER = 256, UNTIL_THE_END = INT_MAX };

static const char SMALLER_SIZES[] = "make the sizes smaller with -D NAME=VALUE";

typedef struct {
  int last_reader;     // a stage's id, UNTIL_THE_END for a result, or 0 if nothing needs it
  tx_stages expiring;  // those whose last reader it is
  tx_routine *routine; // NULL unless it is to be computed
  bool in_place;       // an update that takes over the memory of its base
  void *owned;         // its storage's data, if that is ours to free
} stage_state;

typedef struct {
  tx_graph *graph; // a layer over the caller's
  const tx_evaluation *evaluation;
  tx_host_tensor *storage; // by stage id
  stage_state *states;     // likewise
  int workers;
  const tx_routine *routine; // that is running
} evaluator;

typedef struct {
  const tx_host_tensor *from;
  tx_dtype type;
  void *to;
} copy_job;

static double bytes_of(const tx_host_tensor *storage) {
  return storage->elements * tx_type_bytes(storage->type);
}

static tx_host_tensor describe_storage(const tx_evaluation *evaluation, const tx_stage *stage) {
  tx_host_tensor storage = {.type = tx_is_float(stage->type) ? TX_F64 : stage->type, .rank = stage->rank};
  if (stage->kind == TX_STAGE_PARAMETER) {
    storage.type = stage->type;
    storage.data = (void *)evaluation->parameters[stage->parameter];
  } else if (stage->kind == TX_STAGE_TABLE) {
    storage.type = tx_is_float(stage->type) ? TX_F64 : TX_I64;
    storage.data = (void *)stage->table;
  }
  for (int k = 0; k < stage->rank; k++) {
    int64_t extent = tx_evaluate_size(stage->shape[k], evaluation->sizes);
    storage.shape[k] = TX_MAX(extent, 0);
  }
  storage.elements = tx_volume(storage.shape, stage->rank);
  int64_t stride = storage.elements > 0;
  for (int k = stage->rank - 1; k >= 0; k--) {
    storage.strides[k] = stride;
    stride = tx_wrapping_multiply(stride, storage.shape[k]);
  }
  return storage;
}

static bool is_ours(const tx_stage *stage) { return stage->body || stage->loop; }

static bool can_update_in_place(const evaluator *run, const tx_routine *routine) {
  const tx_stage *stage = routine->stage;
  if (stage->kind != TX_STAGE_UPDATE || !is_ours(stage->base) ||
      run->states[stage->base->id].last_reader != stage->id)
    return false;
  TX_EACH (instruction, routine->instructions)
    if (instruction->node->op == TX_OP_READ && instruction->node->stage == stage->base)
      return false;
  return true;
}

static int end_of(const tx_loop *loop) { return loop->exits.items[loop->exits.count - 1]->id; }

// What a loop reads from outside must last through all its rounds, and what a round leaves until that ends.
static void note_reader(evaluator *run, const tx_stage *input, const tx_stage *reader) {
  const tx_loop *loop = tx_is_exit(reader) ? reader->loop : NULL,
                *around = tx_outlasts(input, reader->runs_in);
  int *last = &run->states[input->id].last_reader;
  *last = TX_MAX(*last, around ? end_of(around) : loop ? end_of(loop) : reader->id);
}

static void plan(evaluator *run) {
  TX_EACH (stage, run->graph->stages)
    run->storage[(*stage)->id] = describe_storage(run->evaluation, *stage);
  TX_EACH (result, run->graph->results)
    run->states[result->stage->id].last_reader = UNTIL_THE_END;
  if (run->graph->requirement)
    run->states[run->graph->requirement->id].last_reader = UNTIL_THE_END;
  for (int id = run->graph->stages.count - 1; id >= 0; id--) {
    tx_stage *stage = run->graph->stages.items[id];
    stage_state *own = &run->states[id];
    if (stage->kind == TX_STAGE_COUNTER || (stage->loop && stage == stage->loop->condition))
      own->last_reader = UNTIL_THE_END;
    if (is_ours(stage) && own->last_reader && own->last_reader != UNTIL_THE_END)
      TX_PUSH(run->graph->context, run->states[own->last_reader].expiring, stage);
    if (stage->loop && stage->base)
      note_reader(run, stage->base, stage);
    if (!own->last_reader || !stage->body)
      continue;
    tx_stages inputs = tx_stage_dependencies(run->graph, stage);
    TX_EACH (input, inputs)
      note_reader(run, *input, stage);
    own->routine = tx_routine_new(run->graph, stage, run->storage, run->evaluation->sizes);
    own->in_place = can_update_in_place(run, own->routine);
  }
}

static void refuse_if_too_big(const evaluator *run) {
  double held = 0, limit = tx_machine_memory();
  TX_EACH (parameter, run->graph->parameters)
    held += bytes_of(&run->storage[parameter->stage->id]);
  TX_EACH (result, run->graph->results)
    held +=
        result->state < 0 ? run->storage[result->stage->id].elements * tx_type_bytes(result->stage->type) : 0;
  double peak = held;
  const tx_stage *largest = NULL;
  for (int id = 0; id < run->graph->stages.count; id++) {
    const stage_state *own = &run->states[id];
    const tx_stage *stage = run->graph->stages.items[id];
    if (!own->routine && !stage->loop)
      continue;
    if (!largest || bytes_of(&run->storage[id]) > bytes_of(&run->storage[largest->id]))
      largest = stage;
    held += bytes_of(&run->storage[id]);
    peak = fmax(peak, held - (own->in_place ? bytes_of(&run->storage[id]) : 0));
    TX_EACH (input, own->expiring)
      held -= bytes_of(&run->storage[(*input)->id]);
  }
  if (largest && peak > limit)
    tx_fail_at(run->graph->context, largest->span, SMALLER_SIZES,
               "the program is too large for the reference evaluator: it needs %.4g GB of memory, and this "
               "machine has %.4g GB",
               peak / 1e9, limit / 1e9);
}

static void refuse_if_too_slow(const evaluator *run) {
  double minutes = 0;
  const tx_routine *slowest = NULL;
  for (int id = 0; id < run->graph->stages.count; id++) {
    const tx_routine *routine = run->states[id].routine;
    if (!routine)
      continue;
    minutes += tx_repetitions(routine->stage->runs_in) * routine->nanoseconds /
               tx_routine_workers(routine, run->workers) / 60e9;
    slowest = slowest && slowest->nanoseconds >= routine->nanoseconds ? slowest : routine;
  }
  if (slowest && minutes > LONGEST_MINUTES)
    tx_fail_at(run->graph->context, slowest->stage->span, SMALLER_SIZES,
               "the program is too large for the reference evaluator: it would take about %.3g minutes",
               minutes);
}

static void *allocate(const evaluator *run, double bytes) {
  void *memory = malloc((size_t)bytes + 1);
  if (!memory)
    tx_fail(run->graph->context, TX_ERROR_MEMORY, "the reference evaluator is out of memory\nhint: %s",
            SMALLER_SIZES);
  return memory;
}

static void release(void **memory) {
  free(*memory);
  *memory = NULL;
}

static void release_all(void *argument) {
  evaluator *run = argument;
  for (int id = 0; id < run->graph->stages.count; id++)
    release(&run->states[id].owned);
}

static void copy_strips(void *state, int worker, int64_t begin, int64_t end) {
  const copy_job *job = state;
  (void)worker;
  for (int64_t first = begin * TX_MAX_STRIP; first < end * TX_MAX_STRIP; first += TX_MAX_STRIP) {
    tx_scalar lanes[TX_MAX_STRIP];
    int count = (int)TX_MIN(TX_MAX_STRIP, (int64_t)job->from->elements - first);
    tx_lanes_load(job->from->type, job->from->data, first, 1, lanes, count);
    tx_lanes_store(job->type, job->to, first, 1, lanes, count);
  }
}

static void copy_as(const evaluator *run, const tx_host_tensor *from, tx_dtype type, void *to) {
  int64_t strips = ((int64_t)from->elements + TX_MAX_STRIP - 1) / TX_MAX_STRIP;
  if (type != from->type)
    tx_parallel_for(copy_strips, &(copy_job){from, type, to}, strips,
                    (int)TX_MIN(run->workers, strips / STRIPS_PER_COPIER + 1));
  else if (strips > 0 && to != from->data)
    memcpy(to, from->data, (size_t)bytes_of(from));
}

static void make_room(evaluator *run, const tx_stage *stage) {
  stage_state *own = &run->states[stage->id];
  tx_host_tensor *storage = &run->storage[stage->id];
  release(&own->owned); // of the round before
  if (own->in_place) {
    storage->data = own->owned = run->states[stage->base->id].owned;
    run->states[stage->base->id].owned = NULL;
    return;
  }
  storage->data = own->owned = allocate(run, bytes_of(storage));
  if (stage->kind == TX_STAGE_UPDATE)
    copy_as(run, &run->storage[stage->base->id], storage->type, storage->data);
}

static void run_routine(tx_context *scratch, void *argument) {
  const evaluator *run = argument;
  tx_run_routine(scratch, run->routine, tx_routine_workers(run->routine, run->workers),
                 run->graph->sites.items);
}

static void expire(evaluator *run, int id) {
  TX_EACH (input, run->states[id].expiring)
    release(&run->states[(*input)->id].owned);
}

static void compute(evaluator *run, const tx_routine *routine) {
  const tx_stage *stage = routine->stage;
  run->routine = routine;
  make_room(run, stage);
  if (!stage->taken || *(const bool *)run->storage[stage->taken->id].data)
    tx_scoped(run->graph->context, run_routine, run);
  else if (stage->kind != TX_STAGE_UPDATE)
    memset(run->storage[stage->id].data, 0, (size_t)bytes_of(&run->storage[stage->id]));
  expire(run, stage->id);
}

// ---- Loops

// The stage takes over memory, and frees what it had.
static void give(evaluator *run, const tx_stage *stage, void *memory) {
  release(&run->states[stage->id].owned);
  run->storage[stage->id].data = run->states[stage->id].owned = memory;
}

static void move(evaluator *run, const tx_stage *from, const tx_stage *to) {
  give(run, to, run->states[from->id].owned);
  run->states[from->id].owned = NULL;
}

static void copy_base(evaluator *run, const tx_stage *stage) {
  const tx_host_tensor *storage = &run->storage[stage->id];
  give(run, stage, allocate(run, bytes_of(storage)));
  copy_as(run, &run->storage[stage->base->id], storage->type, storage->data);
}

static void begin_exit(evaluator *run, const tx_stage *exit) {
  if (exit->twin) {
    copy_base(run, exit->twin);
    return;
  }
  give(run, exit, allocate(run, bytes_of(&run->storage[exit->id])));
  memset(run->storage[exit->id].data, 0, (size_t)bytes_of(&run->storage[exit->id]));
}

static void add_to_stack(evaluator *run, const tx_stage *stack, int64_t round) {
  const tx_host_tensor *to = &run->storage[stack->id];
  tx_host_tensor run_of_elements = run->storage[stack->base->id];
  int64_t rounds = to->shape[stack->axis], length = to->strides[stack->axis],
          position = stack->is_reversed ? rounds - 1 - round : round;
  const char *from = run_of_elements.data;
  int64_t runs = length ? (int64_t)run_of_elements.elements / length : 0;
  run_of_elements.elements = (double)length;
  for (int64_t k = 0; k < runs; k++) {
    run_of_elements.data = (char *)from + k * length * tx_type_bytes(run_of_elements.type);
    copy_as(run, &run_of_elements, to->type,
            (char *)to->data + (k * rounds + position) * length * tx_type_bytes(to->type));
  }
}

// So that a round which updates a few elements of a large tensor does not copy it.
static bool may_take_base(const tx_loop *loop, const tx_stage *final) {
  int takers = 0;
  TX_EACH (exit, loop->exits)
    takers += (*exit)->base == final->base;
  return takers == 1 && final->base->body && final->base->runs_in == loop;
}

// One carried value may be left for another, so all are set aside before any is replaced.
static void end_round(evaluator *run, const tx_loop *loop, int64_t round) {
  TX_EACH (exit, loop->exits)
    if (!(*exit)->twin)
      add_to_stack(run, *exit, round);
    else if (may_take_base(loop, *exit))
      move(run, (*exit)->base, *exit);
    else
      copy_base(run, *exit);
  TX_EACH (exit, loop->exits)
    if ((*exit)->twin)
      move(run, *exit, (*exit)->twin);
}

static void compute_between(evaluator *run, int first, int end);

static void run_loop(evaluator *run, const tx_loop *loop) {
  const tx_stage *counter = loop->counter;
  int64_t count = tx_evaluate_size(loop->bound, run->evaluation->sizes);
  if (counter->base)
    count = TX_MIN(count, *(const int64_t *)run->storage[counter->base->id].data);
  give(run, counter, allocate(run, sizeof count));
  TX_EACH (exit, loop->exits)
    begin_exit(run, *exit);
  for (int64_t round = 0; round < count; round++) {
    if (loop->condition && !*(const bool *)run->storage[loop->condition->id].data)
      break;
    *(int64_t *)run->storage[counter->id].data = round;
    compute_between(run, counter->id + 1, loop->exits.items[0]->id);
    end_round(run, loop, round);
  }
  TX_EACH (exit, loop->exits)
    if ((*exit)->twin)
      move(run, (*exit)->twin, *exit);
  expire(run, end_of(loop));
}

static void compute_between(evaluator *run, int first, int end) {
  for (int id = first; id < end; id++) {
    const tx_stage *stage = run->graph->stages.items[id];
    if (run->states[id].routine)
      compute(run, run->states[id].routine);
    if (stage->kind == TX_STAGE_COUNTER) {
      run_loop(run, stage->loop);
      id = end_of(stage->loop);
    }
  }
}

// ---- The whole run

// The old value of a state may itself be a result, and must outlast the writing of the new one.
static void set_aside_old_states(evaluator *run) {
  TX_EACH (result, run->graph->results) {
    if (result->state < 0)
      continue;
    const tx_stage *old = run->graph->parameters.items[result->state].stage;
    stage_state *own = &run->states[old->id];
    tx_host_tensor *storage = &run->storage[old->id];
    if (own->last_reader == UNTIL_THE_END && result->stage != old) {
      own->owned = allocate(run, bytes_of(storage));
      copy_as(run, storage, storage->type, own->owned);
      storage->data = own->owned;
    }
  }
}

void tx_evaluate(tx_context *context, const tx_graph *graph, const tx_evaluation *evaluation) {
  evaluator *run = TX_NEW(context, evaluator);
  *run = (evaluator){.graph = tx_graph_layer(context, graph),
                     .evaluation = evaluation,
                     .storage = TX_NEW_ARRAY(context, tx_host_tensor, graph->stages.count),
                     .states = TX_NEW_ARRAY(context, stage_state, graph->stages.count),
                     .workers = tx_machine_workers()};
  tx_defer(context, release_all, run);
  plan(run);
  refuse_if_too_big(run);
  refuse_if_too_slow(run);
  compute_between(run, 0, graph->stages.count);
  set_aside_old_states(run);
  for (int k = 0; k < graph->results.count; k++) {
    const tx_stage *stage = graph->results.items[k].stage;
    copy_as(run, &run->storage[stage->id], stage->type, evaluation->results[k]);
  }
  release_all(run);
}
