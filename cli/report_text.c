// A run's report for people.
#include "cli/report.h"
#include "cli/table.h"
#include "cli/tensor_text.h"
#include <string.h>

enum { MOST_SHOWN_IN_FULL = 16 };

// `[3, 17]`
static const char *position_text(tx_context *context, const tx_tensor *tensor, size_t offset) {
  const char *text = "";
  for (int k = tensor->rank - 1; k >= 0; offset /= (size_t)tensor->shape[k--])
    text = tx_format(context, "%s%zu%s", k ? ", " : "", offset % (size_t)tensor->shape[k], text);
  return tx_format(context, "[%s]", text);
}

static void print_comparison(tx_writer *out, const tx_tensor *tensor, const tx_comparison *found) {
  tx_context *context = out->context;
  tx_write(out, "check %s: ", found->wrong ? "FAILED" : "passed");
  if (tx_is_float(tensor->type))
    tx_write(out, "error %.2g, tolerance %g (%s)", found->error, found->tolerance,
             tx_type_name(found->narrowest));
  else
    tx_write(out, "%s", found->wrong ? "not equal" : "equal");
  if (found->near_ties)
    tx_write(out, ", apart from %zu near tie%s", found->near_ties, found->near_ties == 1 ? "" : "s");
  if (found->wrong)
    tx_write(out, "; %zu of %zu wrong, the worst being %s%s = %s where the reference has %s", found->wrong,
             tx_tensor_elements(tensor), tensor->name,
             tensor->rank ? position_text(context, tensor, found->worst) : "",
             tx_scalar_text(context, tensor->type, tx_load_scalar(tensor->type, tensor->data, found->worst)),
             tx_scalar_text(context, tensor->type, found->expected));
  tx_write(out, "\n");
}

static const char *extreme_text(tx_context *context, tx_dtype type, tx_scalar value) {
  return tx_is_float(type) ? tx_format(context, "%g", isnan(value.real) ? NAN : value.real)
                           : tx_scalar_text(context, type, value);
}

static void print_result(tx_writer *out, const tx_report *report, int k) {
  tx_context *context = out->context;
  const tx_tensor *tensor = &report->results[k];
  tx_summary summary = tx_summarise(tensor);
  bool has_spread = tensor->rank > 0 && tx_tensor_elements(tensor) > 0;
  // A whole checkpoint would scroll by for minutes, so its members are only summarised.
  bool is_brief = report->result_count > MOST_SHOWN_IN_FULL && strchr(tensor->name, '.');
  tx_write(out, "%s: %s%s", tx_without_controls(context, tensor->name, strlen(tensor->name)),
           tx_tensor_type_text(context, tensor),
           !has_spread ? " = "
           : is_brief  ? ", "
                       : "\n");
  if (!has_spread || !is_brief)
    tx_print_tensor(out, tensor);
  if (has_spread)
    tx_write(out, "min %s, mean %s, max %s\n", extreme_text(context, tensor->type, summary.minimum),
             extreme_text(context, TX_F64, (tx_scalar){.real = summary.mean}),
             extreme_text(context, tensor->type, summary.maximum));
  if (report->comparisons)
    print_comparison(out, tensor, &report->comparisons[k]);
  if (!is_brief || k == report->result_count - 1)
    tx_write(out, "\n");
}

#define SPEED_HEADINGS "median us\tGB/s\tTFLOP/s\troofline"

static void add_speed(tx_table *table, tx_speed speed) {
  tx_table_add(table, "%.2f\t%.0f\t%.2f\t%.0f%%", speed.microseconds, speed.gigabytes_per_second,
               speed.teraflops, 100 * speed.roofline);
}

static void add_work(tx_table *table, const tx_profile *profile, tx_kernel_work work, double microseconds) {
  tx_table_add(table, "%s\t%s", tx_quantity_text(table->context, work.bytes, "B"),
               tx_quantity_text(table->context, work.flops, "FLOP"));
  if (profile->timed)
    add_speed(table, tx_speed_of(profile, work, microseconds));
}

