// Writing results to a tensor file, under the names by which tx_bind_file finds them again.
#include "runtime/inspect.h"
#include "runtime/program/program.h"
#include "runtime/program/ranks.h"

typedef struct {
  const char *name, *path;
  tx_program *program;
} write_request;

static tx_names chosen_results(tx_context *context, const tx_specialisation *specialisation,
                               const char *name) {
  tx_names chosen = {0};
  TX_EACH (result, specialisation->graph->results)
    if (name ? tx_name_in_file(name, result->name) != NULL : result->state >= 0)
      TX_PUSH(context, chosen, result->name);
  if (chosen.count == 0 && name)
    tx_fail_unknown_output(specialisation, name);
  if (chosen.count == 0)
    TX_MISUSE(context, "the program has no state\nhint: name the output that is to be written");
  return chosen;
}

static tx_file_format suitable_format(tx_context *context, const write_request *request, const char *first) {
  tx_file_format format = tx_file_format_of(request->path);
  bool is_one = request->name && strcmp(request->name, first) == 0;
  bool fits_text = tx_result_named(&request->program->specialisation, first)->stage->rank <= 2;
  if (!tx_has_names(format) &&
      !(is_one && (format == TX_FORMAT_NPY || (tx_is_text_format(format) && fits_text))))
    TX_MISUSE(context, "the name %s gives no format that can hold this\nhint: end it in .safetensors%s",
              request->path, is_one ? ", .npz or .npy" : " or .npz");
  return format;
}

// Only rank 0 has the file, and the data of the tensors.
typedef struct {
  const write_request *request;
  tx_names names;
  tx_file_format format;
  tx_atomic_writes writes;
  struct tx_atomic_file *output;
  tx_tensor *tensors;
} result_file;

static void open_file(void *argument) {
  result_file *file = argument;
  file->output = tx_atomic_open(&file->writes, file->request->path);
}

static void commit_file(void *argument) {
  result_file *file = argument;
  tx_atomic_write_tensors(file->output, file->format, file->tensors, file->names.count,
                          tx_inspect_metadata(file->request->program, file->names));
  tx_atomic_commit(&file->writes);
}

static void write_results(tx_context *context, void *argument) {
  const write_request *request = argument;
  tx_program *program = request->program;
  tx_names names = chosen_results(context, &program->specialisation, request->name);
  result_file file = {request,
                      names,
                      suitable_format(context, request, names.items[0]),
                      {.context = context},
                      .tensors = TX_NEW_ARRAY(context, tx_tensor, names.count)};
  tx_on_first_rank(context, &program->queue, open_file, &file);
  for (int k = 0; k < names.count; k++)
    file.tensors[k] = tx_fetch_whole(context, &program->queue, tx_fetchable(program, names.items[k]),
                                     tx_name_in_file(request->name, names.items[k]));
  tx_on_first_rank(context, &program->queue, commit_file, &file);
}

// In a context of its own, so that the copies and any temporary file are gone when the call returns.
static void write_file(tx_program *program, void *argument) {
  const write_request *request = argument;
  tx_require_argument(&program->host, request->path, "the path");
  tx_resolve_shapes(program);
  tx_scoped(program->host.context, write_results, argument);
}

tx_status tx_write_file(tx_program *program, const char *name, const char *path) {
  return tx_call(program, write_file, &(write_request){name, path, program});
}
