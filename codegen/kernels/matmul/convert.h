// The kernel's side of a main loop that converts its operands (codegen/device/convert.cuh).
#pragma once

#include "codegen/kernels/matmul/matmul.h"

// Declares the lambda that converts a source's elements in a work tile, and gives its name.
const char *tx_define_conversion(const tx_matmul_writer *writer, const tx_matmul_source *source,
                                 tx_work_tile work);

// Closes the Config, and gives the main loop's type.
const char *tx_configure_conversions(const tx_matmul_writer *writer);
