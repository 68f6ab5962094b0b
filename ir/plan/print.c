// The plan as text and as a drawing.
#include "ir/print.h"
#include "ir/plan/plan.h"
#include <string.h>

const char *tx_template_name(tx_template template) {
  static const char *const names[] = {"map",  "row",    "column",    "scan",   "pairs",
                                      "gemv", "matmul", "attention", "generic"};
  return names[template];
}

static const char *tile_text(tx_context *context, const tx_schedule *schedule) {
  return tx_format(context, "tile %d x %d, stages %d%s%s%s%s", schedule->tile_rows, schedule->tile_columns,
                   schedule->stages,
                   schedule->alternates ? ", by turns"
                   : schedule->defers   ? ", deferred"
                                        : "",
                   schedule->paired ? ", paired" : "", schedule->cluster ? ", cluster 2" : "",
                   schedule->split > 1 ? tx_format(context, ", split %d", schedule->split) : "");
}

const char *tx_schedule_text(tx_context *context, const tx_kernel *kernel, const tx_schedule *schedule) {
  tx_writer writer = {.context = context};
  if (schedule->warp_rows)
    return tx_format(context, "%s, warps %d, resident %d", tile_text(context, schedule),
                     schedule->threads / 32, schedule->blocks_per_sm);
  if (kernel->template == TX_TEMPLATE_MATMUL || kernel->attention)
    return tile_text(context, schedule);
  tx_write(&writer, "threads %d, vector %d, unroll %d", schedule->threads, schedule->vector,
           schedule->unroll);
  if (schedule->threads_per_row > 0 && kernel->template != TX_TEMPLATE_GENERIC)
    tx_write(&writer, ", team %d", schedule->threads_per_row);
  if (kernel->template == TX_TEMPLATE_PAIRS)
    tx_write(&writer, ", tall %d, tile %d x %d x %d", schedule->tall, schedule->tile_rows,
             schedule->tile_columns, schedule->depth);
  if (schedule->split > 1)
    tx_write(&writer, ", %s %d", schedule->cluster ? "cluster" : "split", schedule->split);
  if (schedule->chained && kernel->sweeps.chained < kernel->sweeps.plain)
    tx_write(&writer, ", chained");
  if (schedule->blocks_per_sm)
    tx_write(&writer, ", resident %d", schedule->blocks_per_sm);
  if (schedule->staged)
    tx_write(&writer, ", staged");
  if (schedule->fenced)
    tx_write(&writer, ", fenced");
  return tx_written(&writer);
}

static const char *stage_label(tx_context *context, const tx_stage *stage) {
  if (stage->name)
    return stage->name;
  bool combines = stage->kind == TX_STAGE_REDUCE || stage->kind == TX_STAGE_SCAN;
  return tx_format(context, "%s#%d", combines ? tx_combine_name(stage->combine) : "", stage->id);
}

static const char *home_text(tx_context *context, const tx_buffer *buffer) {
  switch (buffer->home) {
  case TX_HOME_PARAMETER: return "in place";
  case TX_HOME_OUTPUT: return "output";
  case TX_HOME_PREPACKED: return tx_format(context, "kept at %zu", buffer->offset);
  default: return tx_format(context, "scratch at %zu", buffer->offset);
  }
}

static bool is_stored(const tx_kernel *kernel, const tx_stage *stage) {
  TX_EACH (store, kernel->stores)
    if (store->stage == stage)
      return true;
  return false;
}

// Each line once, though a loop or a call may come back to it.
static void print_source(tx_writer *writer, const tx_kernel *kernel) {
  tx_context *context = writer->context;
  tx_map printed = {0};
  TX_EACH (stage, kernel->stages) {
    tx_span span = (*stage)->span;
    if (!span.source)
      continue;
    const char *place =
        tx_format(context, "%s:%d", tx_printable(context, basename(span.source->path)), tx_span_line(span));
    if (tx_map_get_text(&printed, place))
      continue;
    const char *text = tx_span_line_text(context, span);
    tx_write(writer, "  %-8s  %s: %s\n", printed.count ? "" : "source", place, text + strspn(text, " "));
    tx_map_put_text(context, &printed, place, place);
  }
}

