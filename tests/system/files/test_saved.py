"""Saved programs, through the command. The format is also read and written here, from its documentation."""

import json
import os
import resource
import shutil
import struct
import subprocess
import zlib
from pathlib import Path

import numpy as np
import pytest

import tx
from tests.conftest import Command
from tests.paths import BUILD

MAGIC = b"\x89TXP\r\n\x1a\n"
VERSION_1 = Path(__file__).parent / "version1.txp"
ALONE = {"TX_SIM_NO_NVRTC": "1", "TX_CACHE_DIR": ""}
FILES = {
    "main.tx": """import "parts/scale.tx"
type E = f32
size T <= 6
size K = 1
input x: E[T]
weights w: E[2]
output y = scale(x, w[1]) * K
output total = sum[t, j](x[t] * w[j])""",
    "parts/scale.tx": 'import "../twice.tx"\ndef scale(x, w) = twice(x) * w # naïve "text" \\ %s',
    "twice.tx": 'import "parts/scale.tx"\ndef twice(x) = 2 * x',
}


def pack(manifest, kernels=b"", version=1, manifest_length=None):
    text = manifest if isinstance(manifest, bytes) else json.dumps(manifest).encode()
    lengths = (32 + len(text) + len(kernels), manifest_length or len(text))
    body = MAGIC + struct.pack("<IQQ", version, *lengths) + text + kernels
    return body + struct.pack("<I", zlib.crc32(body))


def unpack(whole):
    magic, version, length, manifest_length = struct.unpack_from("<8sIQQ", whole)
    assert (magic, version, length) == (MAGIC, 1, len(whole))
    assert whole[-4:] == struct.pack("<I", zlib.crc32(whole[:-4]))
    return json.loads(whole[28 : 28 + manifest_length]), whole[28 + manifest_length : -4]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """Tuned, and saved from sources that are then gone."""
    folder = tmp_path_factory.mktemp("sources")
    (folder / "parts").mkdir()
    for name, text in FILES.items():
        (folder / name).write_text(text)
    arguments = ("main.tx", "-D", "K=5", "-D", "T=3", "--tf32", "--save", "p.txp")
    done = Command(folder, BUILD / "tcc-sim", "--device", "cuda").run(None, *arguments)
    assert done.stdout.startswith("p.txp: 5 variants for sm_90, ") and done.stderr == ""
    contents = (folder / "p.txp").read_bytes()
    shutil.rmtree(folder)
    return contents


def given(contents, count=3):
    Path("p.txp").write_bytes(contents)
    return (None, "p.txp", "-i", f"x={list(range(count))}", "-i", "w=[1,3]")


def check(command, contents, *arguments, count=3, factor=30, **options):
    report = command.json(*given(contents, count), *arguments, **options)
    values = [output["first_values"] for output in report["outputs"]]
    assert values == [[factor * x for x in range(count)], [4 * sum(range(count))]]
    return report


def test_the_manifest_is_as_documented(whole):
    imports = ({"parts/scale.tx": 1}, {"../twice.tx": 2}, {"parts/scale.tx": 1})
    paths = ("main.tx", "parts/scale.tx", "parts/../twice.tx")
    files = [
        {"path": path, "text": text, "imports": names}
        for path, text, names in zip(paths, FILES.values(), imports, strict=True)
    ]
    assert unpack(whole)[0] == {"files": files, "definitions": {"K": "5"}, "tf32": True}


@pytest.mark.parametrize(
    ("size", "limit"),
    [("8GB", 8 * 10**9), ("1.5 gb", 15 * 10**8), ("512MiB", 2**29), ("2G", 2**31), ("4096", 4096)],
)
def test_a_memory_limit_is_saved_and_can_be_overridden(tcc, size, limit):
    tcc.run("output y = 1.5", "--memory", size, "--save", "p.txp")
    tcc.run(None, "p.txp", "--save", "same.txp")
    tcc.run(None, "p.txp", "--memory", "7kB", "--save", "other.txp")
    limits = [unpack(Path(name).read_bytes())[0]["memory_limit"] for name in ("same.txp", "other.txp")]
    assert limits == [limit, 7000]


@pytest.mark.parametrize("count", range(7))
def test_every_size_runs_with_no_nvrtc(sim, whole, count):
    report = check(sim, whole, "--tune", "full", "--check", count=count, env=ALONE)
    assert report["device"] == "cuda:0" and report["tune_ms"] == 0


