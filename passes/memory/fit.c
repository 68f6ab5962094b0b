// Chooses among plans. If the plain one does not fit, it is tried with recomputation, and so are plans whose
// largest tensors are cut into ever smaller chunks. The fastest that fits is taken, or else the smallest.
#include "passes/memory/fit.h"
#include "passes/passes.h"
#include <math.h>
#include <stdlib.h>

enum {
  STEP = 4,           // between one size of chunk and the next
  CHUNKS_IN_ROOM = 3, // a tensor, its gradient and whatever else is live
  MOST_FIRST_CHUNKS = 8,
  MOST_CHUNKS_OF_LOOPS = 128, // each has a checkpoint, so more would save little
  TOP_SHARE = 3,              // of the largest tensor; those that are smaller are cut only if all else fails
  SMALL_SHARE = 16,           // of the scratch, below which smaller chunks would gain little
};

// A tensor this large is cut even if there is room for it, where that frees much for next to no time: the
// rest of the GPU's memory is of use to its owner.
static const double HUGE_BYTES = 0x1p31, FREE_SLOWDOWN = 1.02, WORTHWHILE_SHARE = 0.92;

// Smaller chunks are given up once they no longer leave less than this of what a plan took.
static const double PROGRESS = 0.97;

typedef struct {
  const tx_stage *tensor; // of the program's own graph
  double bytes;
} stored_tensor;

typedef struct {
  tx_plan model; // what tx_plan_with takes
  tx_context *context;
  double limit;
  TX_VECTOR(stored_tensor) stored; // by the plain plan, the largest first
  tx_plan *best;
} fitter;

static double bytes_of(const tx_plan *plan) { return tx_footprint_of(plan).total; }
static double room_for_scratch(const fitter *fitter, const tx_plan *plan) {
  return fitter->limit - (bytes_of(plan) - (double)plan->scratch_bytes);
}

void tx_give_up_prepacking(tx_plan *plan) {
  TX_EACH (stage, plan->graph->stages)
    (*stage)->prepacked = false;
  TX_PUSH(plan->graph->context, plan->economies, (tx_site){.message = "no weights are prepacked"});
}

// ---- What to cut

// A repacked operand goes by its product, so it is that product's operand which must be cut.
static const tx_stage *tensor_behind(tx_graph *graph, const tx_stage *stage) {
  const tx_stage *largest = stage->origin;
  tx_stages inputs = tx_stage_elements(largest) < tx_stage_elements(stage) / 2
                         ? tx_stage_inputs(graph, largest)
                         : (tx_stages){0};
  TX_EACH (input, inputs)
    largest = (*input)->body && tx_stage_elements(*input) > tx_stage_elements(largest) ? *input : largest;
  return tx_stage_elements(largest) >= tx_stage_elements(stage) / 2 ? largest : NULL;
}

static int largest_first(const void *first, const void *second) {
  const stored_tensor *a = first, *b = second;
  return a->bytes != b->bytes ? (a->bytes > b->bytes ? -1 : 1) : a->tensor->id - b->tensor->id;
}

static void list_stored(fitter *fitter, const tx_plan *plain) {
  tx_graph *original = tx_graph_layer(fitter->context, fitter->model.graph);
  TX_EACH (kernel, plain->kernels)
    TX_EACH (store, (*kernel)->stores) {
      const tx_buffer *buffer = plain->buffers[store->stage->id];
      const tx_stage *tensor = buffer->home == TX_HOME_SCRATCH && store->stage->origin
                                   ? tensor_behind(original, store->stage)
                                   : NULL;
      if (tensor)
        TX_PUSH(fitter->context, fitter->stored, (stored_tensor){tensor, (double)buffer->bytes});
    }
  if (fitter->stored.count > 1)
    qsort(fitter->stored.items, (size_t)fitter->stored.count, sizeof(stored_tensor), largest_first);
}

static double largest_stored(const fitter *fitter) {
  return fitter->stored.count > 0 ? fitter->stored.items->bytes : 0;
}

// Chunks have sizes that are powers of the step, so that every limit meets the same plans.
static double chunk_bytes_within(double most) {
  double bytes = 1;
  while (bytes * STEP <= most)
    bytes *= STEP;
  return bytes;
}

static double first_chunk_bytes(const fitter *fitter, double room) {
  double largest = largest_stored(fitter);
  return chunk_bytes_within(TX_MAX(TX_MIN(largest / 2, room / CHUNKS_IN_ROOM), largest / MOST_FIRST_CHUNKS));
}

// How many of the stored tensors are nearly as large as the first.
static int count_largest(const fitter *fitter) {
  int count = 0;
  TX_EACH (stored, fitter->stored)
    count += stored->bytes * TOP_SHARE >= largest_stored(fitter);
  return count;
}

// Of the first `count` stored tensors.
static tx_plan *plan_in_chunks(const fitter *fitter, tx_economies economies, int count, double chunk_bytes) {
  for (int k = 0; k < count && fitter->stored.items[k].bytes > chunk_bytes; k++) {
    double chunks = TX_MIN(ceil(fitter->stored.items[k].bytes / chunk_bytes), TX_MOST_CHUNKS);
    TX_PUSH(fitter->context, economies.cuts, (tx_wanted_cut){fitter->stored.items[k].tensor, (int)chunks});
  }
  return tx_plan_with(fitter->context, &fitter->model, &economies);
}

