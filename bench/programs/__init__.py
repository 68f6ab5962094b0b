"""Programs as users write them, with no regard for the fast paths, each beside its PyTorch and its target."""

from programs import attention, training

CASES = {case.name: case for module in (training, attention) for case in module.CASES}
