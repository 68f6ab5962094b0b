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
  return plan->scratch_bytes + plan->constant_bytes + plan->prepacked_bytes + workspace + counters;
}

// The rest of a product's kernel runs beside the tensor cores.
static double arithmetic_seconds(const tx_gpu_facts *gpu, const tx_kernel *kernel) {
  return kernel->tensor_flops > 0 ? kernel->tensor_flops / gpu->peak_tensor_flops
                                  : kernel->flops / gpu->peak_flops;
}

// The share of a kernel's points that these sizes leave, of those that it was planned for.
static double share_in_use(const tx_kernel *kernel, const int64_t *sizes) {
  double used = 0, planned = 0;
  TX_EACH (stage, kernel->stages) {
    double points = 1;
    for (int k = 0; k < (*stage)->depth; k++)
      points *= fmax((double)tx_evaluate_size(tx_extent((*stage)->domain[k]), sizes), 0);
    used += points;
    planned += tx_stage_points(*stage);
  }
  return used / fmax(planned, 1);
}

// With no list of kernels, they are the first `count`.
static tx_speed speed_of(const tx_report *report, const int *kernels, int count, double microseconds) {
  const tx_gpu_facts *gpu = report->prepared.gpu;
  tx_speed speed = {.microseconds = microseconds};
  double seconds = microseconds * 1e-6, arithmetic = 0;
  for (int k = 0; k < count; k++) {
    int number = kernels ? kernels[k] : k;
    const tx_kernel *kernel = report->prepared.plan->kernels.items[number];
    double share = share_in_use(kernel, report->prepared.sizes);
    speed.bytes += report->prepared.bytes[number];
    speed.flops += round(share * kernel->flops);
    arithmetic += share * arithmetic_seconds(gpu, tx_report_schedule(report, number)->kernel);
  }
  if (seconds > 0 && gpu) {
    speed.gigabytes_per_second = speed.bytes / seconds * 1e-9;
    speed.teraflops = speed.flops / seconds * 1e-12;
    speed.roofline = fmax(speed.bytes / gpu->peak_bytes_per_second, arithmetic) / seconds;
  }
  return speed;
}

tx_speed tx_joint_speed(const tx_report *report, const int *kernels, int count) {
  double microseconds = 0;
  for (int k = 0; report->timings && k < count; k++)
    microseconds += report->timings->kernel_us[kernels[k]];
  return speed_of(report, kernels, count, microseconds);
}

tx_speed tx_report_speed(const tx_report *report, int kernel) {
  const tx_timings *timings = report->timings;
  return kernel < 0 ? speed_of(report, NULL, tx_report_kernel_count(report), timings ? timings->run_us : 0)
                    : tx_joint_speed(report, &kernel, 1);
}

tx_speed tx_trial_speed(const tx_report *report, const tx_trial *trial) {
  return speed_of(report, &trial->kernel, 1, trial->microseconds);
}

const tx_schedule *tx_report_schedule(const tx_report *report, int kernel) {
  return &report->prepared.plan->kernels.items[kernel]->schedules.items[report->prepared.schedules[kernel]];
}

const char *tx_verdict_name(tx_verdict verdict) {
  static const char *const names[] = {[TX_TRIAL_TIMED] = "timed",
                                      [TX_TRIAL_FAILED] = "failed",
                                      [TX_TRIAL_DISAGREED] = "disagreed",
                                      [TX_TRIAL_SKIPPED] = "skipped"};
  return names[verdict];
}
