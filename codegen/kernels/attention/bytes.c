// The conversions of 8-bit keys and values (codegen/device/attention/byte_cache.cuh).
#include "codegen/kernels/attention/attention.h"

enum { OCTET = 8 };

// What was not copied has arrived as zeros, and must stay zeros.
static tx_expr convert_at(const tx_attention_writer *writer, tx_attention_operand which, tx_work_tile at) {
  tx_emitter *emitter = writer->emitter;
  tx_graph *graph = emitter->graph;
  const tx_head_tile *source = &writer->sources[which];
  const tx_product_form *form = source->tiling->form;
  tx_expr key = tx_named_index(emitter, "key", source->rows),
          octet = tx_named_index(emitter, "octet",
                                 writer->lowered->head_blocks[which] * TX_SWIZZLE_COLUMNS / OCTET),
          counts =
              tx_holds_values(writer, which) ? tx_is_value_wanted(writer, at, key) : tx_boolean(graph, true);
  int head_axis = source->view->dimensions[0].axis, key_axis = source->view->dimensions[1].axis;
  at.origin[head_axis] = tx_add(graph, tx_times(graph, octet, OCTET), tx_named_index(emitter, "lane", OCTET));
  at.origin[key_axis] = tx_add(graph, at.origin[key_axis], key);
  for (int axis = TX_MIN(head_axis, key_axis); axis < form->count; axis++) {
    tx_expr extent = tx_extent(form->axes[axis]);
    counts = tx_and(graph, counts, tx_below(graph, at.origin[axis], extent));
    at.origin[axis] = tx_min(graph, at.origin[axis], tx_plus(graph, extent, -1));
  }
  tx_expr value = tx_at_point(source->tiling, source->view->conversion.value, at.origin);
  return tx_select(graph, counts, value, tx_zero(graph, value->type));
}

static const char *define_conversion(const tx_attention_writer *writer, tx_attention_operand which,
                                     const char *name) {
  tx_emitter *emitter = writer->emitter;
  const tx_conversion *conversion = &writer->sources[which].view->conversion;
  tx_work_tile at = tx_open_key_lambda(writer, name, ", int key, int octet, int lane, float element");
  if (conversion->value && tx_is_loaded(writer, which)) {
    tx_name_as(emitter, conversion->element,
               tx_format(emitter->context, "%s(element)", tx_cuda_type(tx_emitted_type(conversion->element))),
               0);
    TX_LINE(emitter, "return %s;", tx_text(emitter, convert_at(writer, which, at)));
  } else {
    TX_LINE(emitter, "return element;");
  }
  tx_close_lambda(emitter);
  return name;
}

const char *tx_define_byte_cache(const tx_attention_writer *writer) {
  const char *keys = define_conversion(writer, TX_KEYS, "convert_key"),
             *values = define_conversion(writer, TX_VALUES, "convert_value");
  return tx_format(writer->emitter->context, "byte_cache<%s, %s, %s>(%s, %s)",
                   tx_memory_type(tx_operand_type(writer->qk.form)),
                   tx_memory_type(writer->qk.form->b.parts[0]->type),
                   tx_memory_type(writer->pv.form->b.parts[0]->type), keys, values);
}
