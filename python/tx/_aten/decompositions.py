"""Which operators PyTorch is asked to break up into those that have rules."""

import functools
from collections.abc import Callable
from typing import Any

from torch._decomp import core_aten_decompositions, decomposition_table

from .operation import RULES, overloads

# Beyond those that lead to Core ATen.
_MORE = """
    _native_batch_norm_legit _native_batch_norm_legit_functional _batch_norm_with_update_functional
    _batch_norm_no_update native_batch_norm native_batch_norm_backward batch_norm_backward cudnn_batch_norm
    cudnn_batch_norm_backward native_group_norm native_group_norm_backward native_layer_norm_backward
    _fused_rms_norm _fused_rms_norm_backward addmv adaptive_max_pool2d arange.default arange.start
    upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_nearest2d_backward
    _upsample_nearest_exact1d _upsample_nearest_exact2d _upsample_nearest_exact3d upsample_linear1d
    upsample_bilinear2d upsample_trilinear3d upsample_bicubic2d grid_sampler_2d affine_grid_generator
    reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d replication_pad2d replication_pad3d
    elu col2im im2col dist _euclidean_dist logaddexp logaddexp2 linalg_vector_norm std std_mean
    special_ndtr special_log_ndtr tril_indices triu_indices
    permute_copy narrow_copy view_copy as_strided_copy unbind_copy split_with_sizes_copy
"""


@functools.cache
def table() -> dict[Any, Callable[..., Any]]:
    more = (each for name in _MORE.split() for each in overloads(name) if each in decomposition_table)
    found = {**core_aten_decompositions(), **{each: decomposition_table[each] for each in more}}
    return {each: function for each, function in found.items() if each not in RULES}
