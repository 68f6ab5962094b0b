// The part of NCCL that the runtime uses, as nccl.h declares it from 2.18 on. It is opened at run time.
#pragma once

#include "runtime/cuda/driver.h"

enum { TX_OLDEST_NCCL = 21800 };

typedef struct ncclComm *ncclComm_t;

typedef struct {
  char internal[128];
} ncclUniqueId;

enum {
  ncclSuccess = 0,
  ncclSystemError = 2,
  ncclInvalidArgument = 4,
  ncclInvalidUsage = 5,
  ncclRemoteError = 6,
  ncclInProgress = 7
};

enum { ncclSum = 0 };

enum {
  ncclInt8 = 0,
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat32 = 7,
  ncclFloat64 = 8
};

// A later NCCL gives its own further fields their defaults, as it does those that are NCCL_CONFIG_UNDEF_INT.
typedef struct {
  size_t size;
  unsigned magic, version;
  int blocking, cgaClusterSize, minCTAs, maxCTAs;
  const char *netName;
  int splitShare;
} ncclConfig_t;

#define NCCL_CONFIG_MAGIC 0xcafebeef
#define NCCL_CONFIG_UNDEF_INT INT32_MIN

#define TX_NCCL_FUNCTIONS(X)                                                                                \
  X(ncclGetVersion, int *version)                                                                           \
  X(ncclGetUniqueId, ncclUniqueId *id)                                                                      \
  X(ncclCommInitRankConfig, ncclComm_t *communicator, int count, ncclUniqueId id, int rank,                 \
    ncclConfig_t *configuration)                                                                            \
  X(ncclCommGetAsyncError, ncclComm_t communicator, int *result)                                            \
  X(ncclCommCount, ncclComm_t communicator, int *count)                                                     \
  X(ncclCommUserRank, ncclComm_t communicator, int *rank)                                                   \
  X(ncclCommCuDevice, ncclComm_t communicator, int *ordinal)                                                \
  X(ncclCommFinalize, ncclComm_t communicator)                                                              \
  X(ncclCommDestroy, ncclComm_t communicator)                                                               \
  X(ncclCommAbort, ncclComm_t communicator)                                                                 \
  X(ncclGroupStart, void)                                                                                   \
  X(ncclGroupEnd, void)                                                                                     \
  X(ncclAllReduce, const void *from, void *to, size_t count, int type, int operation,                       \
    ncclComm_t communicator, CUstream stream)                                                               \
  X(ncclReduceScatter, const void *from, void *to, size_t count_of_each, int type, int operation,           \
    ncclComm_t communicator, CUstream stream)                                                               \
  X(ncclAllGather, const void *from, void *to, size_t count_of_each, int type, ncclComm_t communicator,     \
    CUstream stream)                                                                                        \
  X(ncclSend, const void *from, size_t count, int type, int peer, ncclComm_t communicator, CUstream stream) \
  X(ncclRecv, void *to, size_t count, int type, int peer, ncclComm_t communicator, CUstream stream)

// Every function returns an ncclResult_t, but for the two that give words.
typedef struct {
  TX_NCCL_FUNCTIONS(TX_AS_MEMBER)
  const char *(*ncclGetErrorString)(int result);
  const char *(*ncclGetLastError)(ncclComm_t communicator);
} tx_nccl;

// Fails with TX_ERROR_DEVICE and one line that says what is missing. Gives its path.
const char *tx_load_nccl(tx_context *context, tx_nccl *nccl);