static void print_kernel(tx_writer *writer, const tx_plan *plan, const tx_kernel *kernel,
                         tx_exprs conditions) {
  tx_context *context = writer->context;
  tx_graph *graph = tx_graph_layer(context, plan->graph);
  tx_write(writer, "\n%skernel %s: %s over %s x %s\n", tx_is_one_time(kernel) ? "one-time " : "",
           kernel->name, tx_template_name(kernel->template), tx_expr_text(graph, tx_extent(kernel->row)),
           tx_expr_text(graph, tx_extent(kernel->column)));
  tx_write(writer, "  why       %s\n", kernel->reason);
  print_source(writer, kernel);
  TX_EACH (condition, conditions)
    tx_write(writer, "  only if   %s\n", tx_expr_text(graph, *condition));
  tx_write(writer, "  computes ");
  TX_EACH (stage, kernel->stages)
    tx_write(writer, " %s", stage_label(context, *stage));
  tx_write(writer, "\n");
  TX_EACH (stage, kernel->stages)
    if (is_stored(kernel, *stage))
      tx_write(writer, "  stores    %s: %s, %s\n", stage_label(context, *stage), tx_type_name((*stage)->type),
               home_text(context, plan->buffers[(*stage)->id]));
  tx_write(writer, "  work      %.0f bytes, %.0f flops\n", kernel->bytes, kernel->flops);
  tx_write(writer, "  schedule  %s (the first of %d)\n",
           tx_schedule_text(context, kernel, &kernel->schedules.items[0]), kernel->schedules.count);
}

static void print_steps(tx_writer *writer, const tx_plan *plan, tx_steps steps, tx_exprs conditions) {
  TX_EACH (step, steps)
    switch (step->kind) {
    case TX_STEP_KERNEL: print_kernel(writer, plan, plan->kernels.items[step->kernel], conditions); break;
    case TX_STEP_BRANCH: print_steps(writer, plan, step->body, step->conditions); break;
    }
}

void tx_print_plan(tx_writer *writer, const tx_plan *plan) {
  tx_write(writer, "plan for sm_%d: %d launch%s, %zu bytes of scratch", plan->variant.target.arch,
           plan->launches, plan->launches == 1 ? "" : "es", plan->scratch_bytes);
  if (plan->prepacked_bytes > 0)
    tx_write(writer, ", of which %zu are computed once from the weights", plan->prepacked_bytes);
  tx_write(writer, "\n");
  TX_EACH (remark, plan->graph->refusals)
    tx_write(writer, "  line %d: %s\n", tx_span_line(remark->span), remark->message);
  print_steps(writer, plan, plan->prepack, (tx_exprs){0});
  print_steps(writer, plan, plan->run, (tx_exprs){0});
}

// A checkpoint may name its tensors anything.
static const char *quoted(tx_context *context, const char *text) {
  tx_writer writer = {.context = context};
  for (; *text; text++)
    tx_write(&writer, "%s%c", *text == '"' || *text == '\\' ? "\\" : "",
             (unsigned char)*text < ' ' ? ' ' : *text);
  return tx_written(&writer);
}

// What reaches memory is a box.
static void draw_stage(tx_writer *writer, const tx_plan *plan, const tx_stage *stage) {
  tx_write_line(writer, "s%d [label=\"%s\\n%s\", shape=%s];", stage->id,
                quoted(writer->context, stage_label(writer->context, stage)), tx_type_name(stage->type),
                plan->buffers[stage->id] ? "box" : "ellipse");
}

void tx_print_plan_dot(tx_writer *writer, const tx_plan *plan) {
  tx_graph *graph = tx_graph_layer(writer->context, plan->graph);
  tx_write_open(writer, "digraph plan");
  TX_EACH (stage, graph->stages)
    if (!(*stage)->body)
      draw_stage(writer, plan, *stage);
  for (int k = 0; k < plan->kernels.count; k++) {
    const tx_kernel *kernel = plan->kernels.items[k];
    tx_write_open(writer, "subgraph cluster_%d", k);
    tx_write_line(writer, "label=\"%s (%s)\";", quoted(writer->context, kernel->name),
                  tx_template_name(kernel->template));
    TX_EACH (stage, kernel->stages)
      draw_stage(writer, plan, *stage);
    tx_write_close(writer, "");
  }
  TX_EACH (stage, graph->stages) {
    tx_stages inputs = tx_stage_inputs(graph, *stage);
    TX_EACH (input, inputs)
      tx_write_line(writer, "s%d -> s%d;", (*input)->id, (*stage)->id);
  }
  tx_write_close(writer, "");
}
