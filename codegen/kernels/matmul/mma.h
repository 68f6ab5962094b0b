#pragma once

#include "codegen/emitter.h"

// A matmul without wgmma.
void tx_emit_mma(tx_emitter *emitter);
