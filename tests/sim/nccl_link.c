// The ranks of a communicator share a file in memory. It has no name in any folder, so nothing is left behind
// however they end: the id says which descriptor of which process it is, and has a secret that the file
// repeats. Each rank locks a byte of the file, which shows the others that it is alive.
#include "tests/sim/control.h"
#include "tests/sim/nccl.h"
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

enum { CHANNEL_BYTES = 256 << 10, SECRET_BYTES = 16 };

typedef struct {
  pid_t maker;
  int file;
  char secret[SECRET_BYTES];
} address;

typedef struct {
  atomic_bool is_taken, has_come;
  pid_t process;
  int count, device;
  char host[128];
  atomic_ulong moves, stalls; // the second counts polls that moved nothing, since the last that did
  char call[128];
} seat;

typedef struct {
  _Atomic uint64_t written, read;
  char ring[CHANNEL_BYTES];
} channel;

typedef struct {
  char secret[SECRET_BYTES];
  seat seats[TX_SIM_MOST_RANKS];
  channel channels[2][TX_SIM_MOST_RANKS][TX_SIM_MOST_RANKS];
} board;

typedef struct tx_sim_link {
  int file, makers_file; // the second is -1 unless this process made the id
  board *board;
  unsigned long held_up[2][2]
                       [TX_SIM_MOST_RANKS]; // the last pass in which a channel had an unfinished message
  bool suspects_deadlock;
  unsigned long moves[TX_SIM_MOST_RANKS], stalls[TX_SIM_MOST_RANKS]; // when that began
} rank_link;

// ---- Joining and leaving

void tx_sim_make_id(ncclUniqueId *id) {
  address made = {.maker = getpid(), .file = memfd_create("tx-sim-nccl", MFD_CLOEXEC)};
  tx_sim_require(made.file >= 0 && !ftruncate(made.file, sizeof(board)) &&
                     getrandom(made.secret, SECRET_BYTES, 0) == SECRET_BYTES &&
                     write(made.file, made.secret, SECRET_BYTES) == SECRET_BYTES,
                 "make a file in memory");
  *id = (ncclUniqueId){0};
  memcpy(id->internal, &made, sizeof made);
}

static int open_board(const address *given) {
  char path[64], name[64] = "", secret[SECRET_BYTES];
  snprintf(path, sizeof path, "/proc/%d/fd/%d", given->maker, given->file);
  // A stale id may name any other file by now.
  if (readlink(path, name, sizeof name - 1) < 0 || !strstr(name, "memfd:tx-sim-nccl"))
    return -1;
  const int file = open(path, O_RDWR | O_CLOEXEC);
  if (file < 0 ||
      (read(file, secret, SECRET_BYTES) == SECRET_BYTES && !memcmp(secret, given->secret, SECRET_BYTES)))
    return file;
  close(file);
  return -1;
}

static struct flock byte_of(int rank) {
  return (struct flock){.l_type = F_WRLCK, .l_start = rank, .l_len = 1};
}

static void take_seat(ncclComm_t communicator) {
  seat *own = &communicator->link->board->seats[communicator->rank];
  if (atomic_exchange(&own->is_taken, true)) {
    tx_sim_fail_communicator(communicator, ncclInvalidUsage, "another process has joined as this rank");
    return;
  }
  struct flock byte = byte_of(communicator->rank);
  tx_sim_require(!fcntl(communicator->link->file, F_OFD_SETLK, &byte), "lock a file");
  const char *host = getenv("NCCL_HOSTID");
  snprintf(own->host, sizeof own->host, "%s", host ? host : "");
  own->process = getpid();
  own->count = communicator->count;
  own->device = communicator->device;
  own->has_come = true;
}