def test_it_is_timed_and_saved_again_with_no_nvrtc(sim, whole):
    assert check(sim, whole, "--bench", env=ALONE)["run_us"] > 0
    sim.run(None, "p.txp", "--save", "p.txp", env=ALONE)
    assert Path("p.txp").read_bytes() == whole


def test_it_runs_on_a_machine_with_fewer_cores(sim, whole):
    if len(os.sched_getaffinity(0)) == 1:
        pytest.skip("this machine has one core")
    check(sim, whole, env=ALONE, preexec_fn=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]))


def test_the_chosen_schedules_are_kept(sim):
    source = "input x: f32[64, 256]\noutput y = softmax(x)"
    sim.run(source, "--schedule", 2, "--save", "p.txp")
    assert sim.json(None, "p.txp", "--check", env=ALONE)["kernels"][0]["schedule_number"] == 2


def test_sizes_multiply_but_for_those_that_cannot_run(sim):
    source = "size A <= 2\nsize B <= 4\ninput x: f32[A, B]\noutput y[a, b < B - 3] = x[a, b + 3]"
    assert "3 variants" in sim.run(source, "--save", "p.txp").stdout
    for x, y in (([[1, 2, 3, 4]], [4]), ([[1, 2, 3, 4], [5, 6, 7, 8]], [4, 8])):
        assert sim.json(None, "p.txp", "-i", f"x={x}", env=ALONE)["outputs"][0]["first_values"] == y
    many = "size A <= 99999\nsize B <= 99999\nsize C <= 99999\noutput y = A + B + C"
    assert "too many to save" in sim.error(1, many, "--save", "q.txp")


def test_other_shapes_are_compiled_or_refused(sim, whole):
    check(sim, whole, "-D", "K=1", factor=6)
    message = sim.error(3, *given(whole), "-D", "K=1", env=ALONE)
    assert "lacks the kernels" in message and "NVRTC was not found" in message


def test_another_gpu_rebuilds_it(sim, whole):
    other = {"TX_SIM_ARCH": "80"}
    assert check(sim, whole, env=other)["arch"] == "sm_80"
    assert "for sm_90, not sm_80, and NVRTC" in sim.error(3, *given(whole), env=ALONE | other)
    assert check(sim, whole, "--device", "auto", env=ALONE | other)["device"] == "cpu"


@pytest.mark.parametrize("other", [{"TX_TENSOR_CORES": "mma"}, {"TX_SIM_MULTIPROCESSORS": "1"}])
def test_kernels_are_never_taken_for_those_of_another_plan(sim, other):
    sim.run("input a: bf16[128, 64]\noutput y = a @ transpose(a)", "--save", "p.txp")
    assert "lacks the kernels" in sim.error(3, None, "p.txp", env=ALONE | other)
    sim.run(None, "p.txp", "--check", env=other)


def test_kernels_that_the_driver_rejects_are_rebuilt(sim, whole):
    rejecting = {"TX_SIM_FAIL": "cuModuleLoadData:1:200"}
    check(sim, whole, env=rejecting)
    assert "compiled again" in sim.run(*given(whole), env=rejecting).stderr
    assert "invalid kernel image" in sim.error(3, *given(whole), env=ALONE | rejecting)


def test_another_releases_kernels_and_fields_are_passed_over(sim, whole):
    manifest, kernels = unpack(whole)
    for other in (b"another layout" + kernels, kernels[:-9], kernels[:16] + bytes(240)):
        check(sim, pack(manifest | {"later": 1}, other))


def test_version_1_still_opens(tcc, sim):
    """Never write this file again: it stands for those that users have."""
    for command in (tcc, sim):
        check(command, VERSION_1.read_bytes())


def test_the_cpu_saves_the_source_alone(tcc):
    done = tcc.run("output y = 7", "--save", "p.txp")
    assert "no kernels" in done.stdout and "warning" in done.stderr
    with open("p.txp", "rb") as saved:
        assert tcc.json(None, "-", stdin=saved)["outputs"][0]["first_values"] == [7]


def test_it_can_be_saved_into_a_pipe(tcc):
    done = subprocess.run(tcc.argv("output y = 7", "--save", "/dev/stdout"), capture_output=True, check=True)
    assert unpack(done.stdout)[0]["files"][0]["text"] == "output y = 7"