// ---- Choosing

static bool fits(const fitter *fitter, const tx_plan *plan) { return bytes_of(plan) <= fitter->limit; }

static void consider(fitter *fitter, tx_plan *plan) {
  if (!fits(fitter, plan) && plan->scratch_bytes > 0 &&
      plan->graph->loops.count == 0) // it knows of no rounds

    tx_recompute(plan, room_for_scratch(fitter, plan));
  const tx_plan *best = fitter->best;
  if (!best || (fits(fitter, best) && fits(fitter, plan) ? tx_run_time(plan) < tx_run_time(best)
                                                         : bytes_of(plan) < bytes_of(best)))
    fitter->best = plan;
}

// Tries ever smaller chunks. `first` is the plan for the first size, or NULL if there is none yet.
static void descend(fitter *fitter, tx_economies economies, int count, double chunk_bytes, tx_plan *first) {
  double before = INFINITY,
         most = fitter->model.graph->loops.count > 0 ? MOST_CHUNKS_OF_LOOPS : TX_MOST_CHUNKS;
  while (largest_stored(fitter) > chunk_bytes && largest_stored(fitter) / chunk_bytes <= most) {
    tx_plan *plan = first ? first : plan_in_chunks(fitter, economies, count, chunk_bytes);
    consider(fitter, plan);
    if (fits(fitter, fitter->best) ||
        (double)plan->scratch_bytes > TX_MIN(PROGRESS * before, SMALL_SHARE * chunk_bytes))
      return;
    before = (double)plan->scratch_bytes;
    chunk_bytes /= STEP;
    first = NULL;
  }
}

// `usual` is the plan in chunks of the size that no limit asks for, or NULL.
static void search(fitter *fitter, tx_economies economies, tx_plan *plain, tx_plan *usual) {
  double chunk_bytes = first_chunk_bytes(fitter, room_for_scratch(fitter, plain));
  int count = count_largest(fitter);
  consider(fitter, plain);
  descend(fitter, economies, count, chunk_bytes,
          chunk_bytes == first_chunk_bytes(fitter, INFINITY) ? usual : NULL);
  if (fits(fitter, fitter->best) || count == fitter->stored.count)
    return;
  chunk_bytes = TX_MIN(chunk_bytes, chunk_bytes_within(fitter->stored.items[count].bytes / 2));
  if ((double)fitter->best->scratch_bytes <= SMALL_SHARE * fitter->stored.items[count].bytes)
    descend(fitter, economies, fitter->stored.count, chunk_bytes, NULL);
}

// A partial sum or a triangle only saves arithmetic, so the largest are given up until the rest fit.
static void give_up_extras(fitter *fitter, const tx_plan *plain) {
  while (!fits(fitter, fitter->best) && plain->graph->largest_extra > 0) {
    tx_economies economies = {.extra_limit = plain->graph->largest_extra / 2};
    tx_plan *plan = tx_plan_with(fitter->context, &fitter->model, &economies);
    search(fitter, economies, plan, NULL);
    plain = plan;
  }
}

static bool is_a_bargain(const tx_plan *plan, const tx_plan *plain) {
  return plan && tx_run_time(plan) <= FREE_SLOWDOWN * tx_run_time(plain) &&
         bytes_of(plan) <= WORTHWHILE_SHARE * bytes_of(plain);
}

tx_plan *tx_plan_graph(tx_context *context, const tx_graph *graph, const tx_variant *variant,
                       const tx_template *const *templates) {
  fitter fitter = {{.graph = (tx_graph *)graph, .variant = *variant, .templates = templates},
                   context,
                   .limit = variant->memory_limit ? (double)variant->memory_limit : INFINITY};
  tx_plan *plain = tx_plan_with(context, &fitter.model, &(tx_economies){0});
  if (!fits(&fitter, plain) || (double)plain->scratch_bytes > HUGE_BYTES)
    list_stored(&fitter, plain);
  tx_plan *usual = largest_stored(&fitter) > HUGE_BYTES && graph->loops.count == 0
                       ? plan_in_chunks(&fitter, (tx_economies){0}, count_largest(&fitter),
                                        first_chunk_bytes(&fitter, INFINITY))
                       : NULL;
  tx_plan *preferred = is_a_bargain(usual, plain) ? usual : plain;
  if (fits(&fitter, preferred) || tx_footprint_of(plain).tensors > fitter.limit)
    return tx_finish_plan(preferred);
  search(&fitter, (tx_economies){0}, plain, usual);
  tx_economies unpacked = {.never_prepacks = true};
  if (!fits(&fitter, fitter.best) && plain->prepacked_bytes > 0)
    search(&fitter, unpacked, tx_plan_with(context, &fitter.model, &unpacked), NULL);
  give_up_extras(&fitter, plain);
  return tx_finish_plan(fitter.best);
}
