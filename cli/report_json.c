// A run's report, and a plan, for programs. Fields are only ever added.
#include "cli/report.h"
#include <jansson.h>

enum { FIRST_VALUES = 8, DIGITS = 16 };

// JSON has no infinities and no NaN, so those are strings.
static json_t *real(double value) {
  return isfinite(value) ? json_real(value) : json_string(isnan(value) ? "nan" : value < 0 ? "-inf" : "inf");
}

static json_t *amount(double value) {
  return value < 0x1p63 ? json_integer((json_int_t)value) : json_real(value);
}

static json_t *scalar(tx_dtype type, tx_scalar value) {
  if (tx_is_float(type))
    return real(value.real);
  if (type == TX_BOOL)
    return json_boolean(value.integer);
  return type == TX_U64 && value.integer < 0 ? json_real((double)(uint64_t)value.integer)
                                             : json_integer(value.integer);
}

static void print(tx_writer *out, const json_t *object) {
  tx_write(out, "%s\n", tx_json_text(out->context, object, JSON_INDENT(2) | JSON_REAL_PRECISION(DIGITS)));
}

static json_t *append_kernel(tx_context *context, json_t *list, const tx_kernel_profile *kernel) {
  return tx_json_add(context, list,
                     json_pack("{ss ss so so so}", "name", kernel->name, "kind", kernel->kind, "line",
                               kernel->span.source ? json_integer(tx_span_line(kernel->span)) : json_null(),
                               "flops", amount(kernel->work.flops), "bytes", amount(kernel->work.bytes)));
}

static void append_planned(tx_context *context, json_t *list, tx_kernel_profiles kernels) {
  TX_EACH (kernel, kernels) {
    json_t *entry = append_kernel(context, list, kernel);
    tx_json_put(context, entry, "reason", json_string(kernel->reason));
    json_t *schedules = tx_json_put(context, entry, "schedules", json_array());
    TX_EACH (schedule, kernel->schedules)
      tx_json_add(context, schedules, json_string(*schedule));
  }
}

void tx_plan_json(tx_writer *out, tx_profile plan) {
  tx_context *context = out->context;
  json_t *object = tx_json_keep(
      context, json_pack("{ss si sI}", "arch", tx_format(context, "sm_%d", plan.arch), "launches",
                         plan.kernels.count, "scratch_bytes", (json_int_t)plan.scratch_bytes));
  tx_json_put(context, object, "memory_bytes", amount(plan.tensor_bytes + (double)plan.scratch_bytes));
  tx_json_put(context, object, "one_time_bytes", amount((double)plan.prepacked_bytes));
  append_planned(context, tx_json_put(context, object, "kernels", json_array()), plan.kernels);
  append_planned(context, tx_json_put(context, object, "one_time_kernels", json_array()),
                 plan.one_time_kernels);
  print(out, object);
}

static void append_result(tx_context *context, json_t *list, const tx_report *report, int k) {
  const tx_tensor *tensor = &report->results[k];
  size_t elements = tx_tensor_elements(tensor);
  tx_summary summary = tx_summarise(tensor);
  json_t *entry = tx_json_add(context, list,
                              json_pack("{ss ss}", "name", tensor->name, "type", tx_type_name(tensor->type)));
  json_t *shape = tx_json_put(context, entry, "shape", json_array()),
         *values = tx_json_put(context, entry, "first_values", json_array());
  for (int axis = 0; axis < tensor->rank; axis++)
    tx_json_add(context, shape, json_integer(tensor->shape[axis]));
  for (size_t at = 0; at < TX_MIN(elements, FIRST_VALUES); at++)
    tx_json_add(context, values, scalar(tensor->type, tx_load_scalar(tensor->type, tensor->data, at)));
  tx_json_put(context, entry, "min", elements ? scalar(tensor->type, summary.minimum) : json_null());
  tx_json_put(context, entry, "mean", elements ? real(summary.mean) : json_null());
  tx_json_put(context, entry, "max", elements ? scalar(tensor->type, summary.maximum) : json_null());
  if (!report->comparisons)
    return;
  const tx_comparison *found = &report->comparisons[k];
  tx_json_put(context, entry, "check",
              json_pack("{sb so sf sI sI}", "passed", found->wrong == 0, "error", real(found->error),
                        "tolerance", found->tolerance, "wrong", (json_int_t)found->wrong, "near_ties",
                        (json_int_t)found->near_ties));
  const tx_rounding *spoiler = found->spoiler;
  if (spoiler)
    tx_json_put(context, json_object_get(entry, "check"), "spoilt_by",
                json_pack("{ss? si so}", "name", spoiler->name, "line",
                          spoiler->span.source ? tx_span_line(spoiler->span) : 0, "error",
                          real(found->spoilt_error)));
}

