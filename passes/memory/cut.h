// A cut says which stages around a huge tensor are computed chunk by chunk, and along which of their indices.
// Each member reads the same chunk of the other members, or else waits for a later phase and reads the whole.
// A loop is cut along its rounds. Its counter is then a member that stands for the body, and so are its
// exits.
#pragma once

#include "ir/loop/loop.h"
#include "passes/edit.h"

typedef struct {
  tx_stage *stage;
  const tx_stage *model; // that as it was, since it comes to stand for the whole
  int index;             // of its domain; of a stack, its axis
  tx_expr extent;        // of that index
  tx_expr length;        // of each chunk but the last, which has what is left
  bool spans_chunks;     // each chunk adds to the whole of its value, rather than making a part of it
  bool descends;         // a counter, whose rounds go from the last chunk to the first
  bool is_flipped;       // a stack that its loop fills from the other end, so that it can only be read whole
  bool is_huge, is_bridge;
  bool is_read_in_chunks, is_read_whole, is_result;
} tx_cut_member;

typedef struct {
  int chunks; // 0 for no cut
  tx_map members;
  TX_VECTOR(tx_cut_member *) list;
  int *phases, last_phase; // by the id of each outer stage
  bool has_loops;
  tx_map leaders; // by phase plus one, its first counter, whose direction all its chunks take
} tx_cut;

// The best way to cut a tensor into about so many chunks. Its neighbours count as huge from half its size, or
// from less among loops.
tx_cut tx_choose_cut(tx_graph *graph, tx_stage *tensor, int chunks);

static inline tx_cut_member *tx_member_of(const tx_cut *cut, const tx_stage *stage) {
  return tx_map_get(&cut->members, stage);
}

static inline bool tx_is_loop_member(const tx_cut_member *member) {
  return member->model->kind == TX_STAGE_COUNTER;
}
static inline const tx_cut_member *tx_leader_of(const tx_cut *cut, int phase) {
  return tx_map_get(&cut->leaders, (void *)(intptr_t)(phase + 1));
}
// The counter of the loop that a stage is in or marks, if that is a member; or NULL.
tx_cut_member *tx_loop_member_around(const tx_cut *cut, const tx_stage *stage);

// Whether a read takes the round's own element, in a loop whose counter is `round`.
bool tx_reads_own_round(tx_graph *graph, const tx_cut *cut, const tx_cut_member *counter, tx_expr round,
                        tx_expr read);
// Whether an update that is made chunk by chunk finds the same chunk of its base.
bool tx_has_base_in_chunks(const tx_cut *cut, const tx_cut_member *update);
bool tx_reads_own_chunk(tx_graph *graph, const tx_cut *cut, const tx_cut_member *reader, tx_expr read);
