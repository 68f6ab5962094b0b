// A run's report, and a plan, for people.
#include "cli/report.h"
#include "cli/table.h"
#include <string.h>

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
             tensor->elements, tensor->name, tensor->rank ? position_text(context, tensor, found->worst) : "",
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
  const tx_summary *summary = &report->summaries[k];
  bool has_spread = tensor->rank > 0 && tensor->elements > 0;
  tx_write(out, "%s: %s%s", tensor->name, tx_tensor_type_text(context, tensor), has_spread ? "\n" : " = ");
  tx_print_tensor(out, tensor);
  if (has_spread)
    tx_write(out, "min %s, mean %s, max %s\n", extreme_text(context, tensor->type, summary->minimum),
             extreme_text(context, TX_F64, (tx_scalar){.real = summary->mean}),
             extreme_text(context, tensor->type, summary->maximum));
  if (report->comparisons)
    print_comparison(out, tensor, &report->comparisons[k]);
  tx_write(out, "\n");
}

#define SPEED_HEADINGS "median us\tGB/s\tTFLOP/s\troofline"

static void add_speed(tx_table *table, tx_speed speed) {
  tx_table_add(table, "%.2f\t%.0f\t%.2f\t%.0f%%", speed.microseconds, speed.gigabytes_per_second,
               speed.teraflops, 100 * speed.roofline);
}

static void add_work(tx_table *table, const tx_report *report, int kernel) {
  tx_speed speed = tx_report_speed(report, kernel);
  tx_table_add(table, "%s\t%s", tx_quantity_text(table->context, speed.bytes, "B"),
               tx_quantity_text(table->context, speed.flops, "FLOP"));
  if (report->timings)
    add_speed(table, speed);
}

static void print_kernels(tx_writer *out, const tx_report *report) {
  tx_table table = {.context = out->context, .alignment = report->timings ? "<<>>>>>>><" : "<<>>><"};
  tx_table_add(&table, "kernel\tkind\tline\tmemory\tarithmetic\t%sschedule",
               report->timings ? SPEED_HEADINGS "\t" : "");
  for (int k = 0; k < tx_report_kernel_count(report); k++) {
    const tx_kernel *kernel = report->prepared.plan->kernels.items[k];
    tx_table_add(&table, "%s\t%s\t%s", kernel->name, kernel->template->name,
                 kernel->span.source ? tx_format(out->context, "%d", tx_span_line(kernel->span)) : "");
    add_work(&table, report, k);
    tx_table_add(&table, "%s", tx_report_schedule(report, k)->text);
  }
  if (tx_report_kernel_count(report) > 1) {
    tx_table_add(&table, "whole program\t\t");
    add_work(&table, report, -1);
    tx_table_add(&table, "%s", "");
  }
  tx_table_print(out, &table);
  tx_write(out, "\n");
}

static void print_lines(tx_writer *out, const tx_report *report) {
  tx_context *context = out->context;
  tx_line_costs lines = tx_report_lines(context, report);
  if (lines.count == tx_report_kernel_count(report)) // it would only repeat the table of kernels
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
    add_speed(&table, line->speed);
    tx_table_add(&table, "%s", line->text);
  }
  tx_table_print(out, &table);
  tx_write(out, "\n");
}

static void print_trials(tx_writer *out, const tx_report *report) {
  tx_table table = {.context = out->context, .alignment = "<><>>>><"};
  tx_table_add(&table, "kernel\tK\tschedule\t" SPEED_HEADINGS "\t");
  for (const tx_trial *trial = report->trials; trial < report->trials + report->trial_count; trial++) {
    bool continues = trial > report->trials && trial[-1].kernel == trial->kernel;
    tx_table_add(&table, "%s\t%d\t%s",
                 continues ? "" : report->prepared.plan->kernels.items[trial->kernel]->name, trial->schedule,
                 trial->text);
    if (trial->verdict == TX_TRIAL_TIMED) {
      add_speed(&table, tx_trial_speed(report, trial));
      tx_table_add(&table, "%s",
                   report->prepared.schedules[trial->kernel] == trial->schedule ? "in use" : "");
    } else {
      tx_table_add(&table, "\t\t\t\t%s: %.*s", tx_verdict_name(trial->verdict),
                   (int)strcspn(trial->problem, "\t\n"), trial->problem);
    }
  }
  tx_table_print(out, &table);
  tx_write(out, "\n");
}

// To a user, scratch is also what the kernels' code asks for, which the plan itself cannot know.
void tx_plan_text(tx_writer *out, const tx_plan *plan) {
  tx_plan shown = *plan;
  shown.scratch_bytes = tx_plan_extra_bytes(plan);
  tx_print_plan(out, &shown);
}

void tx_report_text(tx_writer *out, const tx_report *report) {
  for (int k = 0; k < report->result_count; k++)
    print_result(out, report, k);
  if (tx_report_kernel_count(report))
    print_kernels(out, report);
  if (report->timings)
    print_lines(out, report);
  if (report->trial_count)
    print_trials(out, report);
  const tx_gpu_facts *gpu = report->prepared.gpu;
  if (gpu)
    tx_write(out, "%s (%s, sm_%d): compiled in %.0f ms, tuned in %.0f ms", report->device, gpu->name,
             gpu->target.arch, report->costs.compile_ms, report->costs.tune_ms);
  else
    tx_write(out, "%s (the reference evaluator): no kernels", report->device);
  if (report->timings)
    tx_write(out, "; a run takes %.2f us", report->timings->run_us);
  tx_write(out, "\n");
}
