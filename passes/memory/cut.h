// A cut says which stages around a huge tensor are computed chunk by chunk, and along which of their indices.
// Each member reads the same chunk of the other members, or else waits for a later phase and reads the whole.
#pragma once

#include "passes/edit.h"

typedef struct {
  tx_stage *stage;
  int index;         // of its domain
  tx_expr extent;    // of that index
  tx_expr length;    // of each chunk but the last, which has what is left
  bool spans_chunks; // each chunk adds to the whole of its value, rather than making a part of it
  bool is_huge, is_bridge;
  bool is_read_in_chunks, is_read_whole, is_result;
} tx_cut_member;

typedef struct {
  int chunks; // 0 for no cut
  tx_map members;
  TX_VECTOR(tx_cut_member *) list;
  int *phases, last_phase; // by the id of each outer stage
} tx_cut;

// The best way to cut a tensor into about so many chunks. Its neighbours count as huge from half its size.
tx_cut tx_choose_cut(tx_graph *graph, tx_stage *tensor, int chunks);

static inline tx_cut_member *tx_member_of(const tx_cut *cut, const tx_stage *stage) {
  return tx_map_get(&cut->members, stage);
}

bool tx_reads_own_chunk(tx_graph *graph, const tx_cut *cut, const tx_cut_member *reader, tx_expr read);
