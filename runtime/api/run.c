// Launching, waiting and fetching. A launch of a ready program is a few tests and then the driver's own
// calls.
#include "ir/evaluate/evaluate.h"
#include "runtime/program/program.h"
#include <string.h>

// A kernel tells only the site and the subscript. Gives -1 if the site's checks disagree on the extent.
static int64_t extent_at(tx_context *context, const tx_specialisation *lowered, int site) {
  tx_graph scratch = {.context = context, .node_count = lowered->graph->node_count};
  int64_t extent = -1;
  TX_EACH (stage, lowered->graph->stages) {
    tx_exprs nodes = tx_stage_nodes(&scratch, *stage);
    TX_EACH (node, nodes) {
      if ((*node)->op != TX_OP_CHECK || (*node)->number != site)
        continue;
      tx_expr limit = (*node)->operands[3];
      if (limit->contents & ~(unsigned)TX_HAS_SIZE ||
          (extent >= 0 && extent != tx_evaluate_size(limit, lowered->run_sizes)))
        return -1;
      extent = tx_evaluate_size(limit, lowered->run_sizes);
    }
  }
  return extent;
}

// For when no run is under way.
static void report_fault(tx_program *program) {
  program->pending = false;
  if (!program->fault || program->fault->site == 0)
    return;
  tx_context *context = program->context;
  tx_fault fault = *program->fault;
  *program->fault = (tx_fault){0};
  TX_EACH (output, program->outputs)
    (*output)->owed = 0;
  const tx_specialisation *lowered = program->lowered;
  int site = fault.site - 1;
  if (site < 0 || site >= lowered->graph->sites.count)
    TX_BUG(context, "a kernel reported the check %d, which does not exist", site);
  tx_site_fail(context, &lowered->graph->sites.items[site], fault.subscript,
               extent_at(context, lowered, site));
}

static void check_run(tx_program *program, CUresult result) {
  if (result != CUDA_SUCCESS)
    tx_gpu_fail(program->context, &program->gpu, result, "the run");
}

// ---- Outputs in host memory
//
// A run on the GPU leaves them in the program's storage. They are handed over by whatever waits next, and
// a call that would lose track of them waits first.

static void copy_out(tx_program *program, void *to, const tx_binding *binding, size_t bytes) {
  if (tx_on_gpu(program))
    tx_gpu_download(program->context, &program->gpu, to, binding->address, bytes);
  else if (bytes > 0)
    memmove(to, (const void *)binding->address, bytes);
}

static bool is_written(const tx_program *program, const tx_binding *output) {
  return program->runs > output->written_after;
}

static bool has_host_outputs(const tx_program *program) {
  TX_EACH (output, program->outputs)
    if ((*output)->origin == TX_FROM_HOST)
      return true;
  return false;
}

static void owe(tx_binding *output) { output->owed = TX_MAX(output->owed, output->bytes); }

static void owe_outputs(tx_program *program) {
  TX_EACH (output, program->outputs)
    if ((*output)->origin == TX_FROM_HOST && program->capturing)
      (*output)->replayed = true;
    else if ((*output)->origin == TX_FROM_HOST)
      owe(*output);
}

// Outputs that fit the staging follow the run on its stream, so that one wait serves for all. Gives where
// they will lie, one after another, or NULL.
static const char *stage_outputs(tx_program *program, CUstream stream) {
  size_t total = 0;
  TX_EACH (output, program->outputs)
    total += (*output)->owed;
  if (total == 0 || total > TX_STAGED_BYTES)
    return NULL;
  char *staged = tx_gpu_borrow_staging(program->context, &program->gpu, total), *next = staged;
  TX_EACH (output, program->outputs) {
    size_t bytes = (*output)->owed;
    if (bytes > 0)
      check_run(program, program->gpu.driver.cuMemcpyDtoHAsync(next, (*output)->address, bytes, stream));
    next += bytes;
  }
  return staged;
}

static void deliver_outputs(tx_program *program, const char *staged) {
  size_t offset = 0;
  TX_EACH (output, program->outputs) {
    size_t bytes = (*output)->owed;
    if (bytes > 0 && staged)
      memcpy((*output)->data, staged + offset, bytes);
    else if (bytes > 0)
      copy_out(program, (*output)->data, *output, bytes);
    offset += bytes;
    (*output)->owed = 0;
  }
}

