"""Values that change, move or are shared between a binding and a run, on the CPU and on the simulated GPU."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tx

DOUBLE = "input x: f32[M, N]\noutput y = 2 * x"
SCALE = "input x: f32 = 1\nweights w: f32[N]\noutput y = x * w"
COUNT = "state s: f32[2]\ns += 1"


def result(program, name="y"):
    program.run()
    return program.fetch(name).tolist()


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_launches_fill_their_own_host_outputs(anywhere):
    program, outputs = anywhere("input x: f32[N]\noutput y = x"), [np.zeros(n, np.float32) for n in (1, 1, 2)]
    for k, y in enumerate(outputs):
        program.bind("x", np.full_like(y, k + 1))
        program.bind_output("y", y)
        program.launch()
    program.wait()
    assert [y.tolist() for y in outputs] == [[1], [2], [3, 3]]


def awkward_arrays():
    unaligned = np.frombuffer(bytearray(17), np.float32, offset=1).reshape(2, 2)
    return (
        np.zeros((2, 2), np.float32).T,
        np.zeros((2, 4), np.float32)[:, ::2],
        np.zeros((2, 2), ">f4"),
        unaligned,
    )


def test_an_input_of_any_layout_is_read_by_each_run(anywhere):
    program = anywhere(DOUBLE)
    for x in awkward_arrays():
        program.bind("x", x)
        for first in (1, 5):
            x[:] = [[first, 2], [3, 4]]
            assert result(program) == [[2 * first, 4], [6, 8]]


@pytest.mark.parametrize("step", [1, 2])
def test_numpy_weights_are_read_by_the_first_run_alone(anywhere, step):
    program, w = anywhere(SCALE), np.zeros(2 * step, np.float32)[::step]
    program.bind("w", w)
    w[:] = 1
    assert result(program) == [1, 1]
    w[:] = 2
    assert result(program) == [1, 1]
    program.bind("w", w)
    assert result(program) == [2, 2]


def test_a_mask_is_never_dropped(anywhere):
    program, x = anywhere(DOUBLE), np.ma.masked_array(np.ones((1, 2), np.float32))
    program.bind("x", x)
    assert result(program) == [[2, 2]]
    x[0, 1] = np.ma.masked
    for wrong in (
        program.run,
        lambda: program.bind("x", x),
        lambda: program.bind("x", x.T),
        lambda: program.bind("x", [x[0]]),
        lambda: program.bind("x", [[1, np.ma.masked]]),
        lambda: program.bind_output("y", x),
    ):
        with pytest.raises(tx.UsageError, match="masked elements"):
            wrong()


@pytest.mark.parametrize("following", ["f16", "i32", "f64"])
def test_an_output_is_checked_again_after_a_definition(anywhere, following):
    program, y = anywhere("type E = f32\noutput y[i < 2] = E(i + 1)"), np.zeros(4, np.float32)
    program.bind_output("y", y)
    program.define(E=following)
    for wrong in (program.prepare, program.run):
        with pytest.raises(tx.UsageError, match=rf"`y` is {following}\[2\], but its array is f32\[4\]"):
            wrong()
    program.define(E="f32")
    program.run()
    assert y.tolist() == [1, 2, 0, 0]


def test_an_output_is_checked_again_after_a_binding(anywhere, tmp_path):
    program = anywhere(DOUBLE)
    np.save(tmp_path / "x.npy", x := np.ones((3, 2), np.float32))
    for rebind in (lambda: program.bind("x", x), lambda: program.bind_file(tmp_path / "x.npy", "x")):
        program.bind("x", x.T)
        program.bind_output("y", np.zeros((2, 3), np.float32))
        program.run()
        rebind()
        with pytest.raises(tx.UsageError, match=r"`y` is f32\[3, 2\]"):
            program.run()


# ---- PyTorch


def test_a_tensor_is_followed_to_its_new_storage(anywhere, torch):
    program, x, y = anywhere(DOUBLE), torch.ones(2, 2), torch.zeros(2, 2)
    program.bind("x", x)
    program.bind_output("y", y)
    for k, move in enumerate(
        (
            lambda tensor: setattr(tensor, "data", torch.zeros(2, 2)),
            lambda tensor: tensor.set_(torch.zeros(2, 2)),
            lambda tensor: tensor.resize_(1 << 16).resize_(2, 2),
            lambda tensor: tensor.share_memory_(),
        )
    ):
        move(x), move(y)
        x.fill_(k + 2)
        program.run()
        assert y.tolist() == [[2 * k + 4] * 2] * 2
    x.data, y.data = torch.ones(1, 3), torch.zeros(1, 3)
    assert program.outputs["y"].shape == (1, 3) and result(program) == y.tolist() == [[2, 2, 2]]
    y.data = torch.zeros(1, 3)
    with pytest.raises(tx.UsageError, match="`y` has moved"):
        program.fetch("y")


@pytest.mark.parametrize("following", ["wait", "run"])
def test_an_output_may_move_between_the_launch_and_the_wait(anywhere, torch, following):
    program, y = anywhere(DOUBLE), torch.zeros(3)[1:]
    program.bind("x", [[1, 2]])
    program.bind_output("y", y)
    for move in (lambda: y.resize_(1 << 16).resize_(2), y.share_memory_):
        y.zero_()
        program.launch()
        move()
        getattr(program, following)()
        assert y.tolist() == [2, 4]


def test_an_output_may_lose_its_memory_before_the_wait(anywhere, torch):
    program, y = anywhere("output y[i < 2 ** 18] = 1.0"), torch.zeros(2**18)
    program.bind_output("y", y)
    program.launch()
    y.untyped_storage().resize_(0)
    program.wait()
    with pytest.raises(tx.UsageError, match="parted from its memory"):
        program.run()
    y.untyped_storage().resize_(4 * 2**18)
    program.run()
    assert y.sum() == 2**18


def test_a_tensor_that_no_longer_suits_is_refused(anywhere, torch):
    program = anywhere(DOUBLE)
    for spoil, reason in (
        (lambda module: module.half(), "declared as f32, but is bound to f16"),
        (lambda module: setattr(module.weight, "data", module.weight.data.T), "not dense"),
        (lambda module: module.weight.untyped_storage().resize_(0), "parted from its memory"),
    ):
        module = torch.nn.Linear(2, 2)
        program.bind("x", module.weight)
        program.run()
        spoil(module)
        with pytest.raises(tx.Error, match=reason):
            program.run()
    with pytest.raises(tx.UsageError, match="not dense"):
        program.bind("x", torch.eye(2).to_sparse())


def test_a_group_follows_its_module_to_another_type(anywhere, torch):
    program, module = anywhere("weights net.*\noutput y = 2 * net.bias"), torch.nn.Linear(1, 2)
    program.bind("net.bias", module.bias)
    program.run()
    module.half()
    assert result(program) == (2 * module.bias).tolist() and program.fetch("y").dtype == np.float16


def test_weights_that_change_in_place_are_read_again(anywhere, torch):
    program, w = anywhere(SCALE), torch.ones(2)
    program.bind("w", w)
    program.prepare()
    w += 1
    assert result(program) == [2, 2]
    w[1:].zero_()
    assert result(program) == [2, 0]


def test_unchanged_weights_are_not_read_again(anywhere, torch):
    program, w = anywhere(SCALE), torch.ones(2)
    program.bind("w", w)
    program.run()
    w.numpy()[:] = 2  # which PyTorch cannot count
    assert result(program) == [1, 1]


def test_weights_are_followed_where_the_version_counter_is_blind(anywhere, torch):
    program, w = anywhere(SCALE), torch.ones(2, requires_grad=True)
    program.bind("w", w)
    program.run()
    w.grad = torch.ones(2)
    torch.optim.SGD([w], lr=0.5, fused=True).step()
    assert result(program) == [0.5, 0.5]
    w.data.mul_(4)
    assert result(program) == [2, 2]
    with torch.inference_mode():
        program.bind("w", w := torch.ones(2))
        program.bind_output("y", torch.zeros(2))
        program.run()
        w += 2
        assert result(program) == [3, 3]


def test_a_frozen_parameter_is_followed(anywhere, torch):
    program, average = anywhere(SCALE), torch.nn.Parameter(torch.ones(2), requires_grad=False)
    program.bind("w", average)
    program.run()
    average.data.lerp_(torch.zeros(2), 0.25)
    assert result(program) == [0.75, 0.75]


@pytest.mark.parametrize("keep_vars", [True, False])
def test_a_batch_norms_statistics_are_followed(anywhere, torch, keep_vars):
    program, norm = anywhere("weights m.*\noutput y = m.running_mean * m.weight"), torch.nn.BatchNorm1d(2)
    for name, tensor in norm.state_dict(keep_vars=keep_vars).items():
        program.bind(f"m.{name}", tensor)
    program.run()
    norm(torch.ones(4, 2))
    assert result(program) == norm.running_mean.tolist() != [0, 0]


def test_a_run_counts_as_a_change_of_its_outputs(anywhere, torch):
    writer, reader, y = anywhere(SCALE), anywhere(SCALE), torch.zeros(2)
    writer.bind("w", [1, 2])
    writer.bind_output("y", y)
    reader.bind("w", y)
    assert result(reader) == [0, 0]
    loss = (torch.ones(2, requires_grad=True) * y).sum()
    writer.run()
    assert result(reader) == [1, 2]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_state_takes_only_its_first_value_from_the_host(anywhere, torch):
    program, s = anywhere(COUNT), torch.zeros(2)
    program.bind("s", s)
    s.data = torch.tensor([10.0, 20])
    assert program.fetch("s").tolist() == [10, 20] and result(program, "s") == [11, 21]
    s.data = torch.zeros(2)
    assert result(program, "s") == [12, 22]


@pytest.mark.parametrize(("name", "bound"), [(None, "w"), ("w", "w"), ("m", "m.w")])
def test_a_file_replaces_a_tensor_for_good(anywhere, torch, tmp_path, name, bound):
    declaration = "weights m.*" if name == "m" else "weights w: f32[2]"
    program = anywhere(f"{declaration}\ninput x: f32\noutput y = x * {bound}")
    np.savez(tmp_path / "w.npz", w=np.float32([3, 4]))
    program.bind(bound, w := torch.ones(2))
    program.bind("x", x := torch.ones(()))
    program.bind_file(tmp_path / "w.npz", name)
    w.data, x.data = torch.zeros(2), torch.tensor(2.0)
    assert result(program) == [6, 8]


# ---- Threads


def test_threads_take_turns(anywhere):
    program = anywhere(COUNT)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: result(program, "s"), range(400)))
    assert program.fetch("s").tolist() == [400, 400]


def test_no_thread_gets_the_result_of_another(anywhere):
    program, start = anywhere("input x: f32[N]\noutput y = x"), threading.Barrier(4)

    def work(k):
        start.wait()
        for _ in range(100):
            try:
                program.bind("x", np.full(3, k, np.float32))
                assert result(program) == [k] * 3
            except tx.UsageError as error:
                assert "another thread" in str(error)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_one_thread_may_hand_a_program_to_another(anywhere):
    program = anywhere(SCALE)
    program.bind("w", [1])
    program.run()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (program.bind("w", [2]), program.run())).result()
    assert program.fetch("y") == 2 and result(program) == [2]


def test_a_state_that_no_kernel_touches_is_zeros_until_one_does(simulator):
    source = """size N = 2 ** 18, T <= 2
        input x: f32[T]
        state kept: f32[N]
        if T == 2 { kept += x[0] }
        output y = 2 * x"""
    with tx.compile(source, device="cuda", tune="off", cache_directory="") as program:
        for x, expected in (([5], 0), ([1, 2], 1), ([5], 1), ([3, 4], 4)):
            program.bind("x", x)
            program.run()
            assert set(program.fetch("kept")) == {expected}


def test_a_state_that_no_kernel_touches_takes_no_gpu_memory(simulator):
    allocations = []
    for state in ("", "state idle: f32[1000]"):
        before = simulator.tx_test_call_count(b"cuMemAlloc")
        with tx.compile(f"{state}\noutput y = 1", device="cuda", tune="off", cache_directory="") as program:
            program.run()
        allocations.append(simulator.tx_test_call_count(b"cuMemAlloc") - before)
    assert allocations[0] == allocations[1] > 0
