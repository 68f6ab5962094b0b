"""A program, as an object over its handle and the arrays that are bound to it."""

import ctypes
import functools
import importlib
import socket
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from . import _library, _memory
from ._binding import Binding
from ._errors import Error, UsageError
from ._handle import Handle, Info, Options, PathLike, Tune, encode
from ._streams import Stream, Streams, handle_of
from ._turns import Turns, in_turn

_Key = tuple[bool, str]


def _ordinal(device: str | None) -> int:
    number = (device or "").removeprefix("cuda:")
    return int(number) if number.isdecimal() else 0


def _find_output(outputs: dict[str, Info], name: str) -> tuple[str, tuple[int, ...]]:
    info = outputs.get(name)
    if info is None or info.dtype is None or info.shape is None:
        raise UsageError(f"the program has no output or state `{name}`; it has {', '.join(outputs)}")
    return info.dtype, info.shape


def _check_output(outputs: dict[str, Info], name: str, view: _memory.View) -> None:
    dtype, shape = _find_output(outputs, name)
    if view.type.name != dtype or (view.shape != shape and len(view.shape) != 1):
        raise UsageError(
            f"`{name}` is {dtype}{list(shape)}, but its array is {view.type.name}{list(view.shape)}"
        )


def _check_gpu(name: str, view: _memory.View, own: int) -> None:
    if view.ordinal not in (None, own):
        raise UsageError(
            f"the array for `{name}` is on cuda:{view.ordinal}, but the program is for cuda:{own}"
        )


