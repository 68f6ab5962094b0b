// direct on the tensor cores. An mma sums outer products of what a warp's lanes hold, and cares nothing for
// which pixels, filters and terms those are. So each lane loads boxes of the operands as they lie in memory.
#include "codegen/kernels/direct/direct.h"
#include "codegen/tensor_core/tile.h"
#include "ir/domain.h"

typedef struct {
  tx_direct_writer *tile;  // whose sums the lane holds, and whose rows it loads
  tx_direct_writer column; // whose columns it loads, of which `params` has half
  tx_direct_params params;
  const tx_warp_product *product;
  unsigned shared;        // the output indices of neither side
  unsigned paired;        // the summed ones that terms run along first
  int batches, rows;      // of a thread's tile; each batch is a product of its own
  int down, across;       // its mmas
  tx_expr exists, counts; // whether there is such a tile, and such a round
} warp_writer;

// ---- The tiles

static tx_expr count_tiles(const tx_direct_writer *writer, unsigned indices) {
  tx_expr tiles = tx_integer(writer->emitter->graph, 1);
  for (int k = 0; k < writer->sum->rank; k++)
    if (indices >> k & 1)
      tiles = tx_multiply(writer->emitter->graph, tiles, tx_count_direct_tiles(writer, k));
  return tiles;
}

// A lane that is beyond the last tile wraps round, so that it still has something to load.
static void place_tiles(tx_direct_writer *writer, unsigned indices, tx_expr *rest) {
  for (int k = TX_MAX_RANK - 1; k >= 0; k--)
    if (indices >> k & 1)
      tx_place_direct_tile(writer, k, rest);
}

static tx_expr take_group(tx_emitter *emitter, const char *name, tx_expr *rest, tx_expr groups, int lanes) {
  return tx_times(emitter->graph, tx_take_digit(emitter, name, rest, groups), lanes);
}

// Warps that read the same pixels are neighbours.
static void open_tiles(warp_writer *writer) {
  tx_direct_writer *tile = writer->tile;
  tx_emitter *emitter = tile->emitter;
  tx_graph *graph = emitter->graph;
  const tx_warp_product *product = writer->product;
  unsigned outer = writer->shared & ((product->rows & -product->rows) - 1);
  tx_expr rows = count_tiles(tile, product->rows), columns = count_tiles(tile, product->columns),
          down = tx_quotient_up(graph, rows, TX_ROW_LANES),
          across = tx_quotient_up(graph, columns, TX_COLUMN_LANES),
          warps = tx_multiply(graph, tx_multiply(graph, down, across), count_tiles(tile, writer->shared));
  tx_set_blocks(emitter, tx_quotient_up(graph, warps, tile->params->threads / 32));
  tx_expr rest = tx_define_index(emitter, "warp",
                                 tx_add(graph, tx_times(graph, emitter->block, tile->params->threads / 32),
                                        tx_quotient(graph, emitter->thread, 32))),
          quad = tx_define_index(emitter, "quad",
                                 tx_quotient(graph, tx_remainder(graph, emitter->thread, 32), 4));
  tx_open_if(emitter, tx_below(graph, rest, warps));
  tx_expr left = take_group(emitter, "across", &rest, across, TX_COLUMN_LANES);
  place_tiles(tile, writer->shared & ~outer, &rest);
  tx_expr row = tx_add(graph, take_group(emitter, "down", &rest, down, TX_ROW_LANES), quad),
          column = tx_add(graph, left, tx_remainder(graph, emitter->thread, TX_COLUMN_LANES)),
          loaded = tx_add(graph, left, tx_quotient(graph, quad, 2));
  place_tiles(tile, outer, &rest);
  writer->exists = tx_and(graph, tx_below(graph, row, rows), tx_below(graph, column, columns));
  place_tiles(tile, product->rows, &row);
  writer->column = *tile;
  place_tiles(tile, product->columns, &column);
  place_tiles(&writer->column, product->columns, &loaded);

  int halved = tx_halved_index(product, tile->params);
  writer->params = *tile->params;
  writer->column.params = &writer->params;
  writer->column.origin[halved] =
      tx_add(graph, writer->column.origin[halved],
             tx_times(graph, tx_remainder(graph, quad, 2), writer->params.sizes[halved] /= 2));
}

// ---- A round