def test_python_saves_and_opens(tcc):
    program = tx.compile("size N = 1\noutput y = N", device="cpu")
    program.define(N=4)
    with pytest.warns(tx.Note, match="no kernels"):
        program.save("p.txp")
    opened = tx.compile_file("p.txp", device="cpu")
    opened.run()
    assert opened.fetch("y") == 4


def test_a_prepared_program_is_saved_with_the_schedules_that_it_runs(tcc, simulator):
    """With no cache, a second search could choose others, which round differently."""
    source = "input x: f32[4, 3000]; output y = softmax(x)"
    with tx.compile(source, device="cuda", cache_directory="") as program:
        program.bind("x", x := np.random.default_rng(0).standard_normal((4, 3000), "f4"))
        program.run()
        expected = program.fetch("y")
        timings = simulator.tx_test_call_count(b"cuLaunchKernel")
        program.save("p.txp")
        assert simulator.tx_test_call_count(b"cuLaunchKernel") == timings > 1
    with tx.compile_file("p.txp", device="cuda", cache_directory="") as opened:
        opened.bind("x", x)
        opened.run()
        np.testing.assert_array_equal(opened.fetch("y"), expected)


def test_damage_is_refused_with_the_reason(tcc, whole):
    manifest = unpack(whole)[0]
    main = manifest["files"][0]
    for contents, reason in (
        (whole[:3], "truncated within its header"),
        (whole[:-1], f"truncated: it has {len(whole) - 1} bytes"),
        (whole + b"\n", "damaged: it has"),
        (whole.replace(b"\r\n", b"\n"), "copied as text"),
        (whole[:-99] + bytes([whole[-99] ^ 1]) + whole[-98:], "checksum is wrong"),
        (pack(manifest, version=2), "version 2 of the format"),
        (pack(manifest, manifest_length=2**64 - 1), "reaches beyond"),
        (pack(b"{"), "not JSON"),
        (pack([]), "`files`"),
        (pack(manifest | {"files": [{}]}), "`files`"),
        (pack(manifest | {"files": [main]}), "`imports`"),
        (pack(manifest | {"files": [main | {"imports": {"parts/scale.tx": -1}}]}), "`imports`"),
        (pack(manifest | {"files": [main | {"imports": {}}]}), "not saved with the program"),
        (pack(manifest | {"definitions": {"K": 5}}), "`definitions`"),
        (pack(manifest | {"definitions": {"\33x": "5"}}), "it defines `?x`"),
        (pack(manifest | {"definitions": {"K": "="}}), "it defines `K` as `=`"),
        (pack(manifest | {"definitions": {"K": str(2**63)}}), "it defines `K` as"),
        (pack(manifest | {"definitions": {"E": "\33"}}), "it defines `E` as `?`"),
        (pack(manifest | {"tf32": None}), "`tf32`"),
        (pack(manifest | {"memory_limit": "8GB"}), "`memory_limit`"),
    ):
        assert reason in tcc.error(1, *given(contents))


def test_a_failure_leaves_the_old_file(sim, whole):
    given(whole)
    call = ("input x: f32[8]\noutput y = x + 1", "--save", "p.txp")
    sim.error(3, *call, env={"TX_SIM_FAIL": "nvrtcCompileProgram:2", "TX_CACHE_DIR": ""})
    sim.error(1, "output y = z", "--save", "p.txp")

    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

    assert "cannot write p.txp" in sim.error(2, None, "p.txp", "--save", "p.txp", preexec_fn=limit_files)
    assert Path("p.txp").read_bytes() == whole


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ("--save program.tx", "not a saved program, so it is not replaced"),
        ("--save none/p.txp", "cannot write"),
        ("--save .", "cannot write"),
        ("--save p.npz", "model.txp"),
        ("--save p.txp --bench", "--bench"),
        ("--save p.txp --emit ir", "--emit"),
        ("--save p.txp -o y.npy", "-o"),
        ("--save p.txp --arch sm_80", "GPU present"),
    ],
)
def test_wrong_calls(sim, arguments, reason):
    assert reason in sim.error(2, "output y = 1", *arguments.split())
    assert Path("program.tx").read_text() == "output y = 1"
