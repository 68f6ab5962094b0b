// The threads' own copies of a product's operands, by cp.async. They do by hand what TMA does with a view,
// and can also gather its rows.
#pragma once

#include "codegen/kernels/matmul/matmul.h"

// The first so many threads of a block.
typedef struct {
  const tx_matmul_writer *writer;
  int threads;
  tx_expr thread, own_chunk;
  bool has_shares; // a call makes only the copies of `share`, which is one of `shares`
} tx_copiers;

tx_copiers tx_define_copiers(const tx_matmul_writer *writer, int threads);

// These load the data that says where the operands are: what holds for all of a work tile, and the rest.
void tx_locate_work_tile(const tx_copiers *copiers, const tx_work_tile *work);
void tx_locate_k_tile(const tx_copiers *copiers, const tx_work_tile *work);

// Begins the copies of a source's tile to `stage`. Unless they are wanted, it is filled with zeros.
void tx_fetch_source(const tx_copiers *copiers, const tx_matmul_source *source, tx_work_tile work,
                     tx_expr wanted);
