#include "codegen/tensor_core/tile_loads.h"
#include "codegen/tensor_core/copy.h"

enum { LINE_BYTES = 128 };

// Each lane takes one row of a block, and every other line of it.
static void prefetch_load(const tx_subtile *block, tx_expr load, int columns) {
  tx_emitter *emitter = block->tiling->emitter;
  tx_graph *graph = emitter->graph;
  const tx_product_form *form = block->tiling->form;
  int width = LINE_BYTES / tx_type_bytes(load->stage->type);
  tx_expr lane = tx_lane_in_warp(emitter), point[TX_MAX_DOMAIN];
  tx_expr pair = tx_open_count(emitter, "UNROLL", "lines", (int)tx_divide_up(columns, 2 * width));
  tx_expr column = tx_times(
      graph, tx_add(graph, tx_times(graph, pair, 2), tx_quotient(graph, lane, TX_ACCUMULATOR_ROWS)), width);
  tx_expr exists = tx_locate_in_subtile(block, tx_remainder(graph, lane, TX_ACCUMULATOR_ROWS), column, point);
  tx_open_if(emitter, tx_and(graph, exists, tx_below(graph, column, tx_integer(graph, columns))));
  const char *offset =
      tx_text(emitter, tx_substitute(graph, load->operands[0], form->axes, point, form->outputs));
  TX_LINE(emitter, "prefetch_line(&%s[%s]);", tx_pointer_to(emitter, load->stage, false), offset);
  tx_close(emitter);
  tx_close(emitter);
}

void tx_prefetch_tile_loads(const tx_subtile *block, tx_exprs loads, int columns) {
  TX_EACH (load, loads)
    prefetch_load(block, *load, columns);
}

const char **tx_declare_load_buffer(const tx_tiling *tiling, const tx_epilogue *plan, tx_expr warp) {
  tx_emitter *emitter = tiling->emitter;
  const char **maps = TX_NEW_ARRAY(emitter->context, const char *, plan->tile_loads.count),
             *own = tx_text(emitter, warp);
  for (int k = 0; k < plan->tile_loads.count; k++) {
    int sizes[TX_MAX_DOMAIN] = {0};
    sizes[tiling->form->rows[0]] = TX_ACCUMULATOR_ROWS;
    sizes[tiling->form->column] = TX_SWIZZLE_BYTES / tx_type_bytes(plan->tile_loads.items[k]->stage->type);
    maps[k] = tx_map_argument(tiling, &plan->load_views[k], 0, sizes, false);
  }
  TX_LINE(emitter,
          "LoadBuffer<%d> loads(shared_array<char>(%d) + %s * %d, shared_array<char>(%d) + %s * %d);",
          plan->load_bytes, tiling->tile->loads, own, plan->load_bytes, tiling->tile->load_barriers, own,
          TX_STAGE_BARRIER_BYTES);
  return maps;
}

void tx_request_tile_loads(const tx_subtile *subtile, const tx_epilogue *plan, const char **maps) {
  tx_emitter *emitter = subtile->tiling->emitter;
  tx_graph *graph = emitter->graph;
  tx_open(emitter, "if (loads.request())");
  for (int k = 0, tile = 0; k < plan->tile_loads.count; k++) {
    int width = tx_staged_columns(plan->tile_loads.items[k]->stage);
    for (int first = 0; first < TX_SUBTILE_COLUMNS; first += width, tile++) {
      tx_expr point[TX_MAX_DOMAIN];
      tx_locate_in_subtile(subtile, tx_integer(graph, 0), tx_integer(graph, first), point);
      const char *box = tx_box_at(subtile->tiling, &plan->load_views[k], point);
      TX_LINE(emitter, "tma_load(loads.tile(%d), loads.barrier, %s, %s);", tile, maps[k], box);
    }
  }
  tx_close(emitter);
}

const char **tx_take_tile_loads(tx_emitter *emitter, const tx_epilogue *plan) {
  const char **names = TX_NEW_ARRAY(emitter->context, const char *, plan->tile_loads.count);
  TX_LINE(emitter, "loads.wait();");
  for (int k = 0, tile = 0; k < plan->tile_loads.count; k++) {
    const tx_stage *stage = plan->tile_loads.items[k]->stage;
    names[k] = tx_users_name(emitter, stage->name, "pairs");
    if (stage->type == TX_BOOL)
      TX_LINE(emitter, "MaskPair %s[16];", names[k]);
    else
      TX_LINE(emitter, "Vector<%s, 2> %s[16];", tx_memory_type(stage->type), names[k]);
    TX_LINE(emitter, "loads.take(%s, %d);", names[k], tile);
    tile += TX_SUBTILE_COLUMNS / tx_staged_columns(stage);
  }
  return names;
}