// The four lanes of a quad take neighbouring rounds along one index.
static void open_rounds(warp_writer *writer) {
  tx_direct_writer *tile = writer->tile;
  tx_graph *graph = tile->emitter->graph;
  for (int k = tile->sum->rank; k < tile->sum->depth; k++) {
    tx_expr count = tx_count_direct_tiles(tile, k);
    bool is_spread = k == tile->params->depth;
    tx_expr round = tx_open_rounds(tile, is_spread ? tx_quotient_up(graph, count, TX_DEPTH_LANES) : count);
    if (is_spread) {
      round = tx_add(graph, tx_times(graph, round, TX_DEPTH_LANES),
                     tx_remainder(graph, tile->emitter->thread, TX_DEPTH_LANES));
      writer->counts = tx_below(graph, round, count);
      round = tx_equals(writer->counts, 1) ? round
                                           : tx_define_index(tile->emitter, "clamped",
                                                             tx_min(graph, round, tx_plus(graph, count, -1)));
    }
    tile->origin[k] = writer->column.origin[k] = tx_times(graph, round, tile->params->sizes[k]);
  }
}

// A term that does not count is zero in both operands, since either may be infinite there.
static tx_expr operand_at(const warp_writer *writer, int side, tx_expr guard, int batch, int element,
                          int term) {
  const tx_direct_writer *tile = side ? &writer->column : writer->tile;
  tx_graph *graph = tile->emitter->graph;
  tx_expr point[TX_MAX_DOMAIN];
  tx_locate_in_box(tile, tx_all_indices(tile->sum), tx_integer(graph, 0), point);
  tx_locate_in_box(tile, writer->shared, tx_integer(graph, batch), point);
  tx_locate_in_box(tile, side ? writer->product->columns : writer->product->rows, tx_integer(graph, element),
                   point);
  tx_locate_in_box(tile, writer->paired, tx_integer(graph, term), point);
  tx_locate_in_box(tile, tx_reduced_indices(tile->sum) & ~writer->paired,
                   tx_integer(graph, term / tx_direct_points(tile->params, writer->paired)), point);
  tx_expr counts = tx_and(graph, tx_direct_term_at(tile, guard, point), writer->counts);
  if (tx_equals(counts, 0))
    return NULL;
  return tx_select(graph, counts, tx_direct_term_at(tile, writer->product->operands[side], point),
                   tx_zero(graph, TX_F32));
}

// The values of one term: of all a lane's rows, and then of its columns.
static int count_values(const warp_writer *writer) { return 2 * writer->down + writer->across; }

// Adds those of a batch's terms that count, and zeros to fill its last step. Gives the number of steps.
static int list_terms(const warp_writer *writer, tx_expr guard, int batch, tx_exprs *values) {
  tx_graph *graph = writer->tile->emitter->graph;
  int terms = tx_direct_points(writer->tile->params, tx_reduced_indices(writer->tile->sum)), listed = 0;
  for (int term = 0; term < terms; term++) {
    if (!operand_at(writer, 0, guard, batch, 0, term))
      continue;
    for (int row = 0; row < 2 * writer->down; row++)
      TX_PUSH(graph->context, *values,
              operand_at(writer, 0, guard, batch, TX_MIN(row, writer->rows - 1), term));
    for (int column = 0; column < writer->across; column++)
      TX_PUSH(graph->context, *values, operand_at(writer, 1, guard, batch, column, term));
    listed++;
  }
  int depth = tx_lane_depth(writer->product);
  for (int k = 0; k < (depth - listed % depth) % depth * count_values(writer); k++)
    TX_PUSH(graph->context, *values, tx_zero(graph, TX_F32));
  return (int)tx_divide_up(listed, depth);
}

// The word of a fragment that has `first`, and in 16 bits the same element of the next term.
static const char *word_of(const warp_writer *writer, int side, const tx_expr *first) {
  tx_emitter *emitter = writer->tile->emitter;
  tx_expr operand = writer->product->operands[side];
  tx_dtype type = writer->product->type;
  const char *low = tx_text(emitter, *first);
  if (type == TX_F32)
    return tx_format(emitter->context, "__float_as_uint(%s)", low);
  bool is_exact = type == TX_BF16 && operand->op == TX_OP_READ && operand->stage->type == TX_BF16;
  return tx_format(emitter->context, "%s(%s, %s)",
                   is_exact          ? "upper_halves"
                   : type == TX_BF16 ? "rounded_pair<bf16>"
                                     : "rounded_pair<f16>",
                   low, tx_text(emitter, first[count_values(writer)]));
}

