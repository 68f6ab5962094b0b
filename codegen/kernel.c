// What surrounds a template's body: the comment, the attributes and the parameters.
#include "passes/plan/kernel.h"
#include "base/work.h"
#include "codegen/batch.h"
#include "codegen/fragment.h"
#include "ir/print.h"
#include <string.h>

// The quotation is closed so that a backslash in it cannot continue the comment.
static void write_source_lines(tx_writer *writer, const tx_kernel *kernel) {
  const char *last = "";
  TX_EACH (stage, kernel->stages) {
    const char *line = (*stage)->span.source ? tx_span_line_text(writer->context, (*stage)->span) : last;
    if (strcmp(line, last) != 0)
      tx_write_line(writer, "// `%s`", line + strspn(line, " "));
    last = line;
  }
}

static const char *write_head(const tx_emitter *emitter, const tx_kernel *kernel) {
  tx_writer writer = {.context = emitter->context};
  write_source_lines(&writer, kernel);
  tx_write_line(&writer, "// %s", emitter->schedule->text);
  tx_write(&writer, "extern \"C\" __global__ void __launch_bounds__(%d", emitter->code->threads);
  if (emitter->schedule->blocks_per_sm)
    tx_write(&writer, ", %d", emitter->schedule->blocks_per_sm);
  tx_write(&writer, ")");
  if (emitter->code->cluster > 1)
    tx_write(&writer, " __cluster_dims__(%d, 1, 1)", emitter->code->cluster);
  tx_write(&writer, "\n");
  return tx_written(&writer);
}

// The CUDA compiler takes what is read through a restricted pointer to be constant from the kernel's start,
// and may then load it before the wait for the kernel that writes it.
static bool may_restrict(const tx_emitter *emitter, const tx_argument *argument) {
  return !emitter->code->is_dependent_launch || !argument->read ||
         tx_is_read_only(emitter->plan, argument->buffer);
}

// The CUDA compiler folds constants into addresses only if the counter has 32 bits from the start. A stride
// may go beyond the bound.
static bool has_few_rounds(const tx_emitter *emitter, const tx_argument *round) {
  return emitter->graph->loops.items[round->number]->bound->range.high <= INT32_MAX / 2;
}

static const char *parameter_type(const tx_emitter *emitter, const tx_argument *argument) {
  switch (argument->kind) {
  case TX_ARGUMENT_TENSOR_MAP: return "const __grid_constant__ TensorMap ";
  case TX_ARGUMENT_ROUND: return has_few_rounds(emitter, argument) ? "int " : "i64 ";
  case TX_ARGUMENT_NUMBER:
  case TX_ARGUMENT_SIZE: return "i64 ";
  case TX_ARGUMENT_STRIDE: return "const i64 *";
  case TX_ARGUMENT_WORKSPACE: return "void *";
  case TX_ARGUMENT_COUNTERS: return "u32 *";
  case TX_ARGUMENT_FAULT: return "u64 *";
  default:
    return tx_format(emitter->context, "%s%s *%s", argument->written ? "" : "const ",
                     tx_memory_type(argument->buffer->type),
                     may_restrict(emitter, argument) ? "__restrict__ " : "");
  }
}

// No kernel overlaps the one that sets a stride's first round, so that is read without waiting.
static void add_strides(tx_writer *writer, const tx_emitter *emitter) {
  const char *const *names = emitter->parameters.items;
  for (int k = 0; k < emitter->parameters.count; k++)
    if (emitter->code->arguments.items[k].kind == TX_ARGUMENT_STRIDE)
      tx_write(writer, "  %s += %s ? %s(*%s) : 0;\n", names[k - 1], names[k],
               has_few_rounds(emitter, &emitter->code->arguments.items[k]) ? "int" : "", names[k]);
}

static const char *write_tail(const tx_emitter *emitter) {
  tx_writer writer = {.context = emitter->context};
  tx_write(&writer, "(");
  for (int k = 0; k < emitter->parameters.count; k++)
    tx_write(&writer, "%s%s%s",
             k == 0  ? ""
             : k % 3 ? ", "
                     : ",\n    ",
             parameter_type(emitter, &emitter->code->arguments.items[k]), emitter->parameters.items[k]);
  if (emitter->table)
    tx_write(&writer, "%s%s", emitter->parameters.count ? ",\n    " : "", emitter->table);
  tx_write(&writer, ") {\n");
  add_strides(&writer, emitter);
  tx_write(&writer, "%s}\n", tx_written(&emitter->writer));
  return tx_written(&writer);
}

// Every thread of every block finds the same, so none is left waiting for another.
static void end_unless_needed(tx_emitter *emitter, tx_exprs conditions) {
  TX_EACH (condition, conditions) {
    tx_expr test = *condition;
    tx_rewrite(emitter->graph, &test, 1, tx_read_as_load, emitter->graph);
    tx_open_if(emitter, tx_unary(emitter->graph, TX_OP_NOT, test));
    TX_LINE(emitter, "return;");
    tx_close(emitter);
  }
}

