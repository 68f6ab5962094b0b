#include "codegen/emitter.h"
#include <inttypes.h>
#include <string.h>

// Unrolled loops' indices are numbered from here, clear of all others.
enum { LOOP_NUMBER = 200, LONGEST_NAME = 40 };

struct tx_scope {
  struct tx_scope *outer;
  unsigned loops;
  bool has_braces, closed;
};

void tx_open(tx_emitter *emitter, const char *head) {
  struct tx_scope *scope = TX_NEW(emitter->context, struct tx_scope);
  *scope = (struct tx_scope){emitter->scope, tx_open_loops(emitter), head != NULL, false};
  emitter->scope = scope;
  if (head)
    tx_write_open(&emitter->writer, "%s", head);
}

void tx_close(tx_emitter *emitter) {
  if (emitter->scope->has_braces)
    tx_write_close(&emitter->writer, "");
  emitter->scope->closed = true;
  emitter->scope = emitter->scope->outer;
}

void tx_open_if(tx_emitter *emitter, tx_expr condition) {
  tx_open(emitter, tx_equals(condition, 1)
                       ? NULL
                       : tx_format(emitter->context, "if (%s)", tx_text(emitter, condition)));
}

tx_expr tx_loop_index(tx_emitter *emitter, tx_loops loop, int extent) {
  tx_graph *graph = emitter->graph;
  return extent == 1 ? tx_integer(graph, 0)
                     : tx_index(graph, LOOP_NUMBER + (int)loop, tx_integer(graph, extent));
}

unsigned tx_loop_of(tx_expr node) {
  bool is_loop =
      node->op == TX_OP_INDEX && node->number > LOOP_NUMBER && node->number <= LOOP_NUMBER + TX_LOOP_LANE;
  return is_loop ? (unsigned)(node->number - LOOP_NUMBER) : 0;
}

unsigned tx_open_loops(const tx_emitter *emitter) { return emitter->scope ? emitter->scope->loops : 0; }

void tx_open_loop(tx_emitter *emitter, tx_expr index) {
  unsigned loop = tx_loop_of(index);
  const char *name = loop == TX_LOOP_STEP ? "step" : "lane";
  tx_open_count(emitter, "UNROLL", name, loop ? (int)index->range.high + 1 : 1);
  emitter->scope->loops |= loop;
  if (loop)
    tx_name_as(emitter, index, name, loop);
}

tx_expr tx_open_range(tx_emitter *emitter, const char *name, tx_expr first, tx_expr end, int64_t stride) {
  tx_graph *graph = emitter->graph;
  // Its type must hold the value that ends the loop as well.
  tx_expr index =
      tx_fresh_index(graph, tx_integer(graph, TX_MAX(end->range.high, first->range.high) + stride + 1));
  name = tx_unique_name(emitter, name);
  const char *from = tx_text(emitter, first), *to = tx_text(emitter, end);
  tx_open(emitter, tx_format(emitter->context, "ROLLED for (%s %s = %s; %s < (%s); %s += %" PRId64 ")",
                             tx_cuda_type(tx_emitted_type(index)), name, from, name, to, name, stride));
  tx_name_as(emitter, index, name, 0);
  return index;
}

tx_expr tx_open_count(tx_emitter *emitter, const char *kind, const char *name, int count) {
  tx_open(emitter, count == 1 ? NULL
                              : tx_format(emitter->context, "%s for (int %s = 0; %s < %d; %s++)", kind, name,
                                          name, count, name));
  return count == 1 ? tx_integer(emitter->graph, 0) : tx_named_index(emitter, name, count);
}

void tx_name_as(tx_emitter *emitter, tx_expr node, const char *text, unsigned loops) {
  tx_c_expr name = {text, tx_emitted_type(node), TX_PRECEDENCE_ATOM};
  tx_declared declared = {name, loops, emitter->scope, tx_declaration_of(emitter, node)};
  tx_map_put(emitter->context, &emitter->declared, node,
             tx_duplicate(emitter->context, &declared, 1, sizeof declared));
}

const tx_declared *tx_declaration_of(const tx_emitter *emitter, tx_expr node) {
  const tx_declared *declared = tx_map_get(&emitter->declared, node);
  while (declared && declared->scope && declared->scope->closed)
    declared = declared->hidden;
  return declared;
}

tx_expr tx_named_value(tx_emitter *emitter, tx_dtype type, const char *text) {
  tx_expr variable = tx_variable(emitter->graph, type);
  tx_name_as(emitter, variable, text, 0);
  return variable;
}

tx_expr tx_named_index(tx_emitter *emitter, const char *name, int64_t end) {
  tx_expr index = tx_fresh_index(emitter->graph, tx_integer(emitter->graph, end));
  tx_name_as(emitter, index, name, 0);
  return index;
}

tx_expr tx_define_index(tx_emitter *emitter, const char *name, tx_expr value) {
  if (tx_is_constant(value))
    return value;
  const char *text = tx_text(emitter, value);
  name = tx_unique_name(emitter, name);
  tx_expr index = tx_named_index(emitter, name, value->range.high + 1);
  TX_LINE(emitter, "const %s %s = %s;", tx_cuda_type(tx_emitted_type(index)), name, text);
  return index;
}

void tx_set_grid(tx_emitter *emitter, tx_expr blocks) {
  if (blocks->range.high > INT32_MAX)
    tx_fail_at(emitter->context, emitter->kernel->span, "use smaller sizes",
               "this has more elements than a GPU can launch threads for");
  emitter->code->blocks = blocks;
}

