// Figures that both forms of the report show.
#include "cli/report.h"
#include "codegen/codegen.h"

// Kernels run one after another, so they share one workspace and one set of counters.
size_t tx_plan_extra_bytes(const tx_plan *plan) {
  size_t workspace = 0, counters = 0;
  TX_EACH (kernel, plan->kernels) {
    const tx_code *code = tx_emit_kernel(plan, *kernel, (*kernel)->schedules.items);
    workspace = TX_MAX(workspace, code->workspace_bytes);
    counters = TX_MAX(counters, code->counter_bytes);
  }
  return plan->scratch_bytes + plan->constant_bytes + plan->hoisted_bytes + workspace + counters;
}

static tx_speed speed_of(const tx_gpu_facts *gpu, double bytes, double flops, double microseconds) {
  tx_speed speed = {.bytes = bytes, .flops = flops, .microseconds = microseconds};
  double seconds = microseconds * 1e-6;
  if (seconds > 0 && gpu) {
    speed.gigabytes_per_second = bytes / seconds * 1e-9;
    speed.teraflops = flops / seconds * 1e-12;
    speed.roofline = fmax(bytes / gpu->peak_bytes_per_second, flops / gpu->peak_flops) / seconds;
  }
  return speed;
}

tx_speed tx_report_speed(const tx_report *report, int kernel) {
  double bytes = 0, flops = 0, microseconds = 0;
  for (int k = 0; k < tx_report_kernel_count(report); k++)
    if (kernel < 0 || k == kernel) {
      bytes += report->prepared.plan->kernels.items[k]->bytes;
      flops += report->prepared.plan->kernels.items[k]->flops;
    }
  if (report->timings)
    microseconds = kernel < 0 ? report->timings->run_us : report->timings->kernel_us[kernel];
  return speed_of(report->prepared.gpu, bytes, flops, microseconds);
}

tx_speed tx_trial_speed(const tx_report *report, const tx_trial *trial) {
  const tx_kernel *kernel = report->prepared.plan->kernels.items[trial->kernel];
  return speed_of(report->prepared.gpu, kernel->bytes, kernel->flops, trial->microseconds);
}

const char *tx_report_schedule(tx_context *context, const tx_report *report, int kernel) {
  const tx_kernel *ran = report->prepared.plan->kernels.items[kernel];
  return tx_schedule_text(context, ran, &ran->schedules.items[report->prepared.schedules[kernel]]);
}

const char *tx_verdict_name(tx_verdict verdict) {
  static const char *const names[] = {[TX_TRIAL_TIMED] = "timed",
                                      [TX_TRIAL_FAILED] = "failed",
                                      [TX_TRIAL_DISAGREED] = "disagreed",
                                      [TX_TRIAL_SKIPPED] = "skipped"};
  return names[verdict];
}