// ---- Runs

// It waits for the whole context, since the stream of the run may be gone by now.
void tx_require_idle(tx_program *program) {
  if (!tx_on_gpu(program))
    return;
  if (program->capturing)
    TX_REFUSE(
        program->context, TX_ERROR_USAGE,
        "the stream is being captured, so tx_prepare must come first, with these shapes and alignments");
  tx_gpu_enter(program->context, &program->gpu);
  if (program->pending)
    check_run(program, program->gpu.driver.cuCtxSynchronize());
  report_fault(program);
  deliver_outputs(program, NULL);
}

void tx_evaluate_lowered(tx_context *context, void *lowered) {
  const tx_specialisation *tensors = lowered;
  const tx_graph *graph = tensors->graph;
  const void **parameters = TX_NEW_ARRAY(context, const void *, graph->parameters.count);
  void **results = TX_NEW_ARRAY(context, void *, graph->results.count);
  for (int p = 0; p < graph->parameters.count; p++)
    parameters[p] = (const void *)tensors->parameters[p]->address;
  for (int r = 0; r < graph->results.count; r++)
    results[r] = (void *)tensors->results[r]->address;
  tx_evaluate(context, graph, &(tx_evaluation){tensors->run_sizes, parameters, results});
}

void tx_upload_inputs(tx_program *program, CUstream stream) {
  const tx_specialisation *lowered = program->lowered;
  for (int k = 0; k < lowered->upload_count; k++) {
    const tx_binding *input = lowered->uploads[k];
    if (program->capturing)
      TX_REFUSE(program->context, TX_ERROR_USAGE, "a run cannot be captured while `%s` is in host memory",
                input->name);
    tx_gpu_upload(program->context, &program->gpu, input->address, input->data, input->bytes, stream);
  }
}

static void notice_capture(tx_program *program, CUstream stream) {
  unsigned status = CU_STREAM_CAPTURE_STATUS_NONE;
  tx_use_device(program);
  if (tx_on_gpu(program))
    TX_CUDA(program->context, &program->gpu, cuStreamIsCapturing, stream, &status);
  program->capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
}

static bool prepacked_are_due(const tx_program *program) {
  return tx_prepacked_are_due(program, program->lowered->current);
}

static void launch_singly(tx_program *program, int first, int end, CUstream stream) {
  const tx_executable *kernels = program->lowered->current;
  for (int k = first; k < end; k++) {
    tx_range_open(&program->profiler, kernels->labels ? kernels->labels[k] : NULL);
    tx_launch_all(program->context, &program->gpu, &kernels->launchers[k], 1, stream);
    tx_range_close(&program->profiler);
  }
}

static void launch_run(tx_program *program, CUstream stream) {
  const tx_executable *kernels = program->lowered->current;
  if (kernels->labels)
    launch_singly(program, 0, kernels->plan->launches, stream);
  else if (program->capturing ||
           !tx_cuda_graph_launch(program->context, &program->gpu, kernels->cuda_graph, stream))
    tx_launch_all(program->context, &program->gpu, kernels->launchers, kernels->plan->launches, stream);
}

// A graph that is being captured may never be replayed, so they stay due.
static void launch_prepacked(tx_program *program, CUstream stream) {
  tx_executable *kernels = program->lowered->current;
  const tx_plan *plan = kernels->plan;
  launch_singly(program, plan->launches, plan->kernels.count, stream);
  if (program->capturing)
    program->lowered->captured_for = program->weight_bindings;
  else
    kernels->kept->made_for = program->weight_bindings;
}

static void compute_prepacked(tx_program *program) {
  double *account = tx_charge(program, &program->costs.allocate_ms);
  program->pending = true; // the caller may still be writing the weights, on a stream that we do not know
  tx_require_idle(program);
  launch_prepacked(program, program->gpu.stream);
  tx_gpu_finish(program->context, &program->gpu);
  tx_charge(program, account);
}

