#include "passes/schedule/matmul/split.h"
#include "passes/schedule/matmul/mask.h"

enum {
  MOST_SPLITS = 32,           // unless they make only one wave
  MOST_MERGED = 128,          // accumulators
  SKIPPED_TILE_CYCLES = 6000, // an estimate, for starting a block, one step and the stores
  MAILBOX_BYTES = 8
};
enum { GROUP_SMS = 16, SMALLEST_GROUP_SMS = 12 };

// On an H200. Mail has the start of its cluster to pay for.
static const double MAIL_CYCLES = 2500, MAILED_BYTES_PER_CYCLE = 20, MERGED_BYTES_PER_CYCLE = 30;

// That a block receives.
static int count_mailed_bytes(const tx_matmul *matmul, const tx_matmul_params *params) {
  int warps = params->tile.warps / (params->mode == TX_PING_PONG ? 2 : 1), splits = params->tile.splits;
  return (int)tx_divide_up(warps, splits) * (splits - 1) * tx_accumulator_words(matmul, params) * 32 * 4;
}

double tx_count_merging_cycles(const tx_matmul *matmul, const tx_matmul_params *params, double bytes) {
  if (params->tile.splits == 1)
    return 0;
  if (params->merging == TX_MAILED)
    return MAIL_CYCLES + count_mailed_bytes(matmul, params) / MAILED_BYTES_PER_CYCLE;
  int parts = params->merging == TX_RELAYED ? 1 : params->tile.splits, at_once = tx_merged_at_once(parts);
  return (TX_MERGE_CYCLES + bytes * (1 + at_once) / MERGED_BYTES_PER_CYCLE) * (at_once < parts ? 2 : 1);
}

// Those that just fill a wave, and some others.
static void list_merged(const tx_access_analysis *analysis, tx_candidates *candidates,
                        tx_matmul_params params, tx_split_range range, tx_matmul_model *model) {
  tx_tile_params *tile = &params.tile;
  if (tx_count_accumulators(analysis->kernel->lowered, &params) > MOST_MERGED)
    return;
  int filling = (int)(analysis->variant->target.multiprocessors * tile->blocks_per_sm / range.tiles);
  for (int splits = range.fewest, next = splits; splits <= range.most; splits++) {
    tile->splits = splits;
    if (splits == next || splits == filling)
      TX_ADD_CANDIDATE(candidates, params, model(analysis, &params, range.tiles * splits));
    next += splits == next ? (splits + 2) / 3 : 0;
  }
}

// The slots take the place of the stages, but not of the staging buffers.
static bool lay_out_mail(const tx_target *target, const tx_matmul *matmul, tx_matmul_params *params) {
  tx_tile_params *tile = &params->tile;
  params->slots = tile->staging ? 0 : tile->warps * TX_STAGING_BYTES;
  params->mailboxes = tile->shared_bytes;
  tile->shared_bytes += tile->warps * MAILBOX_BYTES;
  return params->slots + count_mailed_bytes(matmul, params) <= tile->stages * params->stage_bytes &&
         tx_has_shared_memory(target, tile);
}

// A cluster must lie within one group of SMs. Of an H100's eight groups, one may be smaller than the others.
int tx_count_resident_clusters(const tx_target *target, int size, int warps) {
  int groups = target->multiprocessors / GROUP_SMS, blocks = TX_MAX(TX_SM_TENSOR_CORES / warps, 1);
  if (size <= 2 || groups == 0)
    return target->multiprocessors * blocks / size;
  return (groups - 1) * (GROUP_SMS * blocks / size) + SMALLEST_GROUP_SMS * blocks / size;
}

static bool can_mail(const tx_access_analysis *analysis, tx_matmul_params *params, double tiles) {
  const tx_target *target = &analysis->variant->target;
  return tx_target_can(target, TX_CAN_CLUSTERS) && params->cluster == 1 && !params->whole_waves &&
         tiles <= tx_count_resident_clusters(target, params->tile.splits, params->tile.warps) &&
         lay_out_mail(target, analysis->kernel->lowered, params);
}

