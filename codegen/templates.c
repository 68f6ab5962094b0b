#include "codegen/codegen.h"

extern const tx_template tx_scatter_template, tx_map_template, tx_row_template, tx_column_template,
    tx_scan_template, tx_pairs_template, tx_gemv_template, tx_direct_template, tx_matmul_template,
    tx_attention_template, tx_segment_template, tx_attention_backward_template, tx_generic_template,
    tx_network_template, tx_select_template, tx_radix_template, tx_chain_template, tx_recurrence_template,
    tx_block_template;

// Of equally fast templates, the earlier is taken.
const tx_template *const tx_templates[] = {
    &tx_scatter_template, &tx_map_template,        &tx_row_template,     &tx_column_template,
    &tx_scan_template,    &tx_pairs_template,      &tx_gemv_template,    &tx_direct_template,
    &tx_matmul_template,  &tx_attention_template,  &tx_segment_template, &tx_attention_backward_template,
    &tx_generic_template, &tx_network_template,    &tx_select_template,  &tx_radix_template,
    &tx_chain_template,   &tx_recurrence_template, &tx_block_template,   NULL};
