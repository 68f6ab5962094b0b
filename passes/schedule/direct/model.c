// What a tile and a round cost, from the strides alone.
#include "ir/domain.h"
#include "passes/schedule/direct/search.h"

// An mma takes a slot to issue, and the tensor cores 1.6 cycles of an SM on an H100.
static const double MMA_COST = 6.5;
// The share of a round's operands that are in registers at once; from the reports of ptxas.
static const double LOADED_AT_ONCE = 0.5;

static double hidden_behind(double a, double b) { return TX_MAX(a, b) + TX_EXPOSED * TX_MIN(a, b); }

static double count_tiles(const tx_tile_search *search, unsigned indices) {
  double tiles = 1;
  for (int k = 0; k < search->sum->depth; k++)
    tiles *= indices >> k & 1 ? (double)search->tiles[k] : 1;
  return tiles;
}

// Where an output's neighbours in memory are another warp's, each sector is written in parts.
static double cost_of_stores(const tx_tile_search *search, const tx_lane_layout *lanes) {
  int last = search->sum->rank - 1;
  bool is_parted = search->tiles[last] > 1;
  for (int k = 0; k < lanes->count; k++)
    is_parted &= lanes->indices[k] != last;
  return (is_parted ? TX_PARTED_LINE_COST : TX_STORED_LINE_COST) *
         tx_count_box_traffic(&search->store, search->params.sizes, search->tiles, lanes).lines /
         tx_window_points(search->pool, tx_output_indices(search->sum));
}

static double count_registers(const tx_strided_access *read, tx_box_traffic traffic) {
  return TX_MAX(traffic.elements * read->bytes / 4, traffic.instructions);
}

// A narrow element takes an instruction to widen it.
tx_tile_cost tx_cost_by_threads(const tx_tile_search *search) {
  const tx_stage *sum = search->sum;
  const tx_direct_params *params = &search->params;
  int order[TX_MAX_RANK];
  tx_lane_layout lanes = {0};
  tx_order_direct_tiles(sum, order);
  tx_spread_lanes(&lanes, 32, order, sum->rank, search->tiles);
  double issued = tx_direct_points(params, tx_all_indices(sum)) * search->words + TX_LOOP_COST, lines = 0,
         registers =
             tx_direct_points(params, tx_output_indices(sum)) * search->words + 2 * TX_OVERHEAD_REGISTERS;
  TX_EACH (read, search->reads) {
    tx_box_traffic traffic = tx_count_box_traffic(read, params->sizes, search->tiles, &lanes);
    issued += TX_LOAD_COST * traffic.instructions + (read->bytes < 4 ? traffic.elements : 0);
    lines += traffic.lines;
    registers += LOADED_AT_ONCE * count_registers(read, traffic);
  }
  return (tx_tile_cost){count_tiles(search, tx_output_indices(sum)),
                        count_tiles(search, tx_reduced_indices(sum)) * tx_live_share(sum),
                        hidden_behind(issued, TX_LINE_COST * lines), cost_of_stores(search, &lanes),
                        registers};
}

// ---- By warps

static void spread_along(tx_lane_layout *lanes, int count, unsigned indices, const int64_t *tiles) {
  int order[TX_MAX_DOMAIN], length = 0;
  for (int k = TX_MAX_DOMAIN - 1; k >= 0; k--)
    if (indices >> k & 1)
      order[length++] = k;
  tx_spread_lanes(lanes, count, order, length, tiles);
}

// Adds the loads of one operand to a round's instructions, lines and registers.
static void add_operand(const tx_tile_search *search, bool of_columns, double *issued, double *lines,
                        double *registers) {
  tx_direct_params params = search->params;
  int64_t tiles[TX_MAX_DOMAIN];
  for (int k = 0; k < search->sum->depth; k++)
    tiles[k] = search->tiles[k];
  if (of_columns) {
    int halved = tx_halved_index(search->product, &params);
    params.sizes[halved] /= 2;
    tiles[halved] *= 2;
  }
  tx_lane_layout lanes = {0};
  spread_along(&lanes, TX_DEPTH_LANES, 1U << params.depth, tiles);
  spread_along(&lanes, TX_ROW_LANES, of_columns ? search->product->columns : search->product->rows, tiles);
  for (int k = of_columns ? search->row_reads : 0; k < (of_columns ? search->reads.count : search->row_reads);
       k++) {
    tx_box_traffic traffic = tx_count_box_traffic(&search->reads.items[k], params.sizes, tiles, &lanes);
    *issued += TX_LOAD_COST * traffic.instructions;
    *lines += traffic.lines;
    *registers += count_registers(&search->reads.items[k], traffic);
  }
}

// Each word of a fragment is moved into place, since an mma wants those of an operand in neighbouring
// registers.
tx_tile_cost tx_cost_by_warps(const tx_tile_search *search) {
  const tx_stage *sum = search->sum;
  const tx_warp_product *product = search->product;
  const tx_direct_params *params = &search->params;
  unsigned shared = tx_output_indices(sum) & ~product->rows & ~product->columns;
  if (tx_halved_index(product, params) < 0)
    return (tx_tile_cost){0};
  double steps = tx_direct_points(params, shared) *
                 ceil((double)tx_direct_points(params, tx_reduced_indices(sum)) / tx_lane_depth(product)),
         down = ceil(tx_direct_points(params, product->rows) / 2.0),
         across = tx_direct_points(params, product->columns) / 2.0;
  double issued = steps * (down * across + 4 * down + 2 * across) + TX_LOOP_COST, lines = 0,
         registers = 4 * down * across * tx_direct_points(params, shared) + 3 * TX_OVERHEAD_REGISTERS;
  add_operand(search, false, &issued, &lines, &registers);
  add_operand(search, true, &issued, &lines, &registers);
  tx_lane_layout lanes = {0};
  spread_along(&lanes, TX_COLUMN_LANES, product->columns, search->tiles);
  spread_along(&lanes, TX_ROW_LANES, product->rows, search->tiles);
  double warps = ceil(count_tiles(search, product->rows) / TX_ROW_LANES) *
                 ceil(count_tiles(search, product->columns) / TX_COLUMN_LANES) * count_tiles(search, shared),
         rounds = count_tiles(search, tx_reduced_indices(sum) & ~(1U << params->depth)) *
                  ceil((double)search->tiles[params->depth] / TX_DEPTH_LANES);
  return (tx_tile_cost){
      32 * warps, rounds * tx_live_share(sum),
      hidden_behind(hidden_behind(issued, TX_LINE_COST * lines), MMA_COST * steps * down * across),
      cost_of_stores(search, &lanes), registers};
}
