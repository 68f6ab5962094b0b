// cp.async, ldmatrix and mma.sync. A copy poisons its chunk at once, and lands at the wait that covers it.
#include "tests/sim/hopper.h"
#include "tests/sim/memory.h"
#include <math.h>
#include <string.h>

enum { MATRICES = 4, MATRIX_ROWS = 8, ROW_WORDS = 4, B_WORDS = 2 };

typedef struct {
  tx_sim_task task;
  char *to;
  const void *from;
  int bytes;
  unsigned group;
  const void *barrier; // that awaits it in its thread's place
} chunk_copy;

static tx_sim_thread_units *own_units(void) { return tx_sim_units_of_thread(tx_sim_thread()); }
static unsigned own_lane(void) { return tx_sim_thread() % TX_SIM_WARP_SIZE; }

static char *chunk_at(unsigned address, int line) {
  if (address % TX_SIM_CHUNK_BYTES)
    tx_sim_fail(line, "a misaligned access");
  return tx_sim_shared(address, TX_SIM_CHUNK_BYTES, tx_sim_rank(), line);
}

static void cp_async(unsigned to, const void *from, int bytes, int line) {
  if (bytes < 0 || bytes > TX_SIM_CHUNK_BYTES || (uintptr_t)from % TX_SIM_CHUNK_BYTES)
    tx_sim_fail(line, "a copy of %d bytes that are not the start of an aligned chunk", bytes);
  if (bytes && !tx_sim_region_holding(from, bytes))
    tx_sim_fail(line, "a copy that reaches %s", tx_sim_describe_address((const char *)from + bytes - 1));
  char *chunk = memset(chunk_at(to, line), TX_SIM_POISON, TX_SIM_CHUNK_BYTES);
  chunk_copy *copy = tx_sim_add_task(&own_units()->chunks, sizeof *copy, line);
  *copy = (chunk_copy){copy->task, chunk, from, bytes, own_units()->cp_async_groups, NULL};
}

static void cp_async_commit(void) { own_units()->cp_async_groups++; }

static void land(tx_sim_task **link) {
  const chunk_copy *copy = (const chunk_copy *)*link;
  memset(copy->to, 0, TX_SIM_CHUNK_BYTES);
  if (copy->bytes)
    memcpy(copy->to, copy->from, copy->bytes);
  tx_sim_drop_task(link);
}

static void cp_async_wait(int pending) {
  tx_sim_thread_units *units = own_units();
  for (const chunk_copy *oldest;
       (oldest = (const chunk_copy *)units->chunks) && oldest->group + pending < units->cp_async_groups;)
    land(&units->chunks);
}

int tx_sim_hand_over_chunks(const void *barrier) {
  tx_sim_task **own = &own_units()->chunks, **awaited = &tx_sim_units_of_block(tx_sim_rank())->chunks;
  int bytes = 0;
  for (; *own; bytes += TX_SIM_CHUNK_BYTES) {
    chunk_copy *copy = (chunk_copy *)*own;
    *own = copy->task.next;
    copy->barrier = barrier;
    copy->task.next = *awaited;
    *awaited = &copy->task;
  }
  return bytes;
}

int tx_sim_land_chunks(const void *barrier) {
  int bytes = 0;
  for (tx_sim_task **link = &tx_sim_units_of_block(tx_sim_rank())->chunks; *link;)
    if (((const chunk_copy *)*link)->barrier == barrier) {
      land(link);
      bytes += TX_SIM_CHUNK_BYTES;
    } else {
      link = &(*link)->next;
    }
  return bytes;
}

static double load_shared_double(unsigned address, int line) {
  if (address % sizeof(double))
    tx_sim_fail(line, "a misaligned access");
  return *(const double *)tx_sim_shared(address, sizeof(double), tx_sim_rank(), line);
}

// ---- What a warp does as one. Each lane shows its part to the others, in one of two places by turns, since
// none can be more than one instruction ahead.

static unsigned *words_to_show(void) { return own_units()->shown[++own_units()->showings % 2]; }

static void await_warp(int line) { tx_sim_running()->kernel->machine->exchange(0, 0, line); }

static const unsigned *shown_by(unsigned lane) {
  return tx_sim_units_of_thread(tx_sim_thread() - own_lane() + lane)->shown[own_units()->showings % 2];
}

static void ldmatrix(unsigned *words, unsigned address, int transposed, int line) {
  await_warp(line);
  memcpy(words_to_show(), chunk_at(address, line), TX_SIM_CHUNK_BYTES);
  await_warp(line);
  const unsigned row = own_lane() / ROW_WORDS, word = own_lane() % ROW_WORDS;
  for (unsigned matrix = 0; matrix < MATRICES; matrix++) {
    const unsigned first = matrix * MATRIX_ROWS, shift = row % 2 * 16;
    words[matrix] = transposed ? (shown_by(first + 2 * word)[row / 2] >> shift & 0xffff) |
                                     shown_by(first + 2 * word + 1)[row / 2] >> shift << 16
                               : shown_by(first + row)[word];
  }
}

// A row's 32 bytes are in two matrices, which are these of the words shown.
static void gather_row(unsigned row, int first, int second, unsigned *words) {
  for (unsigned k = 0; k < ROW_WORDS; k++) {
    const unsigned *shown = shown_by(row * ROW_WORDS + k);
    words[k] = shown[first];
    words[ROW_WORDS + k] = shown[second];
  }
}

void tx_sim_gather_rows(const unsigned *words, unsigned rows[2][8], int line) {
  memcpy(words_to_show(), words, MATRICES * sizeof *words);
  await_warp(line);
  for (int k = 0; k < 2; k++)
    gather_row(own_lane() / ROW_WORDS, k, k + 2, rows[k]);
}

static void show_operands(const void *a, const void *b, int line) {
  unsigned *shown = words_to_show();
  memcpy(shown, a, MATRICES * sizeof *shown);
  memcpy(shown + MATRICES, b, B_WORDS * sizeof *shown);
  await_warp(line);
}

static double double_shown_by(unsigned lane, int word) {
  double value;
  memcpy(&value, shown_by(lane) + word, sizeof value);
  return value;
}

static void dmma(double *acc, const double *a, const double *b, int line) {
  show_operands(a, b, line);
  const unsigned row = own_lane() / ROW_WORDS, left = own_lane() % ROW_WORDS * 2;
  for (int k = 0; k < 4; k++)
    for (unsigned deep = 0; deep < ROW_WORDS; deep++)
      acc[k] = fma(double_shown_by(row * ROW_WORDS + deep, k / 2 * 2),
                   double_shown_by((left + k % 2) * ROW_WORDS + deep, MATRICES), acc[k]);
}

static void mma(void *acc, const unsigned *a, const unsigned *b, int type, int line) {
  unsigned rows[2][2 * ROW_WORDS], columns[2][2 * ROW_WORDS];
  show_operands(a, b, line);
  for (int k = 0; k < 2; k++) {
    gather_row(own_lane() / ROW_WORDS, k, k + 2, rows[k]);
    gather_row(own_lane() % ROW_WORDS * 2 + k, MATRICES, MATRICES + 1, columns[k]);
  }
  for (int k = 0; k < 4; k++)
    tx_sim_add_products((uint32_t *)acc + k, rows[k / 2], columns[k % 2], type);
}

const tx_sim_ampere tx_sim_ampere_units = {
    cp_async, cp_async_commit, cp_async_wait, ldmatrix, load_shared_double, dmma, mma};
