// Puts kernels into one translation unit, behind just those building blocks that they mention.
#include "base/embed.h"
#include "codegen/codegen.h"
#include <ctype.h>
#include <string.h>

TX_EMBED(tx_device_hardware, "codegen/device/hardware.cuh");
TX_EMBED(tx_device_ampere, "codegen/device/ampere.cuh");
TX_EMBED(tx_device_hopper, "codegen/device/hopper.cuh");
TX_EMBED(tx_device_types, "codegen/device/types.cuh");
TX_EMBED(tx_device_arithmetic, "codegen/device/arithmetic.cuh");
TX_EMBED(tx_device_memory, "codegen/device/memory.cuh");
TX_EMBED(tx_device_reduce, "codegen/device/reduce.cuh");
TX_EMBED(tx_device_epilogue, "codegen/device/epilogue.cuh");
TX_EMBED(tx_device_matmul, "codegen/device/matmul.cuh");
TX_EMBED(tx_device_convert, "codegen/device/convert.cuh");
TX_EMBED(tx_device_quantised, "codegen/device/quantised.cuh");
TX_EMBED(tx_device_mma, "codegen/device/mma.cuh");
TX_EMBED(tx_device_attention, "codegen/device/attention/forward.cuh");
TX_EMBED(tx_device_sliced_attention, "codegen/device/attention/sliced.cuh");
TX_EMBED(tx_device_byte_cache, "codegen/device/attention/byte_cache.cuh");
TX_EMBED(tx_device_irregular_attention, "codegen/device/attention/irregular.cuh");
TX_EMBED(tx_device_direct, "codegen/device/direct.cuh");
TX_EMBED(tx_device_scatter, "codegen/device/scatter.cuh");
TX_EMBED(tx_device_scan, "codegen/device/scan.cuh");
TX_EMBED(tx_device_sort, "codegen/device/sort.cuh");
TX_EMBED(tx_device_segment, "codegen/device/segment.cuh");
TX_EMBED(tx_device_attention_backward, "codegen/device/attention/backward.cuh");

static size_t length_of_name(const char *text) {
  size_t length = 0;
  while (isalnum((unsigned char)text[length]) || text[length] == '_')
    length++;
  return length;
}

typedef struct {
  const char *text;
  bool needs_hardware, used;
} block;

typedef struct {
  tx_context *context;
  TX_VECTOR(block *) blocks; // each uses only those before it
  tx_map by_name;
} library;

// A block starts as `// name, name: `.
static void add_block(library *library, const char *text, bool needs_hardware) {
  block *added = tx_duplicate(library->context, &(block){text, needs_hardware, false}, 1, sizeof *added);
  TX_PUSH(library->context, library->blocks, added);
  for (const char *at = text + strlen("// ");; at += strlen(", ")) {
    size_t length = length_of_name(at);
    if (at[length] != ',' && at[length] != ':')
      return;
    tx_map_put_text(library->context, &library->by_name, tx_copy_text(library->context, at, length), added);
    at += length;
    if (*at == ':')
      return;
  }
}

static void add_file(library *library, const char *text) {
  bool needs_hardware = text == tx_device_hardware || text == tx_device_ampere || text == tx_device_hopper;
  while (*text) {
    const char *end = strstr(text, "\n\n//");
    size_t length = end ? (size_t)(end - text) + 1 : strlen(text);
    add_block(library, tx_copy_text(library->context, text, length), needs_hardware);
    text += length + (end != NULL);
  }
}

// Of a comment, a string or one character.
static size_t length_of_other(const char *text) {
  if (text[0] == '"')
    return 2 + strcspn(text + 1, "\"");
  return text[0] == '/' && text[1] == '/' ? strcspn(text, "\n") : 1;
}

static void mark_mentions(library *library, const char *text) {
  while (*text) {
    size_t length = length_of_name(text);
    block *mentioned =
        length ? tx_map_get_text(&library->by_name, tx_copy_text(library->context, text, length)) : NULL;
    if (mentioned)
      mentioned->used = true;
    text += length ? length : length_of_other(text);
  }
}

static void write_blocks(tx_writer *writer, const char *kernels) {
  library library = {.context = writer->context};
  const char *const files[] = {tx_device_hardware,
                               tx_device_ampere,
                               tx_device_hopper,
                               tx_device_types,
                               tx_device_arithmetic,
                               tx_device_memory,
                               tx_device_reduce,
                               tx_device_scan,
                               tx_device_sort,
                               tx_device_direct,
                               tx_device_scatter,
                               tx_device_segment,
                               tx_device_epilogue,
                               tx_device_matmul,
                               tx_device_convert,
                               tx_device_quantised,
                               tx_device_mma,
                               tx_device_attention,
                               tx_device_sliced_attention,
                               tx_device_byte_cache,
                               tx_device_irregular_attention,
                               tx_device_attention_backward};
  for (int k = 0; k < TX_COUNT(files); k++)
    add_file(&library, files[k]);
  mark_mentions(&library, kernels);
  for (int k = library.blocks.count - 1; k >= 0; k--)
    if (library.blocks.items[k]->used)
      mark_mentions(&library, library.blocks.items[k]->text);
  TX_EACH (block, library.blocks)
    if ((*block)->used)
      tx_write(writer, (*block)->needs_hardware ? "#ifdef __CUDA_ARCH__\n%s#endif\n\n" : "%s\n",
               (*block)->text);
}

const char *tx_emit_module(tx_context *context, const tx_code *const *codes, int count,
                           const char **entries) {
  tx_writer kernels = {.context = context}, module = {.context = context};
  tx_map by_text = {0}, names_taken = {0};
  for (int k = 0; k < count; k++) {
    const tx_code *code = codes[k];
    const char *text = tx_format(context, "%s%s", code->head, code->tail);
    entries[k] = tx_map_get_text(&by_text, text);
    if (entries[k])
      continue;
    uintptr_t taken = (uintptr_t)tx_map_get_text(&names_taken, code->name);
    tx_map_put_text(context, &names_taken, code->name, (void *)(taken + 1));
    entries[k] = taken ? tx_format(context, "%s_%d", code->name, (int)taken + 1) : code->name;
    tx_map_put_text(context, &by_text, text, entries[k]);
    TX_EACH (prelude, code->preludes)
      if (!tx_map_get_text(&by_text, *prelude)) {
        tx_map_put_text(context, &by_text, *prelude, code);
        tx_write(&kernels, "%s%s", kernels.length ? "\n" : "", *prelude);
      }
    tx_write(&kernels, "%s%s%s%s", kernels.length ? "\n" : "", code->head, entries[k], code->tail);
  }
  write_blocks(&module, tx_written(&kernels));
  tx_write(&module, "%s", tx_written(&kernels));
  return tx_written(&module);
}