static void put_speed(tx_context *context, json_t *object, tx_speed speed) {
  tx_json_put(context, object, "run_us", real(speed.microseconds));
  tx_json_put(context, object, "gb_per_s", real(speed.gigabytes_per_second));
  tx_json_put(context, object, "tflop_per_s", real(speed.teraflops));
  tx_json_put(context, object, "roofline", real(speed.roofline));
}

static void append_trials(tx_context *context, json_t *list, const tx_profile *profile,
                          const tx_kernel_profile *kernel) {
  for (int k = 0; k < kernel->schedules.count; k++) {
    const tx_trial *trial = &kernel->trials[k];
    json_t *entry = tx_json_add(context, list,
                                json_pack("{si ss ss}", "number", k, "schedule", kernel->schedules.items[k],
                                          "verdict", tx_verdict_name(trial->verdict)));
    if (trial->verdict == TX_TRIAL_TIMED)
      put_speed(context, entry, tx_speed_of(profile, kernel->work, trial->microseconds));
    else
      tx_json_put(context, entry, "problem", json_string(trial->problem));
  }
}

static void append_line(tx_context *context, json_t *list, const tx_profile *profile,
                        const tx_line_cost *line) {
  const char *file = line->span.source ? tx_as_utf8(context, line->span.source->path) : NULL;
  json_t *entry = tx_json_add(context, list,
                              json_pack("{ss? so ss}", "file", file, "line",
                                        file ? json_integer(line->number) : json_null(), "text", line->text));
  json_t *kernels = tx_json_put(context, entry, "kernels", json_array());
  TX_EACH (kernel, line->kernels)
    tx_json_add(context, kernels, json_integer(*kernel));
  tx_json_put(context, entry, "flops", amount(line->work.flops));
  tx_json_put(context, entry, "bytes", amount(line->work.bytes));
  tx_json_put(context, entry, "share", real(line->share));
  put_speed(context, entry, tx_speed_of(profile, line->work, line->work.microseconds));
}

void tx_report_json(tx_writer *out, const tx_report *report) {
  tx_context *context = out->context;
  const tx_profile *profile = &report->profile;
  bool on_gpu = profile->arch != 0;
  json_t *object = tx_json_keep(
      context, json_pack("{ss ss? ss?}", "device", report->device, "gpu", on_gpu ? profile->gpu.name : NULL,
                         "arch", on_gpu ? tx_format(context, "sm_%d", profile->arch) : NULL));
  json_t *outputs = tx_json_put(context, object, "outputs", json_array()),
         *kernels = tx_json_put(context, object, "kernels", json_array());
  for (int k = 0; k < report->result_count; k++)
    append_result(context, outputs, report, k);
  TX_EACH (kernel, profile->kernels) {
    json_t *entry = append_kernel(context, kernels, kernel);
    tx_json_put(context, entry, "schedule", json_string(kernel->schedules.items[kernel->chosen]));
    tx_json_put(context, entry, "schedule_number", json_integer(kernel->chosen));
    if (profile->timed)
      put_speed(context, entry, tx_speed_of(profile, kernel->work, kernel->work.microseconds));
    if (kernel->trials)
      append_trials(context, tx_json_put(context, entry, "trials", json_array()), profile, kernel);
  }
  if (profile->timed) {
    json_t *list = tx_json_put(context, object, "lines", json_array());
    tx_line_costs lines = tx_report_lines(context, profile);
    TX_EACH (line, lines)
      append_line(context, list, profile, line);
  }
  tx_json_put(context, object, "compile_ms", real(report->costs.compile_ms));
  tx_json_put(context, object, "tune_ms", real(report->costs.tune_ms));
  if (profile->timed && on_gpu)
    put_speed(context, object, tx_speed_of(profile, tx_whole_work(profile), profile->run_us));
  else if (profile->timed)
    tx_json_put(context, object, "run_us", real(profile->run_us));
  print(out, object);
}
