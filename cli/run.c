// Running a program. All that can be refused is refused before the work starts.
#include "cli/command.h"
#include "cli/report.h"
#include <string.h>

// One file, and the results that go into it.
typedef struct {
  const char *path;
  struct tx_atomic_file *output;
  bool *takes; // by result
} destination;

typedef TX_VECTOR(destination) destinations;

static destination *destination_at(tx_command *command, destinations *files, const char *path,
                                   int result_count) {
  TX_EACH (file, *files)
    if (strcmp(file->path, path) == 0)
      return file;
  if (tx_file_format_of(path) == TX_FORMAT_NONE)
    tx_fail_usage(command->context,
                  "cannot tell a format from `%s`\nhint: end it in .npy, .npz or .safetensors, or for text "
                  "in .csv, .tsv or .txt",
                  path);
  TX_PUSH(command->context, *files,
          (destination){path, tx_atomic_open(&command->writes, path),
                        TX_NEW_ARRAY(command->context, bool, result_count)});
  return &files->items[files->count - 1];
}

static void check_fits_text(tx_context *context, const tx_graph *graph, const destination *file) {
  for (int k = 0; k < graph->results.count; k++) {
    const tx_result *result = &graph->results.items[k];
    if (file->takes[k] && result->stage->rank > 2)
      tx_fail_usage(context, "`%s` has %d dimensions, and %s can hold at most 2\nhint: use a .npy file",
                    result->name, result->stage->rank, file->path);
  }
}

static destinations open_destinations(tx_command *command) {
  tx_context *context = command->context;
  tx_names names = {0};
  const tx_graph *graph = tx_inspect_graph(context, command->program, NULL);
  TX_EACH (result, graph->results)
    TX_PUSH(context, names, result->name);
  destinations files = {0};
  TX_EACH (output, command->arguments.outputs) {
    destination *file = destination_at(command, &files, output->value, names.count);
    int matches = 0, taken = 0;
    for (int k = 0; k < names.count; k++) {
      bool match = !output->name || strcmp(output->name, names.items[k]) == 0;
      matches += match;
      taken += file->takes[k] |= match;
    }
    if (output->name && matches == 0)
      tx_fail_usage(context, "the program has no output or state `%s`%s", output->name,
                    tx_name_hint(context, output->name, names));
    tx_file_format format = tx_file_format_of(file->path);
    if (taken > 1 && (format == TX_FORMAT_NPY || tx_is_text_format(format)))
      tx_fail_usage(context, "%s can hold one tensor, not %d\nhint: write `-o %s=%s`, or use a .npz file",
                    file->path, taken, names.items[0], file->path);
    if (tx_is_text_format(format))
      check_fits_text(context, graph, file);
  }
  return files;
}

static void save(tx_context *context, const destination *file, const tx_report *report) {
  TX_VECTOR(tx_saved_tensor) saved = {0};
  for (int k = 0; k < report->result_count; k++) {
    const tx_tensor *result = &report->results[k];
    if (file->takes[k])
      TX_PUSH(context, saved,
              (tx_saved_tensor){result->name, result->type, result->rank, result->shape, result->data});
  }
  tx_atomic_write_tensors(file->output, tx_file_format_of(file->path), saved.items, saved.count);
}

static void fetch_results(const tx_command *command, tx_report *report) {
  tx_context *context = command->context;
  tx_command_require(command, tx_output_count(command->program, &report->result_count));
  tx_tensor *results = TX_NEW_ARRAY(context, tx_tensor, report->result_count);
  tx_summary *summaries = TX_NEW_ARRAY(context, tx_summary, report->result_count);
  for (int k = 0; k < report->result_count; k++) {
    tx_info info = {.size = sizeof info};
    tx_command_require(command, tx_output_info(command->program, k, &info));
    results[k] = tx_tensor_new(context, info.name, info.dtype, info.rank, info.shape);
    tx_command_require(command,
                       tx_fetch(command->program, info.name, results[k].data, tx_tensor_bytes(&results[k])));
    summaries[k] = tx_summarise(&results[k]);
  }
  report->results = results;
  report->summaries = summaries;
}

