"""The translator from PyTorch's Core ATen graphs to .tx text.

`translation` walks a graph and applies a rule to each operator. The rules are in the modules below, and write
statements through `operation`. What has no rule is first broken up by `decompositions`.
"""

from . import attention, elementwise, indexing, norms, products, reductions, shapes, windows

__all__ = ["attention", "elementwise", "indexing", "norms", "products", "reductions", "shapes", "windows"]
