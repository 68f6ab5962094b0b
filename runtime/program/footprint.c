#include "runtime/program/footprint.h"
#include "base/work.h"
#include "codegen/codegen.h"

typedef struct {
  size_t workspace, counters;
} shared_room;

static shared_room with_kernel(shared_room room, const tx_plan *plan, int number, int schedule) {
  const tx_kernel *kernel = plan->kernels.items[number];
  const tx_code *code = tx_emit_kernel(plan, kernel, &kernel->schedules.items[schedule]);
  return (shared_room){TX_MAX(room.workspace, code->workspace_bytes),
                       TX_MAX(room.counters, code->counter_bytes)};
}

static shared_room for_first_schedules(const tx_plan *plan) {
  shared_room room = {0};
  for (int k = 0; k < plan->kernels.count; k++)
    room = with_kernel(room, plan, k, 0);
  return room;
}

// The workspace lies behind the scratch.
static size_t bytes_of(const tx_plan *plan, shared_room room) {
  size_t gap = room.workspace ? tx_aligned_bytes(plan->scratch_bytes) - plan->scratch_bytes : 0;
  return gap + room.workspace + room.counters;
}

size_t tx_workspace_bytes(const tx_plan *plan) { return bytes_of(plan, for_first_schedules(plan)); }

void tx_keep_schedules_within(const tx_plan *plan, size_t limit, int *schedules) {
  double spare = (double)limit - tx_footprint_of(plan).total;
  shared_room room = for_first_schedules(plan);
  for (int k = 0; k < plan->kernels.count; k++) {
    shared_room wanted = schedules[k] > 0 ? with_kernel(room, plan, k, schedules[k]) : room;
    if ((double)bytes_of(plan, wanted) <= spare)
      room = wanted;
    else
      schedules[k] = 0;
  }
}

// The total is rounded up, so that it serves as a limit.
const char *tx_footprint_text(tx_context *context, const tx_plan *plan, size_t workspace) {
  tx_footprint footprint = tx_footprint_of(plan);
  const struct {
    double bytes;
    const char *name;
  } parts[] = {{footprint.by_kind[TX_PARAMETER_INPUT], "inputs"},
               {footprint.by_kind[TX_PARAMETER_WEIGHTS], "weights"},
               {footprint.by_kind[TX_PARAMETER_STATE], "states"},
               {footprint.outputs, "outputs"},
               {(double)plan->prepacked_bytes, "prepacked weights"},
               {(double)plan->scratch_bytes + (double)(plan->constant_bytes + workspace), "scratch"}};
  double total = footprint.total + (double)workspace, unit = 1;
  while (total > 1000 * unit)
    unit *= 10;
  tx_writer text = {.context = context};
  tx_write(&text, "%s", tx_quantity_text(context, ceil(total / unit) * unit, "B"));
  for (int k = 0, written = 0; k < TX_COUNT(parts); k++)
    if (parts[k].bytes > 0)
      tx_write(&text, "%s %s of %s", written++ ? "," : ":", tx_quantity_text(context, parts[k].bytes, "B"),
               parts[k].name);
  return tx_written(&text);
}