void tx_set_blocks(tx_emitter *emitter, tx_expr blocks) {
  tx_set_grid(emitter, blocks);
  emitter->block = tx_fresh_index(emitter->graph, tx_integer(emitter->graph, blocks->range.high));
  if (blocks->range.high <= 1)
    return;
  TX_LINE(emitter, "const int block = blockIdx.x%s;", emitter->kernel->pattern ? " - first_block" : "");
  tx_name_as(emitter, emitter->block, "block", 0);
}

const char *tx_unique_name(tx_emitter *emitter, const char *stem) {
  uintptr_t taken = (uintptr_t)tx_map_get_text(&emitter->names_taken, stem);
  tx_map_put_text(emitter->context, &emitter->names_taken, stem, (void *)(taken + 1));
  return taken ? tx_format(emitter->context, "%s%d", stem, (int)taken + 1) : stem;
}

static bool is_letter(char byte) { return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z'); }

// Of a checkpoint's `h.3.attn.weight` only the last word stays, so that all layers get the same code.
const char *tx_users_name(tx_emitter *emitter, const char *name, const char *suffix) {
  name = !name ? "partial" : strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
  tx_writer safe = {.context = emitter->context};
  for (; *name && safe.length < LONGEST_NAME; name++)
    if (is_letter(*name) || (safe.length > 0 && ((*name >= '0' && *name <= '9') || *name == '_')))
      tx_write(&safe, "%c", *name);
    else
      tx_write(&safe, "x%02x", (unsigned char)*name);
  tx_write(&safe, "%s_%s", safe.length ? "" : "x", suffix);
  return tx_unique_name(emitter, tx_written(&safe));
}

void tx_await_inputs(tx_emitter *emitter) {
  if (emitter->code->is_dependent_launch)
    TX_LINE(emitter, "await_earlier_kernels();");
}

int tx_add_argument(tx_emitter *emitter, tx_argument argument, const char *name) {
  TX_PUSH(emitter->context, emitter->code->arguments, argument);
  TX_PUSH(emitter->context, emitter->parameters, name);
  return emitter->parameters.count - 1;
}

// Adds it on first use, under a name of the user's if there is a suffix for one.
static int use_argument(tx_emitter *emitter, tx_argument wanted, const char *name, const char *suffix) {
  TX_EACH (known, emitter->code->arguments)
    if (known->kind == wanted.kind && known->buffer == wanted.buffer && known->number == wanted.number)
      return (int)(known - emitter->code->arguments.items);
  return tx_add_argument(emitter, wanted,
                         suffix ? tx_users_name(emitter, name, suffix) : tx_unique_name(emitter, name));
}

const char *tx_pointer_to(tx_emitter *emitter, const tx_stage *stage, bool to_write) {
  const char *shared = tx_map_get(&emitter->pointers, stage);
  if (shared)
    return shared;
  tx_argument argument = {.kind = TX_ARGUMENT_BUFFER, .buffer = emitter->plan->buffers[stage->id]};
  int at = use_argument(emitter, argument, stage->name, "data");
  tx_argument *known = &emitter->code->arguments.items[at];
  known->written |= to_write;
  known->read |= !to_write || stage->kind == TX_STAGE_UPDATE;
  return emitter->parameters.items[at];
}

const char *tx_number_argument(tx_emitter *emitter, tx_expr node) {
  if (node->op == TX_OP_COUNTER) {
    const char *name = emitter->graph->loops.items[node->number]->counter->name;
    int at = use_argument(emitter, (tx_argument){TX_ARGUMENT_ROUND, .number = node->number}, name, "round");
    use_argument(emitter, (tx_argument){TX_ARGUMENT_STRIDE, .number = node->number}, name, "stride");
    return emitter->parameters.items[at];
  }
  bool is_size = node->op == TX_OP_SIZE;
  tx_argument argument = {.kind = is_size ? TX_ARGUMENT_SIZE : TX_ARGUMENT_NUMBER, .number = node->number};
  int at = is_size ? use_argument(emitter, argument, emitter->graph->sizes.items[node->number].name, "size")
                   : use_argument(emitter, argument, "slice", NULL);
  return emitter->parameters.items[at];
}

const char *tx_special_argument(tx_emitter *emitter, tx_argument_kind kind) {
  const char *name = kind == TX_ARGUMENT_WORKSPACE  ? "workspace"
                     : kind == TX_ARGUMENT_COUNTERS ? "counters"
                                                    : "fault";
  use_argument(emitter, (tx_argument){.kind = kind}, name, NULL);
  return name;
}

const char *tx_shared_array(tx_emitter *emitter, const char *type, int64_t bytes) {
  size_t offset = emitter->code->shared_bytes;
  emitter->code->shared_bytes += (size_t)(bytes + 15) / 16 * 16;
  return tx_format(emitter->context, "shared_array<%s>(%zu)", type, offset);
}

tx_stage *tx_shared_stage(tx_emitter *emitter, const tx_stage *tensor, tx_dtype type, int64_t bytes) {
  tx_expr *shape = TX_NEW(emitter->context, tx_expr);
  *shape = tx_integer(emitter->graph, bytes / tx_type_bytes(type));
  tx_stage *stage = TX_NEW(emitter->context, tx_stage);
  *stage = (tx_stage){.kind = TX_STAGE_MAP, .type = type, .name = tensor->name, .rank = 1, .shape = shape};
  const char *name = tx_users_name(emitter, tensor->name, "shared"), *element = tx_memory_type(type);
  TX_LINE(emitter, "%s *const %s = %s;", element, name, tx_shared_array(emitter, element, bytes));
  tx_map_put(emitter->context, &emitter->pointers, stage, name);
  return stage;
}