void tx_sim_open_link(ncclComm_t communicator, const ncclUniqueId *id) {
  address given;
  memcpy(&given, id->internal, sizeof given);
  rank_link *link = communicator->link = tx_sim_zeros(sizeof *link);
  link->file = open_board(&given);
  link->makers_file = link->file >= 0 && given.maker == getpid() ? given.file : -1;
  if (link->file < 0) {
    tx_sim_fail_communicator(communicator, ncclSystemError,
                             "no living process has made this id, or it is used up");
    return;
  }
  link->board = mmap(NULL, sizeof(board), PROT_READ | PROT_WRITE, MAP_SHARED, link->file, 0);
  tx_sim_require(link->board != MAP_FAILED, "map memory");
  take_seat(communicator);
}

static void withdraw_id(rank_link *link) {
  if (link->makers_file >= 0)
    close(link->makers_file);
  link->makers_file = -1;
}

static void compare_seats(ncclComm_t communicator, int first, int second) {
  const seat *a = &communicator->link->board->seats[first], *b = &communicator->link->board->seats[second];
  if (a->count != b->count)
    tx_sim_fail_communicator(communicator, ncclInvalidUsage, "rank %d counts %d ranks, but rank %d counts %d",
                             first, a->count, second, b->count);
  else if (a->device == b->device && !strcmp(a->host, b->host))
    tx_sim_fail_communicator(communicator, ncclInvalidUsage,
                             "Duplicate GPU detected: ranks %d and %d are both on device %d", first, second,
                             a->device);
}

void tx_sim_poll_link(ncclComm_t communicator) {
  int present[TX_SIM_MOST_RANKS], count = 0;
  for (int rank = 0; rank < TX_SIM_MOST_RANKS; rank++)
    if (communicator->link->board->seats[rank].has_come)
      present[count++] = rank;
  for (int second = 0; second < count; second++)
    for (int first = 0; first < second; first++)
      compare_seats(communicator, present[first], present[second]);
  communicator->connected = !communicator->failure && count == communicator->count;
  if (communicator->connected)
    withdraw_id(communicator->link);
}

void tx_sim_close_link(ncclComm_t communicator) {
  rank_link *link = communicator->link;
  withdraw_id(link);
  if (link->file >= 0) {
    munmap(link->board, sizeof(board));
    close(link->file);
  }
  free(link);
  communicator->link = NULL;
}

bool tx_sim_has_left(ncclComm_t communicator, int peer) {
  struct flock byte = byte_of(peer);
  tx_sim_require(!fcntl(communicator->link->file, F_OFD_GETLK, &byte), "ask for a lock");
  return peer != communicator->rank && byte.l_type == F_UNLCK;
}

// ---- Messages

static channel *channel_of(const tx_sim_message *message) {
  const int own = message->communicator->rank, peer = message->peer;
  board *shared = message->communicator->link->board;
  return message->is_outgoing ? &shared->channels[message->is_collective][own][peer]
                              : &shared->channels[message->is_collective][peer][own];
}

static size_t move_bytes(channel *way, bool is_outgoing, char *bytes, size_t wanted) {
  _Atomic uint64_t *place = is_outgoing ? &way->written : &way->read;
  const size_t full = way->written - way->read, start = *place % CHANNEL_BYTES;
  const size_t room = is_outgoing ? CHANNEL_BYTES - full : full,
               unbroken = TX_MIN(room, CHANNEL_BYTES - start);
  const size_t count = TX_MIN(wanted, unbroken);
  memcpy(is_outgoing ? way->ring + start : bytes, is_outgoing ? bytes : way->ring + start, count);
  *place += count;
  return count;
}

bool tx_sim_has_signature(const tx_sim_message *message) {
  return message->moved >= sizeof message->signature;
}

static size_t bytes_left(const tx_sim_message *message) {
  return sizeof message->signature + message->bytes - message->moved;
}

