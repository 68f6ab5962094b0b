// The parts of matmul by wgmma that are for quantised operands (codegen/device/quantised.cuh).
#pragma once

#include "codegen/kernels/matmul/matmul.h"

// A decoded source has two tensor maps, for its levels and its coefficients.
void tx_add_shuffled_maps(const tx_tiling *tiling, tx_matmul_source *source);
void tx_load_shuffled(const tx_matmul_writer *writer, const tx_matmul_source *source,
                      const tx_work_tile *work);

// These end the Config, and give the main loop's type.
const char *tx_configure_decoding(const tx_matmul_writer *writer, int gathered_bytes);
const char *tx_configure_scaling(const tx_matmul_writer *writer, int gathered_bytes);

// These give what the main loop calls back for a work tile.
const char *tx_define_decoder(const tx_matmul_writer *writer, tx_work_tile work);
const char *tx_define_scales(const tx_matmul_writer *writer, tx_work_tile work);
