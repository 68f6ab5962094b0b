// libtx: compiles .tx programs to GPU kernels and runs them.
#ifndef TX_H
#define TX_H

typedef enum tx_status {
  TX_OK = 0,
  TX_ERROR_PROGRAM = 1, // a fault in the program or its data
  TX_ERROR_USAGE = 2,   // a wrong call: an unknown name, a file that cannot be opened
  TX_ERROR_DEVICE = 3,  // the GPU, its driver or NVRTC failed, or is missing
  TX_ERROR_MEMORY = 4,  // the host is out of memory
  TX_ERROR_INTERNAL = 5 // a bug in this library
} tx_status;

typedef enum tx_dtype {
  TX_BOOL = 0,
  TX_I8 = 1,
  TX_I16 = 2,
  TX_I32 = 3,
  TX_I64 = 4,
  TX_U8 = 5,
  TX_U16 = 6,
  TX_U32 = 7,
  TX_U64 = 8,
  TX_F8E4M3 = 9,
  TX_F8E5M2 = 10,
  TX_F16 = 11,
  TX_BF16 = 12,
  TX_F32 = 13,
  TX_F64 = 14
} tx_dtype;

#endif