void tx_prepare_fully(tx_program *program) {
  tx_make_ready(program);
  if (prepacked_are_due(program))
    compute_prepacked(program);
  tx_release_originals(program);
  program->streamed = false;
}

// Asking the driver takes time, which a launch that is the same either way is spared.
static bool capture_matters(const tx_program *program) {
  const tx_specialisation *lowered = program->lowered;
  return !program->ready || lowered->upload_count > 0 || has_host_outputs(program) ||
         prepacked_are_due(program) || (lowered->current && lowered->current->cuda_graph);
}

static void launch(tx_program *program, void *stream) {
  // The default stream cannot be captured.
  if (stream && capture_matters(program))
    notice_capture(program, stream);
  tx_make_ready(program);
  // A launch that has waited for files may as well wait until it can free them.
  if (program->streamed && !program->capturing)
    tx_prepare_fully(program);
  const tx_executable *kernels = program->lowered->current;
  tx_range_open(&program->profiler, tx_module_path(program->module));
  if (kernels) {
    program->pending = true;
    program->stream = stream;
    tx_upload_inputs(program, stream);
    if (prepacked_are_due(program))
      launch_prepacked(program, stream);
    launch_run(program, stream);
    owe_outputs(program);
  } else {
    tx_scoped(program->context, tx_evaluate_lowered, program->lowered);
  }
  tx_range_close(&program->profiler);
  program->runs++;
}

static void wait_for(tx_program *program, void *stream) {
  if (!tx_on_gpu(program))
    return;
  tx_use_device(program);
  if (program->pending && stream != program->stream)
    tx_require_idle(program);
  TX_EACH (output, program->outputs)
    if ((*output)->replayed && is_written(program, *output))
      owe(*output);
  const char *staged = stage_outputs(program, stream);
  check_run(program, program->gpu.driver.cuStreamSynchronize(stream));
  report_fault(program);
  deliver_outputs(program, staged);
}

static void run(tx_program *program, void *argument) {
  launch(program, argument);
  wait_for(program, argument);
}

static void look_for_fault(tx_program *program, void *argument) {
  (void)argument;
  if (program->fault && program->fault->site != 0)
    tx_require_idle(program);
}

tx_status tx_launch(tx_program *program, void *stream) { return tx_call(program, launch, stream); }

tx_status tx_wait(tx_program *program, void *stream) { return tx_call(program, wait_for, stream); }

tx_status tx_poll(tx_program *program) { return tx_call(program, look_for_fault, NULL); }

tx_status tx_run(tx_program *program) { return tx_call(program, run, NULL); }

// The bindings may have moved on to the next run, so the last one's results are looked for as they were left.
static const tx_binding *fetchable(tx_program *program, const char *name) {
  const tx_binding *output = tx_map_get_text(&program->output_names, name);
  if (output && is_written(program, output))
    return output;
  const tx_binding *state = tx_map_get_text(&program->input_names, name);
  if (state && state->role == TX_ROLE_STATE) {
    if (!state->loaded)
      tx_make_ready(program);
    return state;
  }
  tx_resolve_shapes(program);
  if (!tx_map_get_text(&program->output_names, name))
    tx_fail_unknown_output(program, name);
  TX_REFUSE(program->context, TX_ERROR_USAGE, "`%s` has no value yet; run the program first", name);
}

typedef struct {
  const char *name;
  void *data;
  size_t capacity;
} fetching;

static void fetch(tx_program *program, void *argument) {
  const fetching *fetching = argument;
  tx_context *context = program->context;
  if (!fetching->name || (fetching->capacity > 0 && !fetching->data))
    TX_REFUSE(context, TX_ERROR_USAGE, "the name or the data is NULL");
  const tx_binding *binding = fetchable(program, fetching->name);
  if (binding->bytes > fetching->capacity)
    TX_REFUSE(context, TX_ERROR_USAGE, "`%s` takes %zu bytes, but there is room for %zu", binding->name,
              binding->bytes, fetching->capacity);
  tx_require_idle(program);
  copy_out(program, fetching->data, binding, binding->bytes);
}

tx_status tx_fetch(tx_program *program, const char *name, void *data, size_t capacity) {
  return tx_call(program, fetch, &(fetching){name, data, capacity});
}