static void emit_step(const warp_writer *writer, int batch, const tx_expr *values) {
  tx_emitter *emitter = writer->tile->emitter;
  int second = count_values(writer) * tx_lane_depth(writer->product) / 2;
  tx_writer words[2] = {{.context = emitter->context}, {.context = emitter->context}};
  for (int row = 0; row < 2 * writer->down; row += 2)
    for (int k = 0; k < 4; k++)
      tx_write(&words[0], "%s%s", row + k ? ", " : "",
               word_of(writer, 0, values + row + k % 2 + k / 2 * second));
  for (int k = 0; k < 2 * writer->across; k++)
    tx_write(&words[1], "%s%s", k ? ", " : "",
             word_of(writer, 1, values + 2 * writer->down + k / 2 + k % 2 * second));
  TX_LINE(emitter, "multiply_words<Operand::of_%s>(products[%d],", tx_operand_name(writer->product->type),
          batch);
  TX_LINE(emitter, "    {%s},", tx_written(&words[0]));
  TX_LINE(emitter, "    {%s});", tx_written(&words[1]));
}

static void emit_round(const warp_writer *writer, tx_expr guard) {
  tx_emitter *emitter = writer->tile->emitter;
  tx_exprs values = {0};
  int *steps = TX_NEW_ARRAY(emitter->context, int, writer->batches);
  for (int batch = 0; batch < writer->batches; batch++)
    steps[batch] = list_terms(writer, guard, batch, &values);
  if (!values.items)
    return;
  tx_join_loads(writer->tile, values.items, values.count);
  tx_fragment one = tx_new_fragment(emitter, 1, 1);
  tx_fetch_loads(emitter, &one, values);
  tx_declare_shared(emitter, values);
  const tx_expr *next = values.items;
  for (int batch = 0; batch < writer->batches; batch++)
    for (int step = 0; step < steps[batch]; step++) {
      emit_step(writer, batch, next);
      next += count_values(writer) * tx_lane_depth(writer->product);
    }
}

// ---- The sums

// Of an output of the tile, its position in the box of some of the indices. Along `halved` that box has half.
static int position_among(const warp_writer *writer, int output, unsigned indices, int *half) {
  int position = 0, unit = 1;
  for (int k = writer->tile->sum->rank - 1; k >= 0; k--) {
    int size = writer->params.sizes[k], digit = output % writer->tile->params->sizes[k];
    output /= writer->tile->params->sizes[k];
    *half |= digit / size;
    position += indices >> k & 1 ? digit % size * unit : 0;
    unit *= indices >> k & 1 ? size : 1;
  }
  return position;
}

static void declare_sums(const warp_writer *writer) {
  tx_emitter *emitter = writer->tile->emitter;
  tx_writer text = {.context = emitter->context};
  for (int k = 0; k < tx_direct_points(writer->tile->params, tx_output_indices(writer->tile->sum)); k++) {
    int half = 0, batch = position_among(writer, k, writer->shared, &half),
        row = position_among(writer, k, writer->product->rows, &half),
        column = position_among(writer, k, writer->product->columns, &half);
    tx_write(&text, "%sproducts[%d][%d][%d][%d]", k ? ", " : "", batch, row / 2, column, row % 2 * 2 + half);
  }
  TX_LINE(emitter, "const float sums[] = {%s};", tx_written(&text));
}

// Two terms that are neighbours in the image are already a word of a 16-bit fragment.
static unsigned find_paired(const tx_stage *sum, tx_expr image) {
  return image->op == TX_OP_READ ? image->operands[image->count - 1]->indices & tx_reduced_indices(sum) : 0;
}

void tx_emit_direct_by_warps(tx_direct_writer *tile, const tx_warp_product *product) {
  tx_emitter *emitter = tile->emitter;
  unsigned shared = tx_output_indices(tile->sum) & ~product->rows & ~product->columns;
  int rows = tx_direct_points(tile->params, product->rows);
  warp_writer writer = {tile,
                        .product = product,
                        .shared = shared,
                        .paired = find_paired(tile->sum, product->operands[0]),
                        .batches = tx_direct_points(tile->params, shared),
                        .rows = rows,
                        .down = (rows + 1) / 2,
                        .across = tx_direct_points(tile->params, product->columns) / 2};
  open_tiles(&writer);
  TX_LINE(emitter, "float products[%d][%d][%d][4] = {};", writer.batches, writer.down, writer.across);
  open_rounds(&writer);
  emit_round(&writer, tx_open_direct_guard(tile));
  for (int k = tile->sum->rank; k <= tile->sum->depth; k++)
    tx_close(emitter);
  tx_open_if(emitter, writer.exists);
  declare_sums(&writer);
  tx_store_direct_tile(tile, "sums");
  tx_close(emitter);
  tx_close(emitter);
}
