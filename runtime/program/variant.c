#include "runtime/program/variant.h"
#include "codegen/codegen.h"
#include "passes/passes.h"
#include "runtime/program/footprint.h"
#include <stdlib.h>
#include <string.h>

enum { MOST_VARIANTS = 4096 };

tx_interval tx_bucket_of(int64_t size, tx_interval range) {
  uint64_t high = 1;
  while (high < (uint64_t)size)
    high *= 2;
  // Kernels for a single row are far better for knowing that there is one.
  high = size > 0 ? high : 0;
  int64_t low = size > 0 ? (int64_t)(high / 2 + 1) : 0;
  return (tx_interval){TX_MAX(low, range.low), (int64_t)TX_MIN(high, (uint64_t)range.high)};
}

static bool is_unaligned(const tx_specialisation *specialisation) {
  TX_EACH (tensor, specialisation->tensors)
    if (tx_is_unaligned(*tensor) && !tx_is_realigned(specialisation->table, *tensor))
      return true;
  return specialisation->table->host->misaligns;
}

tx_variant tx_present_variant(tx_context *context, const tx_specialisation *specialisation,
                              const tx_gpu_facts *gpu) {
  const tx_graph *graph = specialisation->graph;
  tx_interval *buckets = TX_NEW_ARRAY(context, tx_interval, graph->sizes.count);
  for (int k = 0; k < graph->sizes.count; k++)
    buckets[k] = graph->sizes.items[k].is_coordinate
                     ? graph->sizes.items[k].value->range
                     : tx_bucket_of(specialisation->sizes[k], graph->sizes.items[k].value->range);
  const tx_options *options = &specialisation->table->host->options;
  size_t limit = options->memory_limit, usable = tx_usable_bytes(gpu->memory_bytes);
  return (tx_variant){.target = gpu->target,
                      .sizes = buckets,
                      .unaligned = is_unaligned(specialisation),
                      .tf32 = options->tf32 != 0,
                      .memory_limit = limit && usable ? TX_MIN(limit, usable) : limit + usable};
}

bool tx_variant_suits(const tx_variant *variant, const tx_specialisation *specialisation) {
  for (int k = 0; k < specialisation->graph->sizes.count; k++)
    if (specialisation->sizes[k] < variant->sizes[k].low || specialisation->sizes[k] > variant->sizes[k].high)
      return false;
  return variant->unaligned == is_unaligned(specialisation);
}

// A kernel that computes only a part of a statement would otherwise be one more `sum` in a profile.
static void name_after_statement(const tx_module *module, tx_kernel *kernel) {
  TX_EACH (stage, kernel->stages)
    if ((*stage)->name)
      return;
  const char *name = tx_module_name_at(module, kernel->span);
  kernel->name = name ? name : kernel->name;
}

// This plan does not depend on the limit, so what it is said to need is a limit that will do.
static tx_plan *plan_smallest(tx_context *context, const tx_graph *graph, tx_variant variant, double tensors,
                              size_t limit) {
  variant.memory_limit = (size_t)TX_MIN(TX_MAX(tensors, 1), 0x1p62);
  tx_plan *plan = tx_plan_graph(context, graph, &variant, tx_templates);
  size_t workspace = tx_workspace_bytes(plan);
  if (tx_footprint_of(plan).total + (double)workspace > (double)limit)
    TX_REFUSE(context, TX_ERROR_PROGRAM,
              "the program does not fit in its memory limit of %s; it needs %s\n"
              "hint: raise the limit, or use smaller sizes",
              tx_quantity_text(context, (double)limit, "B"), tx_footprint_text(context, plan, workspace));
  return plan;
}

// The planner does not know what workspace the kernels' code will ask for, so it may have to try again.
static tx_plan *plan_within(tx_context *context, const tx_graph *graph, tx_variant variant, size_t limit) {
  for (;;) {
    tx_plan *plan = tx_plan_graph(context, graph, &variant, tx_templates);
    tx_footprint footprint = tx_footprint_of(plan);
    size_t workspace = limit ? tx_workspace_bytes(plan) : 0;
    if (!limit || footprint.total + (double)workspace <= (double)limit)
      return plan;
    if (footprint.total > (double)variant.memory_limit || workspace >= limit)
      return plan_smallest(context, graph, variant, footprint.tensors, limit);
    variant.memory_limit = limit - workspace;
  }
}