static tx_code *write_kernel(tx_context *context, const tx_plan *plan, const tx_kernel *kernel,
                             const tx_schedule *schedule) {
  const tx_template *template = schedule->kernel->template;
  tx_code *code = TX_NEW(context, tx_code);
  *code = (tx_code){.threads = schedule->threads,
                    .cluster = TX_MAX(schedule->cluster, 1),
                    .is_dependent_launch = tx_is_dependent_launch(plan, kernel)};
  // A layer of its own makes the text the same whatever else has been emitted, as the cache needs.
  tx_emitter emitter = {.context = context,
                        .graph = tx_graph_layer(context, plan->graph),
                        .plan = plan,
                        .kernel = schedule->kernel,
                        .schedule = schedule,
                        .params = schedule->params,
                        .code = code,
                        .writer = {.context = context, .depth = 1}};
  code->name = tx_users_name(&emitter, kernel->name, template->name);
  emitter.thread = tx_named_index(&emitter, "thread", schedule->threads);
  TX_LINE(&emitter, "const int thread = threadIdx.x;");
  if (kernel->pattern)
    tx_enter_member(&emitter);
  if (!schedule->awaits_inputs || kernel->conditions.count > 0)
    tx_await_inputs(&emitter);
  end_unless_needed(&emitter, kernel->conditions);
  emitter.read_in_runs = tx_find_runs(&emitter, kernel);
  template->emit(&emitter);
  if (kernel->pattern)
    tx_tabulate_members(&emitter, kernel->members);
  code->head = write_head(&emitter, kernel->pattern ? kernel->pattern->kernel : kernel);
  code->tail = write_tail(&emitter);
  return code;
}

static tx_code *describe_collective(tx_context *context, const tx_plan *plan, const tx_kernel *kernel) {
  tx_graph *graph = tx_graph_layer(context, plan->graph);
  tx_code *code = TX_NEW(context, tx_code);
  tx_writer members = {.context = context};
  TX_EACH (stage, kernel->stages) {
    const tx_stage *operand = (*stage)->operand;
    tx_expr count = tx_stored_elements(graph, operand);
    TX_PUSH(context, code->arguments,
            (tx_argument){TX_ARGUMENT_BUFFER, plan->buffers[operand->id], .read = true});
    TX_PUSH(context, code->arguments,
            (tx_argument){TX_ARGUMENT_BUFFER, plan->buffers[(*stage)->id], .written = true});
    TX_PUSH(context, code->arguments, (tx_argument){TX_ARGUMENT_COUNT, .count = count});
    tx_write(&members, " %s[%s]", tx_type_name(operand->type), tx_expr_text(graph, count));
  }
  *code = (tx_code){kernel->name,
                    kernel->template->name,
                    tx_written(&members),
                    .arguments = code->arguments,
                    .blocks = tx_integer(graph, 1),
                    .cluster = 1,
                    .is_collective = true};
  return code;
}

// The copy belongs to no graph, and is only for tx_evaluate_size.
static tx_expr keep_size(tx_context *context, tx_expr size) {
  struct tx_node *copy = tx_duplicate(context, size, 1, sizeof *size);
  tx_expr *operands = TX_NEW_ARRAY(context, tx_expr, size->count);
  for (int k = 0; k < size->count; k++)
    operands[k] = keep_size(context, size->operands[k]);
  copy->operands = operands;
  return copy;
}

static const tx_code *keep_code(tx_context *context, tx_code code) {
  code.name = tx_format(context, "%s", code.name);
  code.head = tx_format(context, "%s", code.head);
  code.tail = tx_format(context, "%s", code.tail);
  code.blocks = keep_size(context, code.blocks);
  TX_UNSHARE(context, code.preludes);
  TX_EACH (prelude, code.preludes)
    *prelude = tx_format(context, "%s", *prelude);
  TX_UNSHARE(context, code.arguments);
  TX_EACH (argument, code.arguments) {
    tx_tensor_map *map = argument->map ? tx_duplicate(context, argument->map, 1, sizeof *map) : NULL;
    for (int k = 0; map && k < TX_TMA_RANK; k++)
      map->extents[k] = keep_size(context, map->extents[k]);
    argument->map = map;
    argument->count = argument->count ? keep_size(context, argument->count) : NULL;
  }
  return tx_duplicate(context, &code, 1, sizeof code);
}

typedef struct {
  const tx_plan *plan;
  const tx_kernel *kernel;
  const tx_schedule *schedule;
  const tx_code *code;
} emission;

static void emit(tx_context *scratch, void *argument) {
  emission *emission = argument;
  const tx_code *code = tx_is_collective(emission->kernel)
                            ? describe_collective(scratch, emission->plan, emission->kernel)
                            : write_kernel(scratch, emission->plan, emission->kernel, emission->schedule);
  emission->code = keep_code(emission->plan->graph->context, *code);
}

// Writing a kernel takes a hundred times the memory of its text, so that is given back at once.
const tx_code *tx_emit_kernel(const tx_plan *plan, const tx_kernel *kernel, const tx_schedule *schedule) {
  emission emission = {plan, kernel, schedule, NULL};
  tx_scoped(plan->graph->context, emit, &emission);
  return emission.code;
}
