#include "codegen/batch.h"

static bool is_stored(const tx_emitter *emitter, const tx_stage *tensor) {
  tx_buffer *const *buffers = emitter->plan->buffers;
  TX_EACH (store, emitter->kernel->stores)
    if (buffers[store->stage->id] == buffers[tensor->id])
      return true;
  return false;
}

// The member's tensors become the code's first arguments.
void tx_enter_member(tx_emitter *emitter) {
  const tx_pattern *pattern = emitter->kernel->pattern;
  TX_LINE(emitter, "const auto &member = members.own();");
  TX_LINE(emitter, "const int first_block = member.first_block();");
  for (int k = 0; k < pattern->tensors.count; k++) {
    const tx_stage *tensor = pattern->tensors.items[k];
    bool is_written = is_stored(emitter, tensor);
    TX_LINE(emitter, "auto *const %s = member.tensor<%s%s>(%d);", tx_pointer_to(emitter, tensor, is_written),
            is_written ? "" : "const ", tx_memory_type(tensor->type), k);
  }
  for (int k = 0; k < pattern->variables.count; k++) {
    tx_expr variable = pattern->variables.items[k];
    const char *name = tx_unique_name(emitter, variable->op == TX_OP_SIZE ? "size" : "number"),
               *type = tx_cuda_type(tx_emitted_type(variable));
    TX_LINE(emitter, "const %s %s = member.number<%s>(%d);", type, name, type, k);
    tx_name_as(emitter, variable, name, 0);
  }
}

static int64_t count_blocks(const tx_emitter *emitter, const tx_member *member) {
  int bounded = emitter->graph->sizes.count;
  int64_t *sizes = TX_NEW_ARRAY(emitter->context, int64_t, bounded + member->numbers.count);
  for (int k = 0; k < member->numbers.count; k++)
    sizes[bounded + k] = member->numbers.items[k];
  return tx_evaluate_size(emitter->code->blocks, sizes);
}

static void add_word(tx_emitter *emitter, int32_t low, int32_t high) {
  int64_t word = (int64_t)((uint64_t)(uint32_t)high << 32 | (uint32_t)low);
  TX_PUSH(emitter->context, emitter->code->arguments,
          (tx_argument){.kind = TX_ARGUMENT_NUMBER, .number = word});
}

// `uses` says how the code treats each of its tensors.
static void add_entry(tx_emitter *emitter, const tx_argument *uses, const tx_member *member,
                      int32_t first_block) {
  for (int k = 0; k < member->tensors.count; k++) {
    tx_argument argument = uses[k];
    argument.buffer = emitter->plan->buffers[member->tensors.items[k]->id];
    TX_PUSH(emitter->context, emitter->code->arguments, argument);
  }
  const int32_t *numbers = member->numbers.items;
  for (int k = 0, count = member->numbers.count; k <= count; k += 2)
    add_word(emitter, k ? numbers[k - 1] : first_block, k < count ? numbers[k] : 0);
}

// Takes the arguments of the member's tensors out of the list, and gives them.
static const tx_argument *take_own_arguments(tx_emitter *emitter, int count) {
  tx_code *code = emitter->code;
  const tx_argument *own = code->arguments.items;
  code->arguments.items += count;
  code->arguments.count -= count;
  TX_UNSHARE(emitter->context, code->arguments);
  emitter->parameters.items += count;
  emitter->parameters.count -= count;
  return own;
}

void tx_tabulate_members(tx_emitter *emitter, tx_members members) {
  const tx_pattern *pattern = emitter->kernel->pattern;
  tx_code *code = emitter->code;
  const tx_argument *uses = take_own_arguments(emitter, pattern->tensors.count);
  int64_t blocks = 0;
  TX_EACH (member, members) {
    add_entry(emitter, uses, member, (int32_t)blocks);
    blocks += count_blocks(emitter, member);
  }
  for (int spare = members.count; spare < pattern->capacity; spare++) // no block finds these
    add_entry(emitter, uses, members.items, INT32_MAX);
  code->workspace_bytes = code->workspace_bytes / (size_t)code->blocks->range.high * (size_t)blocks;
  code->counter_bytes = code->counter_bytes ? (size_t)blocks * sizeof(uint32_t) : 0;
  tx_set_grid(emitter, tx_integer(emitter->graph, blocks));
  emitter->table = tx_format(emitter->context, "const __grid_constant__ Members<%d, %d, %d> members",
                             pattern->capacity, pattern->tensors.count, pattern->variables.count);
}
