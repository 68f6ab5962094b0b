// The plan as text and as a drawing.
#include "ir/print.h"
#include "base/work.h"
#include "ir/plan/plan.h"
#include <inttypes.h>
#include <string.h>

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
  case TX_HOME_SHARED: return "shared memory";
  case TX_HOME_PREPACKED: return tx_format(context, "kept at %zu", buffer->offset);
  default: return tx_format(context, "scratch at %zu", buffer->offset);
  }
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

// The members of a batch may differ in it.
static const char *extent_text(tx_graph *graph, const tx_kernel *kernel, tx_expr index) {
  tx_expr extent = tx_extent(index);
  return kernel->pattern && !tx_is_constant(extent)
             ? tx_format(graph->context, "%" PRId64 "..%" PRId64, extent->range.low, extent->range.high)
             : tx_expr_text(graph, extent);
}

static void print_kernel(tx_writer *writer, const tx_plan *plan, const tx_kernel *kernel,
                         tx_exprs conditions) {
  tx_context *context = writer->context;
  tx_graph *graph = tx_graph_layer(context, plan->graph);
  const tx_kernel *lowered = kernel->schedules.items->kernel;
  tx_write(writer, "\n%skernel %s: %s over %s x %s", tx_is_one_time(kernel) ? "one-time " : "", kernel->name,
           kernel->template->name, extent_text(graph, kernel, lowered->row),
           extent_text(graph, kernel, lowered->column));
  tx_write(writer, kernel->pattern ? ", a batch of %d\n" : "\n", kernel->members.count);
  tx_write(writer, "  why       %s\n", kernel->reason);
  print_source(writer, kernel);
  TX_EACH (condition, conditions)
    tx_write(writer, "  only if   %s\n", tx_expr_text(graph, *condition));
  if (kernel->awaits)
    tx_write(writer, "  awaits    collective %s\n", plan->kernels.items[kernel->awaits - 1]->name);
  tx_write(writer, "  computes ");
  TX_EACH (stage, kernel->stages)
    tx_write(writer, " %s", stage_label(context, *stage));
  tx_write(writer, "\n");
  TX_EACH (stage, kernel->stages)
    if (plan->buffers[(*stage)->id])
      tx_write(writer, "  stores    %s: %s, %s\n", stage_label(context, *stage), tx_type_name((*stage)->type),
               home_text(context, plan->buffers[(*stage)->id]));
  tx_write(writer, "  work      %.0f bytes, %.0f flops\n", kernel->bytes, kernel->flops);
  tx_write(writer, "  schedule  %s (the first of %d)\n", kernel->schedules.items->text,
           kernel->schedules.count);
}

static void print_collective(tx_writer *writer, const tx_plan *plan, const tx_kernel *kernel) {
  tx_write(writer, "\ncollective %s: %s %s, %.0f bytes\n", kernel->name, kernel->template->name,
           kernel->schedules.items->text, kernel->bytes);
  tx_write(writer, "  why       %s\n", kernel->reason);
  print_source(writer, kernel);
  TX_EACH (stage, kernel->stages)
    tx_write(writer, "  moves     %s: %s, %.0f bytes, to %s\n", stage_label(writer->context, *stage),
             tx_type_name((*stage)->type), tx_collective_bytes(*stage),
             home_text(writer->context, plan->buffers[(*stage)->id]));
}

static void print_launch(tx_writer *writer, const tx_plan *plan, const tx_kernel *kernel,
                         tx_exprs conditions) {
  if (tx_is_collective(kernel))
    print_collective(writer, plan, kernel);
  else
    print_kernel(writer, plan, kernel, conditions);
}

static void print_steps(tx_writer *writer, const tx_plan *plan, tx_steps steps, tx_exprs conditions);

static void print_loop(tx_writer *writer, const tx_plan *plan, const tx_step *step) {
  const tx_loop *loop = step->loop;
  const char *name = loop->counter->name ? tx_format(writer->context, " %s", loop->counter->name) : "";
  tx_write(writer, "\nloop%s%s: %s%s rounds, %s\n", name,
           loop->counter->span.source
               ? tx_format(writer->context, " (line %d)", tx_span_line(loop->counter->span))
               : "",
           tx_is_counted(loop) ? "" : "at most ",
           tx_expr_text(tx_graph_layer(writer->context, plan->graph), loop->bound),
           tx_has_host_rounds(plan, loop) ? "each of which launches its kernels" : "all in one kernel");
  print_steps(writer, plan, step->body, (tx_exprs){0});
  tx_write(writer, "\nend of loop%s\n", name);
}

