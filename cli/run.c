// Running a program. All that can be refused is refused before the work starts.
#include "cli/command.h"
#include "cli/report.h"
#include <string.h>

// One file, and the results that go into it.
typedef struct {
  const char *path;
  struct tx_atomic_file *output;
  const char **names; // by result: what it is called there, or NULL
} destination;

typedef TX_VECTOR(destination) destinations;

static destination *destination_at(tx_command *command, destinations *files, const char *path,
                                   int result_count) {
  TX_EACH (file, *files)
    if (strcmp(file->path, path) == 0)
      return file;
  if (tx_file_format_of(path) == TX_FORMAT_NONE)
    TX_MISUSE(command->context,
              "cannot tell a format from `%s`\nhint: end it in .npy, .npz or .safetensors, or for text "
              "in .csv, .tsv or .txt",
              path);
  TX_PUSH(command->context, *files,
          (destination){path, tx_atomic_open(&command->writes, path),
                        TX_NEW_ARRAY(command->context, const char *, result_count)});
  return &files->items[files->count - 1];
}

static tx_info result_info(const tx_command *command, int index) {
  tx_info info = {.size = sizeof info};
  tx_command_require(command, tx_output_info(command->program, index, &info));
  return info;
}

// A group is offered once, in the place of its members, unless a member is what is wanted.
static const char *result_hint(tx_context *context, const char *wanted, tx_names results) {
  tx_names choices = {0};
  TX_EACH (result, results) {
    const char *name = tx_copy_text(context, *result, strcspn(*result, strchr(wanted, '.') ? "" : "."));
    if (choices.count == 0 || strcmp(choices.items[choices.count - 1], name) != 0)
      TX_PUSH(context, choices, name);
  }
  return tx_name_hint(context, wanted, choices);
}

static void refuse_twins(tx_context *context, const destination *file, int result_count) {
  tx_map seen = {0};
  for (int k = 0; k < result_count; k++) {
    const char *name = file->names[k];
    if (name && tx_map_get_text(&seen, name))
      TX_MISUSE(context, "%s would have two tensors named `%s`\nhint: `-o %s` writes all, as `group.member`",
                file->path, tx_printable(context, name), file->path);
    if (name)
      tx_map_put_text(context, &seen, name, name);
  }
}

static destinations open_destinations(tx_command *command, int result_count) {
  tx_context *context = command->context;
  tx_names names = {0};
  for (int k = 0; k < result_count; k++)
    TX_PUSH(context, names, tx_format(context, "%s", result_info(command, k).name));
  destinations files = {0};
  TX_EACH (output, command->arguments.outputs) {
    destination *file = destination_at(command, &files, output->value, names.count);
    tx_file_format format = tx_file_format_of(file->path);
    int matches = 0, taken = 0, too_deep = -1;
    for (int k = 0; k < names.count; k++) {
      const char *match = tx_name_in_file(output->name, names.items[k]);
      if (match && match != names.items[k] && !tx_has_names(format))
        TX_MISUSE(context, "`%s` is a group, and %s cannot hold names\nhint: use a .safetensors or .npz file",
                  output->name, file->path);
      file->names[k] = match ? match : file->names[k];
      matches += match != NULL;
      taken += file->names[k] != NULL;
      too_deep = match && result_info(command, k).rank > 2 ? k : too_deep;
    }
    if (output->name && matches == 0)
      TX_MISUSE(context, "the program has no output or state `%s`%s", output->name,
                result_hint(context, output->name, names));
    if (taken > 1 && (format == TX_FORMAT_NPY || tx_is_text_format(format)))
      TX_MISUSE(context, "%s can hold one tensor, not %d\nhint: write `-o %s=%s`, or use a .npz file",
                file->path, taken, names.items[0], file->path);
    if (too_deep >= 0 && tx_is_text_format(format))
      TX_MISUSE(context, "`%s` has %d dimensions, and %s can hold at most 2\nhint: use a .npy file",
                names.items[too_deep], result_info(command, too_deep).rank, file->path);
    refuse_twins(context, file, names.count);
  }
  return files;
}

static void save(const tx_command *command, const destination *file, const tx_report *report) {
  TX_VECTOR(tx_tensor) saved = {0};
  tx_names results = {0};
  for (int k = 0; k < report->result_count; k++)
    if (file->names[k]) {
      TX_PUSH(command->context, results, report->results[k].name);
      TX_PUSH(command->context, saved, report->results[k]);
      saved.items[saved.count - 1].name = file->names[k];
    }
  tx_atomic_write_tensors(file->output, tx_file_format_of(file->path), saved.items, saved.count,
                          tx_inspect_metadata(command->program, results));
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

static void check(tx_command *command, tx_report *report) {
  if (!report->profile.arch)
    tx_say("note: the CPU runs the reference itself, so --check has no kernels to judge");
  tx_show_progress(NULL, "running the reference", 0, 1);
  report->comparisons =
      tx_inspect_check(command->context, command->program, command->arguments.steps, report->results);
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

static void try_schedules(const tx_command *command, tx_profile *profile) {
  if (profile->arch)
    tx_inspect_trials(command->context, profile);
  else
    tx_say("note: the CPU has no kernels, so --schedules has nothing to list");
}

void tx_command_run(tx_command *command) {
  tx_report report = {0};
  tx_command_load(command);
  tx_command_require(command, tx_output_count(command->program, &report.result_count));
  destinations files =
      command->rank == 0 ? open_destinations(command, report.result_count) : (destinations){0};
  tx_command_bind_rest(command);
  if (command->arguments.gpus > 1 && !tx_command_fork_ranks(command))
    return;

  report.profile = tx_inspect_prepared(command->context, command->program);
  report.device = tx_device(command->program);
  report.costs = tx_inspect_costs(command->program);
  take_steps(command);
  report.results = tx_inspect_results(command->context, command->program);
  if (command->arguments.bench)
    tx_inspect_timings(command->context, &report.profile);
  if (command->rank > 0)
    return;
  if (command->arguments.schedules)
    try_schedules(command, &report.profile);
  if (command->arguments.check)
    check(command, &report);

  if (!command->check_failure)
    TX_EACH (file, files)
      save(command, file, &report);
  (command->arguments.json ? tx_report_json : tx_report_text)(&command->out, &report);
}