tx_plan *tx_plan_variant(tx_context *context, const tx_specialisation *specialisation, tx_variant variant) {
  const char *tensor_cores = secure_getenv("TX_TENSOR_CORES");
  if (tensor_cores && strcmp(tensor_cores, "mma") == 0)
    variant.target.capabilities &= ~TX_CAN_WGMMA;
  const char *multiprocessors = secure_getenv("TX_MULTIPROCESSORS");
  long fewer = multiprocessors ? strtol(multiprocessors, NULL, 10) : 0;
  if (fewer > 0 && fewer < variant.target.multiprocessors)
    variant.target.multiprocessors = (int)fewer;
  const char *divisor = secure_getenv("TX_THRESHOLD_DIVISOR");
  variant.threshold_divisor = divisor ? (int)strtol(divisor, NULL, 10) : 1;
  tx_plan *plan =
      plan_within(context, specialisation->graph, variant, specialisation->table->host->options.memory_limit);
  TX_EACH (kernel, plan->kernels)
    name_after_statement(specialisation->table->source->module, *kernel);
  tx_note_misses(context, plan, specialisation->graph);
  return plan;
}

// ---- All of them

// A variant for each of those, with each bucket of one more size.
static tx_variants divide(tx_context *context, const tx_graph *graph, tx_variants whole, int size) {
  tx_interval range = graph->sizes.items[size].value->range;
  tx_variants parts = {0};
  TX_EACH (variant, whole)
    for (tx_interval bucket = tx_bucket_of(range.low, range);;
         bucket = tx_bucket_of(bucket.high + 1, range)) {
      if (parts.count == MOST_VARIANTS)
        TX_REFUSE(context, TX_ERROR_PROGRAM,
                  "the bounded sizes make more than %d variants, which is too many to save\n"
                  "hint: each power of two of each size multiplies them; lower a bound, or fix a size",
                  MOST_VARIANTS);
      tx_interval *sizes = tx_duplicate(context, variant->sizes, (size_t)graph->sizes.count, sizeof *sizes);
      sizes[size] = bucket;
      TX_PUSH(context, parts, *variant);
      parts.items[parts.count - 1].sizes = sizes;
      if (bucket.high == range.high)
        break;
    }
  return parts;
}

static void check_extents(tx_context *context, void *argument) {
  const tx_specialisation *corner = argument;
  tx_check_extents(context, corner->graph, corner->sizes);
}

// Sizes that make an extent negative never reach the planner. Each size from `first` on tries both its ends.
static bool can_run(tx_context *context, tx_specialisation *corner, const tx_interval *buckets, int first) {
  if (first == corner->graph->sizes.count)
    return tx_succeeds(context, check_extents, corner);
  corner->sizes[first] = buckets[first].high;
  if (can_run(context, corner, buckets, first + 1))
    return true;
  corner->sizes[first] = buckets[first].low;
  return buckets[first].low < buckets[first].high && can_run(context, corner, buckets, first + 1);
}

tx_variants tx_all_variants(tx_context *context, const tx_specialisation *specialisation,
                            const tx_gpu_facts *gpu) {
  tx_graph *graph = specialisation->graph;
  tx_variant present = tx_present_variant(context, specialisation, gpu);
  tx_variants all = {0}, runnable = {0};
  TX_PUSH(context, all, present);
  all.items[0].unaligned = false;
  if (present.unaligned)
    TX_PUSH(context, all, present);
  for (int size = 0; size < specialisation->whole->sizes.count; size++)
    all = divide(context, graph, all, size);
  tx_specialisation corner = {.graph = graph, .sizes = TX_NEW_ARRAY(context, int64_t, graph->sizes.count)};
  TX_EACH (variant, all)
    if (can_run(context, &corner, variant->sizes, 0))
      TX_PUSH(context, runnable, *variant);
  return runnable;
}