static void print_steps(tx_writer *writer, const tx_plan *plan, tx_steps steps, tx_exprs conditions) {
  TX_EACH (step, steps)
    switch (step->kind) {
    case TX_STEP_KERNEL: print_launch(writer, plan, plan->kernels.items[step->kernel], conditions); break;
    case TX_STEP_BRANCH: print_steps(writer, plan, step->body, step->conditions); break;
    case TX_STEP_LOOP: print_loop(writer, plan, step); break;
    }
}

// Lines that may come up again and again, as they do for the layers of a loop.
typedef struct {
  TX_VECTOR(const char *) lines;
  tx_map counts;
} line_tally;

static void tally_line(tx_context *context, line_tally *tally, tx_span span, const char *text) {
  const char *line = span.source ? tx_format(context, "line %d: %s", tx_span_line(span), text) : text;
  intptr_t count = (intptr_t)tx_map_get_text(&tally->counts, line);
  if (count == 0)
    TX_PUSH(context, tally->lines, line);
  tx_map_put_text(context, &tally->counts, line, (void *)(count + 1));
}

static void print_economies(tx_writer *writer, const tx_plan *plan) {
  tx_context *context = writer->context;
  line_tally tally = {0};
  double recomputing = 0;
  TX_EACH (economy, plan->economies)
    tally_line(context, &tally, economy->span, economy->message);
  TX_EACH (kernel, plan->kernels)
    if ((*kernel)->recomputes) {
      recomputing += (*kernel)->microseconds;
      tally_line(context, &tally, (*kernel)->span,
                 tx_format(context, "a value is recomputed by the `%s` template", (*kernel)->template->name));
    }
  if (tally.lines.count > 0)
    tx_write(writer, "  it saves memory: it takes %s in all%s\n",
             tx_quantity_text(context, tx_footprint_of(plan).total, "B"),
             recomputing > 0 ? tx_format(context, ", and recomputes for about %.0f%% of its time",
                                         100 * recomputing / tx_run_time(plan))
                             : "");
  TX_EACH (line, tally.lines) {
    int count = (int)(intptr_t)tx_map_get_text(&tally.counts, *line);
    tx_write(writer, "  %s%s\n", *line, count > 1 ? tx_format(context, ", %d times", count) : "");
  }
}

static void print_mesh(tx_writer *writer, const tx_plan *plan) {
  const tx_mesh *mesh = &plan->graph->mesh;
  if (tx_mesh_stride(mesh, -1) == 1)
    return;
  tx_write(writer, "  it is that of each of %d ranks:", tx_mesh_stride(mesh, -1));
  for (int axis = 0; axis < mesh->count; axis++)
    tx_write(writer, "%s %s = %d", axis ? "," : "", mesh->axes[axis].name, mesh->axes[axis].size);
  tx_footprint footprint = tx_footprint_of(plan);
  tx_write(writer, "\n  a rank takes %s, of which %s are weights and %s states\n",
           tx_quantity_text(writer->context, footprint.total, "B"),
           tx_quantity_text(writer->context, footprint.by_kind[TX_PARAMETER_WEIGHTS], "B"),
           tx_quantity_text(writer->context, footprint.by_kind[TX_PARAMETER_STATE], "B"));
}

void tx_print_plan(tx_writer *writer, const tx_plan *plan) {
  tx_write(writer, "plan for sm_%d: %d launch%s, %zu bytes of scratch", plan->variant.target.arch,
           plan->launches, plan->launches == 1 ? "" : "es", plan->scratch_bytes);
  if (plan->prepacked_bytes > 0)
    tx_write(writer, ", of which %zu are computed once from the weights", plan->prepacked_bytes);
  tx_write(writer, "\n");
  print_mesh(writer, plan);
  TX_EACH (remark, plan->graph->refusals)
    tx_write(writer, "  line %d: %s\n", tx_span_line(remark->span), remark->message);
  print_economies(writer, plan);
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
                  kernel->template->name);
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