class Program:
    """Made by `compile` or `compile_file`. Calls from several threads take turns."""

    def __init__(self, options: Options, function: str, *arguments: object) -> None:
        self._handle = Handle(options, function, *arguments)
        self._streams = Streams(_ordinal(options.device))
        self._names_its_gpu = str(options.device).startswith("cuda:")
        self._gpu_is_unknown = False  # as a rank's is, until it is prepared
        self._bindings: dict[_Key, Binding] = {}
        self._replaced: list[Binding] = []  # what a run under way may still use
        self._handle.borrowed += self._bindings, self._replaced
        self._watched: dict[_Key, Binding] = {}
        self._filled_late: dict[_Key, Binding] = {}
        # Of the last run, whose shapes later bindings may change. None while the bindings are still its own.
        self._last_outputs: dict[str, Info] | None = {}
        self._outputs_fit = True
        self._running = False
        self._turns = Turns(self._handle.lock)

    def _begin_turn(self) -> None:
        """Any call may have to wait, and then fills host outputs. `resize_` may have freed one by now."""
        for each in self._filled_late.values():
            address = each.reallocation()
            if address is not None:
                self._handle.call("tx_move_output", encode(each.name), address)

    # ---- Listing

    @property
    @in_turn
    def inputs(self) -> dict[str, Info]:
        """The inputs, weights, states and groups, in the order declared."""
        return self._handle.listing("input")

    @property
    @in_turn
    def outputs(self) -> dict[str, Info]:
        """The outputs in order, then the states. This checks the program under the present bindings."""
        self._refresh(outputs=False)
        return self._handle.listing("output")

    @property
    @in_turn
    def device(self) -> str | None:
        """Where the program runs, `cpu` or `cuda:N`, once it has been prepared."""
        return self._handle.device()

    @functools.cached_property
    def _member_roles(self) -> dict[str, str]:
        return self._handle.member_roles()

    def _role_of(self, name: str) -> str:
        return self._member_roles.get(name.partition(".")[0], "input")

    def _before_reshaping(self) -> None:
        self._outputs_fit = False
        if self._last_outputs is None:
            outputs = self._handle.listing("output")
            self._last_outputs = {name: info for name, info in outputs.items() if info.role == "output"}

    # ---- Binding

    @in_turn
    def define(self, /, **values: int | str) -> None:
        """Sets sizes and type names, like `-D name=value`."""
        self._before_reshaping()
        for name, value in values.items():
            self._handle.define(name, value)

    @in_turn
    def bind(self, name: str, value: object) -> None:
        """Binds an input, a weight, a state or `group.member` to an array, a tensor, or numbers."""
        if not _memory.is_tensor(value):
            value = self._literal(name, value)
        self._bind_in_turn(name, self._role_of(name), value)

    def _literal(self, name: str, numbers: object) -> NDArray[Any]:
        declared = self.inputs.get(name)
        if declared is None or declared.dtype is None:
            raise UsageError(f"the program declares no tensor `{name}`; it has {', '.join(self.inputs)}")
        return _memory.literal(name, numbers, declared.dtype)

    @in_turn
    def bind_output(self, name: str, value: object) -> None:
        """Has an output written to an array or tensor of its type: of its shape, or flat and long enough."""
        self._bind_in_turn(name, "output", value)

    @in_turn
    def bind_file(self, path: PathLike, name: str | None = None) -> None:
        """Binds a group or one tensor from a file; with no name, every declared tensor that the file has."""
        self._before_reshaping()
        status = self._handle.attempt("tx_bind_file", encode(name), encode(path))
        if status == 0 and self._bindings:
            self._forget_what_a_file_gave(name)
        self._handle.report(status)

    def _forget_what_a_file_gave(self, name: str | None) -> None:
        names = (
            [name]
            if name
            else [each.name.decode() for each in self._handle.describe("input") if each.from_file]
        )
        groups = [each for each in names if name or self._role_of(each) == "state"]
        names += [member for _, member in self._bindings if member.partition(".")[0] in groups]
        for each in names:
            self._forget((False, each))
            self._turns.note_binding((False, each), changed=True)

    def _view(self, name: str, role: str, value: object) -> _memory.View:
        view = _memory.view(name, value, writable=role == "output")
        if not self._gpu_is_unknown:
            _check_gpu(name, view, self._streams.ordinal)
        if role == "state" and view.read_only and view.memory == _library.DEVICE:
            raise UsageError(f"`{name}` is a state, which a run writes, but its array is read-only")
        return view

    def _bind_in_turn(self, name: str, role: str, value: object) -> None:
        key = role == "output", name
        old = self._bindings.get(key)
        self._bind(name, role, value)
        self._turns.note_binding(key, changed=old is None or old.value is not value)

    def _bind(self, name: str, role: str, value: object) -> None:
        new = Binding(name, role, value, self._view(name, role, value))
        old = self._bindings.get(new.key)
        if role == "output":
            _check_output(self.outputs, name, new.view)
        elif old is None or (old.view.type, old.view.shape) != (new.view.type, new.view.shape):
            self._before_reshaping()
        status = self._handle.offer(name, new.view, output=role == "output")
        if status == 0:
            self._forget(new.key)
            self._bindings[new.key] = new
            if new.is_watched:
                self._watched[new.key] = new
            if new.is_filled_late:
                self._filled_late[new.key] = new
            self._streams.track(new.key, value if new.view.ordinal is not None else None)
        self._handle.report(status)

    def _forget(self, key: _Key) -> None:
        old = self._bindings.pop(key, None)
        if old is not None and self._running and self._streams.frees_out_of_order(key):
            self._replaced.append(old)
        self._watched.pop(key, None)
        self._filled_late.pop(key, None)
        self._streams.track(key, None)

    def _refresh(self, *, outputs: bool) -> None:
        """Binds again those inputs, or those outputs, that have changed under the library's feet."""
        stale = [each for key, each in self._watched.items() if key[0] == outputs and not each.refresh()]
        for each in stale:
            self._bind(each.name, each.role, each.value)
        if stale and any(each.role == "weights" for each in stale):
            self._read_again(self._live_weights())

    def _live_weights(self) -> list[Binding]:
        return [each for each in self._watched.values() if each.is_live_weight]

    def _read_again(self, weights: list[Binding]) -> None:
        """Those on the GPU are read in place, so one is enough to make all one-time work due."""
        for each in [each for each in weights if not each.on_gpu] or weights[:1]:
            self._handle.report(self._handle.offer(each.name, each.view))

    def _bring_up_to_date(self) -> None:
        self._refresh(outputs=False)
        self._refresh(outputs=True)
        if self._outputs_fit:
            return
        bound = [each for each in self._bindings.values() if each.role == "output"]
        outputs = self._handle.listing("output") if bound else {}
        for each in bound:
            _check_output(outputs, each.name, each.view)
        self._outputs_fit = True

    # ---- Several GPUs

    @in_turn
    def make_id(self, *, across_hosts: bool = False) -> bytes:
        """For rank 0: the secret that all ranks join with. By default they listen on loopback alone."""
        made = ctypes.create_string_buffer(_library.ID_BYTES)
        self._handle.call("tx_make_id", across_hosts, made)
        return made.raw

    def _join(self, function: str, *arguments: object) -> None:
        self._before_reshaping()
        self._handle.call(function, *arguments)
        self._gpu_is_unknown = not self._names_its_gpu and (
            self.ranks > 1 or function == "tx_join_communicator"
        )

    @in_turn
    def join(self, rank: int, count: int, id: bytes | None) -> None:
        """Makes the program that rank among `count`. With no id it gives shapes, but does not run."""
        if id is not None and not (isinstance(id, bytes) and len(id) == _library.ID_BYTES):
            raise UsageError("the id must be the bytes that `make_id` gave")
        self._join("tx_join", rank, count, id)

    @in_turn
    def join_launcher(self) -> None:
        """Joins by the environment of torchrun, mpirun or srun, if the process was started by one."""
        self._join("tx_join_launcher")

    @in_turn
    def join_communicator(self, address: int) -> None:
        """Joins with the rank, the count and the GPU of an `ncclComm_t`."""
        self._join("tx_join_communicator", address)

    @in_turn
    def join_group(self, group: object = None) -> None:
        """Joins the ranks of a `torch.distributed` process group, all of which must call this."""
        distributed = importlib.import_module("torch.distributed")
        rank, count = distributed.get_rank(group), distributed.get_world_size(group)
        if rank < 0:
            raise UsageError("this process is not in the group")
        hosts: list[object] = [None] * count
        distributed.all_gather_object(hosts, socket.gethostname(), group)
        sent: list[bytes | Error | None] = [None]
        try:
            sent[0] = self.make_id(across_hosts=len(set(hosts)) > 1) if rank == 0 and count > 1 else None
        except Error as error:  # which all raise, or the others would wait
            sent[0] = error
        first = 0 if group is None else distributed.get_global_rank(group, 0)
        distributed.broadcast_object_list(sent, first, group)
        if isinstance(sent[0], Error):
            raise sent[0]
        self.join(rank, count, sent[0])

    def _place(self) -> tuple[int, int]:
        rank, count = ctypes.c_int(), ctypes.c_int()
        self._handle.call("tx_rank", rank, count)
        return rank.value, count.value

    @property
    @in_turn
    def rank(self) -> int:
        """0 if the program has not joined."""
        return self._place()[0]

    @property
    @in_turn
    def ranks(self) -> int:
        """How many there are."""
        return self._place()[1]

    def _learn_gpu(self) -> None:
        self._handle.call("tx_prepare")
        own = self._streams.ordinal = _ordinal(self._handle.device())
        for each in self._bindings.values():
            _check_gpu(each.name, each.view, own)
        self._gpu_is_unknown = False

    # ---- Running

    @in_turn
    def prepare(self) -> None:
        """Compiles, tunes and allocates for the present bindings. A run does this itself if need be."""
        self._bring_up_to_date()
        if self._gpu_is_unknown:
            self._learn_gpu()
        else:
            self._handle.call("tx_prepare")

    @in_turn
    def save(self, path: PathLike) -> None:
        """Compiles and tunes every variant for the present shapes, into a file that `compile_file` opens."""
        self._refresh(outputs=False)
        self._handle.call("tx_save", encode(path))

    def _renew_weights(self, stream: Stream) -> None:
        """Has the library read again those that may have changed with no sign of it.

        So may any on the GPU, between the replays of a graph. Where one changes, so may the rest: PyTorch
        does not count the updates of a batch norm's statistics.
        """
        weights = self._live_weights()
        if weights and self._streams.is_being_captured(stream):
            self._read_again([each for each in weights if each.on_gpu])
        elif any(each.changes_unseen for each in weights):
            self._read_again(weights)

    @in_turn
    def launch(self, stream: Stream = None) -> None:
        """Starts a run, by default on the current stream of the framework whose GPU arrays are bound.

        With all tensors on the device, a prepared run can be captured in a CUDA graph.
        """
        self._turns.check_launch()
        self._bring_up_to_date()
        if self._gpu_is_unknown:
            self._learn_gpu()
        for each in self._watched.values():
            each.check_writable()
        stream = self._streams.for_launch(stream)
        self._renew_weights(stream)
        status = self._handle.attempt("tx_launch", handle_of(stream))
        for key, each in list(self._watched.items()):
            each.note_launch(stream, started=status == 0)
            if not each.is_watched:
                del self._watched[key]
        if status == 0:
            self._turns.note_launch()
            self._running = True
            self._last_outputs = None
        self._handle.report(status)

    @in_turn
    def wait(self, stream: Stream = None) -> None:
        """Waits for the stream, and raises the range error of any run since the last wait."""
        for handle in self._streams.for_wait(stream):
            self._handle.wait(handle)
        self._running = False
        self._replaced.clear()

    @in_turn
    def run(self, stream: Stream = None) -> None:
        """Launches, then waits."""
        self.launch(stream)
        self.wait(stream)

    def _check_outputs(self, names: list[str]) -> None:
        """That they hold what this thread's last run gave them."""
        self._turns.check_fetch()
        for name in names:
            bound = self._watched.get((True, name))
            if bound is not None and not bound.refresh():
                raise UsageError(
                    f"the tensor for `{name}` has moved since it was bound; run the program again"
                )

    @in_turn
    def fetch(self, name: str) -> NDArray[Any]:
        """A copy of an output of the last run, or of a state."""
        self.wait()
        if self._role_of(name) == "state":
            self._refresh(outputs=False)
        else:
            self._check_outputs([name])
        last = self._last_outputs or {}
        dtype, shape = _find_output(last if name in last else self._handle.listing("output"), name)
        array = np.empty(shape, _memory.numpy_type(dtype))
        self._handle.call("tx_fetch", encode(name), array.ctypes.data, array.nbytes)
        return array

    @in_turn
    def write_file(self, path: PathLike, name: str | None = None) -> None:
        """Writes an output, a state or a group; with no name, every state, for `bind_file`."""
        self.wait()
        self._refresh(outputs=False)
        if name is not None and self._role_of(name) != "state":
            self._check_outputs([each for _, each in self._watched if name in (each, each.partition(".")[0])])
        self._handle.call("tx_write_file", encode(name), encode(path))

    @in_turn
    def close(self) -> None:
        """Frees the program now, and not when it is collected."""
        self._handle.close()
        self._bindings, self._watched, self._filled_late, self._replaced = {}, {}, {}, []
        self._streams.clear()

    def __enter__(self) -> "Program":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a tx.Program cannot be copied or pickled; compile it again, or `save` it")


def compile(
    source: str,
    *,
    device: str = "auto",
    tune: Tune = "quick",
    tf32: bool = False,
    memory_limit: int | None = None,
    timeout: float | None = None,
    cache_directory: PathLike | None = None,
    path: PathLike | None = None,
) -> Program:
    """Parses a program. `path` names the source in messages and anchors its imports."""
    text = source.encode()
    options = Options(device, tune, tf32, cache_directory, path, memory_limit, timeout)
    return Program(options, "tx_compile", text, len(text))


def compile_file(
    path: PathLike,
    *,
    device: str = "auto",
    tune: Tune = "quick",
    tf32: bool = False,
    memory_limit: int | None = None,
    timeout: float | None = None,
    cache_directory: PathLike | None = None,
) -> Program:
    """Parses the program in a file, or opens one that was saved."""
    options = Options(device, tune, tf32, cache_directory, None, memory_limit, timeout)
    return Program(options, "tx_compile_file", encode(path))


def version() -> str:
    """The version of the library in use."""
    return str(_library.load().tx_version().decode())