static void print_kernels(tx_writer *out, const tx_profile *profile) {
  tx_table table = {.context = out->context, .alignment = profile->timed ? "<<>>>>>>><" : "<<>>><"};
  tx_table_add(&table, "kernel\tkind\tline\tmemory\tarithmetic\t%sschedule",
               profile->timed ? SPEED_HEADINGS "\t" : "");
  TX_EACH (kernel, profile->kernels) {
    tx_table_add(&table, "%s\t%s\t%s", kernel->name, kernel->kind,
                 kernel->span.source ? tx_format(out->context, "%d", tx_span_line(kernel->span)) : "");
    add_work(&table, profile, kernel->work, kernel->work.microseconds);
    tx_table_add(&table, "%s", kernel->schedules.items[kernel->chosen]);
  }
  if (profile->kernels.count > 1) {
    tx_table_add(&table, "whole program\t\t");
    add_work(&table, profile, tx_whole_work(profile), profile->run_us);
    tx_table_add(&table, "%s", "");
  }
  tx_table_print(out, &table);
  tx_write(out, "\n");
}

static void print_lines(tx_writer *out, const tx_profile *profile) {
  tx_context *context = out->context;
  tx_line_costs lines = tx_report_lines(context, profile);
  if (lines.count == profile->kernels.count) // it would only repeat the table of kernels
    return;
  tx_table table = {.context = context, .alignment = "<>>>>>><"};
  tx_table_add(&table, "line\tkernels\tshare\ttotal us\tGB/s\tTFLOP/s\troofline\tsource");
  TX_EACH (line, lines) {
    const tx_source *source = line->span.source;
    tx_table_add(
        &table, "%s\t%d\t%.0f%%",
        source ? tx_format(context, "%s:%d", tx_printable(context, basename(source->path)), line->number)
               : "",
        line->kernels.count, 100 * line->share);
    add_speed(&table, tx_speed_of(profile, line->work, line->work.microseconds));
    tx_table_add(&table, "%s", line->text);
  }
  tx_table_print(out, &table);
  tx_write(out, "\n");
}

static void add_trial(tx_table *table, const tx_profile *profile, const tx_kernel_profile *kernel, int k) {
  const tx_trial *trial = &kernel->trials[k];
  tx_table_add(table, "%s\t%d\t%s", k > 0 ? "" : kernel->name, k, kernel->schedules.items[k]);
  if (trial->verdict == TX_TRIAL_TIMED) {
    add_speed(table, tx_speed_of(profile, kernel->work, trial->microseconds));
    tx_table_add(table, "%s", k == kernel->chosen ? "in use" : "");
  } else {
    tx_table_add(table, "\t\t\t\t%s: %.*s", tx_verdict_name(trial->verdict),
                 (int)strcspn(trial->problem, "\t\n"), trial->problem);
  }
}

static void print_trials(tx_writer *out, const tx_profile *profile) {
  tx_table table = {.context = out->context, .alignment = "<><>>>><"};
  tx_table_add(&table, "kernel\tK\tschedule\t" SPEED_HEADINGS "\t");
  TX_EACH (kernel, profile->kernels)
    for (int k = 0; k < kernel->schedules.count; k++)
      add_trial(&table, profile, kernel, k);
  tx_table_print(out, &table);
  tx_write(out, "\n");
}

void tx_report_text(tx_writer *out, const tx_report *report) {
  const tx_profile *profile = &report->profile;
  for (int k = 0; k < report->result_count; k++)
    print_result(out, report, k);
  if (profile->kernels.count)
    print_kernels(out, profile);
  if (profile->timed)
    print_lines(out, profile);
  if (profile->kernels.count && profile->kernels.items->trials)
    print_trials(out, profile);
  if (profile->arch)
    tx_write(out, "%s (%s, sm_%d): compiled in %.0f ms, tuned in %.0f ms", report->device, profile->gpu.name,
             profile->arch, report->costs.compile_ms, report->costs.tune_ms);
  else
    tx_write(out, "%s (the reference evaluator): no kernels", report->device);
  if (profile->timed)
    tx_write(out, "; a run takes %.2f us", profile->run_us);
  tx_write(out, "\n");
}