// Of splits that are mailed or relayed. The others differ in little but how well they fill the last wave.
static void list_best(const tx_access_analysis *analysis, tx_candidates *candidates, tx_matmul_params params,
                      tx_split_range range, tx_matmul_model *model) {
  tx_matmul_params best = params;
  double least = INFINITY;
  for (params.tile.splits = range.fewest; params.tile.splits <= range.most; params.tile.splits++) {
    tx_matmul_params trial = params;
    if (trial.merging == TX_MAILED && !can_mail(analysis, &trial, range.tiles))
      continue;
    double cycles = model(analysis, &trial, range.tiles * trial.tile.splits);
    if (cycles < least) {
      best = trial;
      least = cycles;
    }
  }
  if (least < INFINITY)
    TX_ADD_CANDIDATE(candidates, best, least);
}

// The tiles that are left are no round number, so this lists the splits that just fill a wave.
void tx_list_skipping(const tx_access_analysis *analysis, tx_candidates *candidates, tx_matmul_params params,
                      tx_split_range range, tx_matmul_model *model) {
  const tx_matmul *matmul = analysis->kernel->lowered;
  tx_tile_params *tile = &params.tile;
  double needed = range.tiles * tx_needed_share(analysis->graph, matmul->forms, matmul->mask, tile),
         places = analysis->variant->target.multiprocessors * tile->blocks_per_sm;
  int most =
      tx_count_accumulators(matmul, &params) > MOST_MERGED ? 1 : TX_MIN(TX_MAX(range.most, 1), MOST_SPLITS);
  params.skips = true;
  for (tile->splits = 1; needed < range.tiles && tile->splits <= most; tile->splits++)
    if (tile->splits == 1 || tile->splits == most ||
        ceil(needed * (tile->splits + 1) / places) > ceil(needed * tile->splits / places))
      TX_ADD_CANDIDATE(candidates, params,
                       model(analysis, &params, needed * tile->splits) +
                           (range.tiles - needed) * tile->splits / places * SKIPPED_TILE_CYCLES);
}

// In ping-pong, each consumer would have to know which of the other's tiles are split.
void tx_list_splits(const tx_access_analysis *analysis, tx_candidates *candidates, tx_matmul_params params,
                    tx_split_range range, tx_matmul_model *model) {
  const tx_product_form *form = ((const tx_matmul *)analysis->kernel->lowered)->forms;
  int wave = analysis->variant->target.multiprocessors / params.cluster * params.cluster;
  bool is_regular = !form->groups.index && !form->length;
  if (is_regular && params.mode == TX_COOPERATIVE) {
    params.whole_waves = (int)(range.tiles / wave);
    range.tiles = fmod(range.tiles, wave);
  }
  if (range.tiles == 0)
    return;
  // Persistent blocks relay the splits that are more than one wave.
  bool may_relay = is_regular && params.tile.family->producer_warps > 0;
  int in_a_wave = (int)(wave * params.tile.blocks_per_sm / range.tiles),
      merged = TX_MIN(range.most, may_relay ? in_a_wave : TX_MAX(in_a_wave, MOST_SPLITS));
  // With one work tile, ping-pong only leaves a consumer idle, unless the tile is too low for both.
  bool idles = params.mode == TX_PING_PONG && params.tile.rows > tx_instruction_rows(params.tile.family);
  if (!idles)
    list_merged(analysis, candidates, params, (tx_split_range){range.tiles, 2, merged}, model);
  params.merging = TX_MAILED;
  if (is_regular && !idles)
    list_best(analysis, candidates, params,
              (tx_split_range){range.tiles, 2, TX_MIN(range.most, TX_PORTABLE_CLUSTER)}, model);
  params.merging = TX_RELAYED;
  list_best(analysis, candidates, params,
            (tx_split_range){range.tiles, TX_MAX(merged + 1, 2), TX_MIN(range.most, MOST_SPLITS)}, model);
}