static bool move_piece(tx_sim_message *message) {
  channel *way = channel_of(message);
  const size_t head = sizeof message->signature, at = message->moved;
  const size_t count =
      at < head ? move_bytes(way, message->is_outgoing, (char *)&message->signature + at, head - at)
                : move_bytes(way, message->is_outgoing, message->data + (at - head), bytes_left(message));
  message->moved += count;
  message->end = way->written;
  return count > 0;
}

static bool move_message(tx_sim_message *message, unsigned long pass) {
  unsigned long *held_up =
      &message->communicator->link->held_up[message->is_collective][message->is_outgoing][message->peer];
  bool moved = false;
  while (*held_up != pass && bytes_left(message) && move_piece(message))
    moved = true;
  if (bytes_left(message))
    *held_up = pass;
  else
    message->is_done = !message->is_outgoing || channel_of(message)->read >= message->end;
  return moved || message->is_done;
}

bool tx_sim_move_messages(tx_sim_message *messages, int count) {
  static unsigned long pass;
  bool moved = false;
  pass++;
  for (int k = 0; k < count; k++)
    moved |= !messages[k].is_done && move_message(&messages[k], pass);
  return moved;
}

// ---- Deadlocks
//
// A rank counts its stalls in each communicator that has all the processes that it waits for. If all ranks of
// one have stalled twice more with no move by any, each has looked in vain since the last byte was moved.

static seat *seat_of(ncclComm_t communicator, int rank) { return &communicator->link->board->seats[rank]; }

static bool has_process(ncclComm_t communicator, pid_t process) {
  for (int rank = 0; rank < communicator->count; rank++)
    if (seat_of(communicator, rank)->process == process)
      return true;
  return false;
}

static bool has_all_awaited(ncclComm_t communicator, const tx_sim_message *messages, int count) {
  for (const tx_sim_message *each = messages; each < messages + count; each++)
    if (!each->is_done && !has_process(communicator, seat_of(each->communicator, each->peer)->process))
      return false;
  return true;
}

static bool is_deadlocked(ncclComm_t communicator) {
  rank_link *link = communicator->link;
  bool all_stall = true, is_still = link->suspects_deadlock, have_looked = true;
  for (int rank = 0; rank < communicator->count; rank++) {
    const unsigned long stalls = seat_of(communicator, rank)->stalls;
    all_stall &= stalls > 0;
    have_looked &= stalls >= link->stalls[rank] + 2;
  }
  for (int rank = 0; rank < communicator->count; rank++)
    is_still &= seat_of(communicator, rank)->moves == link->moves[rank];
  link->suspects_deadlock = all_stall;
  for (int rank = 0; rank < communicator->count && !is_still; rank++) {
    link->moves[rank] = seat_of(communicator, rank)->moves;
    link->stalls[rank] = seat_of(communicator, rank)->stalls;
  }
  return all_stall && is_still && have_looked;
}

static const char *list_calls(ncclComm_t communicator) {
  static char text[TX_SIM_MOST_RANKS * 160];
  size_t length = 0;
  for (int rank = 0; rank < communicator->count; rank++)
    length += snprintf(text + length, sizeof text - length, "%srank %d is in %s", rank ? "; " : "", rank,
                       seat_of(communicator, rank)->call);
  return text;
}

const char *tx_sim_report_stall(const tx_sim_message *messages, int count, const char *call) {
  for (ncclComm_t each = tx_sim_communicators(); each; each = each->next) {
    if (!each->link || !each->connected || !has_all_awaited(each, messages, count))
      continue;
    seat *own = seat_of(each, each->rank);
    if (!own->stalls)
      snprintf(own->call, sizeof own->call, "%s", call);
    own->stalls++;
    if (is_deadlocked(each))
      return list_calls(each);
  }
  return NULL;
}

void tx_sim_report_progress(void) {
  for (ncclComm_t each = tx_sim_communicators(); each; each = each->next)
    if (each->link && each->connected) {
      seat_of(each, each->rank)->stalls = 0;
      seat_of(each, each->rank)->moves++;
    }
}
