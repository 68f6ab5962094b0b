// Each writes the body of a kernel, and sets how many blocks it needs.
#pragma once

#include "codegen/emitter.h"

void tx_emit_map(tx_emitter *emitter);
void tx_emit_row(tx_emitter *emitter);
void tx_emit_column(tx_emitter *emitter);
void tx_emit_scan(tx_emitter *emitter);
void tx_emit_pairs(tx_emitter *emitter);
void tx_emit_gemv(tx_emitter *emitter);
void tx_emit_matmul(tx_emitter *emitter);
void tx_emit_mma(tx_emitter *emitter); // a matmul without wgmma
void tx_emit_attention(tx_emitter *emitter);
void tx_emit_generic(tx_emitter *emitter);