static tx_reference reference_of(const tx_command *command) {
  tx_reference reference = {
      .steps = command->arguments.steps, .tf32 = tx_inspect_tf32(command->program), .finds_spoilers = true};
  const tx_graph *graph = tx_inspect_graph(command->context, command->program, &reference.sizes);
  const void **parameters = TX_NEW_ARRAY(command->context, const void *, graph->parameters.count);
  for (int k = 0; k < graph->parameters.count; k++)
    parameters[k] = tx_inspect_host_value(command->context, command->program, &graph->parameters.items[k]);
  reference.graph = graph;
  reference.parameters = parameters;
  return reference;
}

static void warn_of_spoiler(tx_context *context, const char *result, const tx_comparison *found) {
  const tx_rounding *spoiler = found->spoiler;
  const char *value = spoiler->name        ? tx_format(context, "`%s`", spoiler->name)
                      : spoiler->is_factor ? "a factor of this sum"
                                           : "this value";
  const char *effect = isfinite(found->spoilt_error) ? tx_format(context, "off by %.2g", found->spoilt_error)
                                                     : "infinite or NaN";
  tx_say(tx_describe_at(context, spoiler->span, "warning",
                        tx_format(context,
                                  "%s may be rounded to %s, at this size or another, and `%s` is then %s",
                                  value, tx_type_name(spoiler->type), result, effect),
                        "keep it whole with `f32(...)`, or use it in the statement that computes it"));
}

static void check(tx_command *command, const tx_reference *reference, tx_report *report) {
  if (!report->prepared.gpu)
    tx_say("note: the CPU runs the reference itself, so --check has no kernels to judge");
  tx_show_progress(NULL, "running the reference", 0, 1);
  report->comparisons = tx_check_results(command->context, reference, report->results);
  tx_show_progress(NULL, "running the reference", 1, 1);
  tx_names wrong = {0};
  for (int k = 0; k < report->result_count; k++) {
    if (report->comparisons[k].spoiler)
      warn_of_spoiler(command->context, report->results[k].name, &report->comparisons[k]);
    if (report->comparisons[k].wrong)
      TX_PUSH(command->context, wrong, report->results[k].name);
  }
  if (wrong.count)
    command->check_failure =
        tx_format(command->context, "error: --check failed for %s%s", tx_name_list(command->context, wrong),
                  command->arguments.outputs.count ? ", so no file was written" : "");
}

static void take_steps(const tx_command *command) {
  int64_t steps = command->arguments.steps, between_reports = steps / 100 + 1;
  for (int64_t step = 1; step <= steps; step++) {
    tx_command_require(command, tx_run(command->program));
    if (steps > 1 && (step % between_reports == 0 || step == steps))
      tx_show_progress(NULL, "running", step, steps);
  }
}

static void measure(const tx_command *command, tx_report *report) {
  const tx_arguments *arguments = &command->arguments;
  if (arguments->bench) {
    tx_timings timings = tx_inspect_timings(command->context, command->program);
    report->timings = tx_duplicate(command->context, &timings, 1, sizeof timings);
  }
  if (arguments->schedules && report->prepared.gpu)
    report->trials = tx_inspect_trials(command->context, command->program, &report->trial_count);
  else if (arguments->schedules)
    tx_say("note: the CPU has no kernels, so --schedules has nothing to list");
}

void tx_command_run(tx_command *command) {
  tx_command_load(command);
  destinations files = open_destinations(command);
  tx_command_bind_rest(command);
  tx_reference reference = command->arguments.check ? reference_of(command) : (tx_reference){0};

  tx_report report = {.prepared = tx_inspect_prepared(command->context, command->program)};
  report.device = tx_device(command->program);
  report.costs = tx_inspect_costs(command->program);
  take_steps(command);
  fetch_results(command, &report);
  measure(command, &report);
  if (command->arguments.check)
    check(command, &reference, &report);

  if (!command->check_failure)
    TX_EACH (file, files)
      save(command->context, file, &report);
  (command->arguments.json ? tx_report_json : tx_report_text)(&command->out, &report);
}
