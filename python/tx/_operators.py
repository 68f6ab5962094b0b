"""The operators `tx::forward` and `tx::backward`.

Their first argument is a recipe: a text with the whole program and its options. So a graph that holds one
stands alone, in PyTorch's caches, in an exported file or in another process.

Only the arguments of a call are kept for its backward pass, which is a second program that computes again
what it needs. So any number of calls may come before one backward pass.
"""

from typing import Any

import torch

from ._errors import UsageError
from ._runners import runners_of

_Names = list[str]
_Tensors = list[torch.Tensor]

_LIBRARY = torch.library.Library("tx", "DEF")
for _schema in (
    "forward(str recipe, str[] names, Tensor[] inputs) -> Tensor[]",
    # `tensors` are the inputs, and then the gradients by the outputs in `used`.
    "backward(str recipe, str[] names, str[] used, str[] wanted, Tensor[] tensors) -> Tensor[]",
):
    _LIBRARY.define(_schema, tags=(torch.Tag.pt2_compliant_tag,))
forward, backward = torch.ops.tx.forward.default, torch.ops.tx.backward.default


def dense(tensor: torch.Tensor) -> torch.Tensor:
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def _by_name(names: _Names, tensors: _Tensors) -> dict[str, torch.Tensor]:
    return dict(zip(names, tensors, strict=True))


def _forward(recipe: str, names: _Names, inputs: _Tensors) -> _Tensors:
    return runners_of(recipe).forward(_by_name(names, inputs))


def _forward_shapes(recipe: str, names: _Names, inputs: _Tensors) -> _Tensors:
    return runners_of(recipe).empty_outputs(_by_name(names, inputs))


def _backward(recipe: str, names: _Names, used: _Names, wanted: _Names, tensors: _Tensors) -> _Tensors:
    inputs, gradients = _by_name(names, tensors[: len(names)]), _by_name(used, tensors[len(names) :])
    return runners_of(recipe).backward(inputs, gradients, tuple(wanted))


def _backward_shapes(_: str, names: _Names, _used: _Names, wanted: _Names, tensors: _Tensors) -> _Tensors:
    inputs = _by_name(names, tensors[: len(names)])
    return [inputs[name].new_empty(inputs[name].shape) for name in wanted]


# These two stand in for `torch.library.register_autograd`. With lists of tensors that doubles the time of a
# call, and in forward mode it gives tangents of zero where these raise an error.


class _Forward(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(context: Any, recipe: str, names: _Names, *inputs: torch.Tensor) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            outputs = forward(recipe, names, inputs)
        context.recipe, context.inputs, context.outputs = recipe, names, runners_of(recipe).output_names
        context.save_for_backward(*inputs)
        context.set_materialize_grads(False)
        return tuple(outputs)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        incoming = zip(context.outputs, gradients, strict=True)
        used = {name: dense(gradient) for name, gradient in incoming if gradient is not None}
        needs = zip(context.inputs, context.needs_input_grad[2:], strict=True)
        wanted = [name for name, needed in needs if needed]
        found = {}
        if used:
            tensors = [*context.saved_tensors, *used.values()]
            found = _by_name(wanted, backward(context.recipe, context.inputs, [*used], wanted, tensors))
        return None, None, *map(found.get, context.inputs)


class _Backward(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    """`once_differentiable` watches only incoming gradients, so it would silently drop a gradient penalty."""

    @staticmethod
    def forward(_: Any, description: tuple[Any, ...], *tensors: torch.Tensor) -> Any:
        with torch._C._AutoDispatchBelowAutograd():
            return tuple(backward(*description, tensors))

    @staticmethod
    def backward(*_: Any) -> Any:
        raise UsageError(
            "a .tx function has no double backward\nhint: make the first derivative an output, with `grad`"
        )


for _name, _key, _kernel in (
    ("forward", "CompositeExplicitAutograd", _forward),
    ("backward", "CompositeExplicitAutograd", _backward),
    ("forward", "Autograd", lambda recipe, names, inputs: _Forward.apply(recipe, names, *inputs)),
    ("backward", "Autograd", lambda *arguments: _Backward.apply(arguments[:-1], *arguments[-1])),
):
    # Where torch.compile leaves a call to Python, it must not go on to trace the kernel.
    _LIBRARY.impl(_name, torch._disable_dynamo(_kernel), _key)
torch.library.register_fake(forward, _forward_shapes, lib=_LIBRARY)
torch.library.register_fake(backward, _backward_shapes, lib=_LIBRARY)
