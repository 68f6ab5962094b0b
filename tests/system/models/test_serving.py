"""examples/serve.c on a small random Llama."""

import re
import subprocess

import numpy as np
import pytest

import tx
from tests.paths import BUILD
from tests.system.models.test_models import (
    EXAMPLES,
    HEAD,
    LAYERS,
    VOCABULARY,
    link_example,
    llama_shapes,
    save_checkpoint,
)

MODEL = (EXAMPLES / "serve.tx", "model.safetensors", "-DF=f32", f"-DE={HEAD}", f"-DL={LAYERS}")
SMALL = ("--users", 4, "--chunk", 8, "--context", 48, "--cache", 112)
SAMPLING = {"temperature": 0.0, "top_k": 0, "top_p": 1.0, "seed": 0}

pytestmark = pytest.mark.filterwarnings("ignore::tx.Note")


@pytest.fixture
def serve(tcc):
    save_checkpoint(llama_shapes())
    return type(tcc)(tcc.folder, BUILD / "examples/serve", *MODEL, "--device", "cpu", *SMALL)


def random_requests(count, longest, sampling=True):
    random, requests = np.random.default_rng(0), []
    for number in range(count):
        length = int(random.integers(1, longest))
        settings = {"count": int(random.integers(1, min(9, longest + 1 - length) + 1))}
        if sampling and number % 2:
            settings |= {
                "temperature": 0.9,
                "seed": number,
                "top_k": number % 3 * 5,
                "top_p": 0.8 if number % 4 == 1 else 1.0,
            }
        requests.append((random.integers(0, VOCABULARY, length).tolist(), settings))
    return requests


def lines_of(requests):
    return "".join(
        " ".join([*map(str, prompt), *(f"{key}={value}" for key, value in settings.items())]) + "\n"
        for prompt, settings in requests
    )


def answers(done):
    pairs = [line.split(":", 1) for line in done.stdout.splitlines()]
    assert len(pairs) == len(dict(pairs))
    return {int(number): text.strip() for number, text in pairs}


def alone(requests):
    """By llama.tx, which has no pages and no batch."""
    expected = {}
    with tx.compile_file(EXAMPLES / "llama.tx", device="cpu") as program:
        program.define(F="f32", E=HEAD, L=LAYERS, S=64)
        program.bind_file("model.safetensors", "model")
        for number, (prompt, settings) in enumerate(requests, 1):
            made = []
            for name, default in SAMPLING.items():
                program.bind(name, settings.get(name, default))
            while len(made) < settings["count"]:
                program.bind("tokens", made[-1:] or prompt)
                program.bind("pos", len(prompt) + len(made) - 1 if made else 0)
                program.run()
                made.append(int(program.fetch("token")))
            expected[number] = " ".join(map(str, made))
    return expected


def test_a_request_gets_the_tokens_that_it_gets_alone(serve):
    """The cache has room for few of them, so they wait, and get pages that others had."""
    requests = random_requests(40, 48)
    done = serve.run(None, input=lines_of(requests))
    assert answers(done) == alone(requests)
    assert list(answers(done)) != sorted(answers(done))  # they were under way together
    assert "answered 40 requests and refused 0; 7 of 7 pages are free" in done.stderr
    assert f"prefilled {sum(len(prompt) for prompt, _ in requests)} tokens at" in done.stderr
    assert f"decoded {sum(settings['count'] - 1 for _, settings in requests)} tokens at" in done.stderr
    assert re.search(r"the first token took [\d.]+ ms on average", done.stderr)


def test_so_it_does_on_the_simulator(serve):
    requests = random_requests(8, 24)
    sizes = ("--users", 4, "--chunk", 2, "--context", 32, "--cache", 96)
    on_gpu = type(serve)(serve.folder, link_example("serve", serve.folder), *MODEL, *sizes)
    done = on_gpu.run(None, "--device", "cuda", "--tune", "off", input=lines_of(requests))
    assert answers(done) == alone(requests)


def test_a_text_ends_with_its_stop_token(serve):
    made = answers(serve.run(None, input="1 temperature=1"))[1].split()
    assert len(made) == 20
    for place in (0, 6):
        stopped = answers(serve.run(None, input=f"1 temperature=1 stop={made[place]}"))
        assert stopped[1].split() == made[: made.index(made[place]) + 1]


REFUSED = {
    "1 count=49": "it needs room for 49 tokens, and --context allows 48",
    "1 2 count=2147483647": "it needs room for 2147483648 tokens",
    "count=3": "there is no prompt",
    f"1 {VOCABULARY}": f"`{VOCABULARY}` is not a setting, or a token of this model",
    "-1": "`-1` is not a setting",
    "1 %s%n": "`%s%n` is not a setting",
    "1\0 2": "`1?` is not a setting",
    "1 count=0": "`count=0` is not a count",
    "1 temperature=nan": "is not a temperature",
    "1 top_p=1.5": "is not a probability",
    "1 top_k=-2": "is not a count",
    "1 seed=": "is not a seed",
    f"1 stop={VOCABULARY}": "is not a token",
}


def test_a_bad_request_is_refused_and_the_others_go_on(serve):
    good = [([1], {"count": 48})]
    done = serve.run(None, input="".join(f"{line}\n" for line in REFUSED) + lines_of(good))
    found = answers(done)
    for number, message in enumerate(REFUSED.values(), 1):
        assert found[number].startswith("error: ") and message in found[number]
    assert found[len(REFUSED) + 1] == alone(good)[1]
    assert "--cache allows 16" in serve.run(None, "--cache", 16, input="1 count=17").stdout


def test_a_file_reads_the_same_however_it_was_saved(serve):
    plain = answers(serve.run(None, input="5 6 count=3\n\n7 count=2\n"))
    assert sorted(plain) == [1, 3]
    assert answers(serve.run(None, input="\ufeff5, 6\tcount=3\r\n \r\n7 count=2")) == plain


def test_an_answer_does_not_wait_for_the_next_request(serve):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(serve.argv(None), **pipes) as server:
        for number in (1, 2):
            print("5 6 count=3", file=server.stdin, flush=True)
            assert server.stdout.readline().startswith(f"{number}: ")
    assert server.returncode == 0


def test_endless_requests_are_answered_as_they_come(serve):
    with subprocess.Popen(["yes", "5 count=2"], stdout=subprocess.PIPE) as writer:
        with subprocess.Popen(serve.argv(None), stdin=writer.stdout, stdout=subprocess.PIPE) as server:
            numbers = [int(server.stdout.readline().split(b":")[0]) for _ in range(50)]
            server.kill()
        writer.kill()
    assert numbers == list(range(1, 51))


def peak_memory(serve, requests):
    """In kB, once all are answered."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(serve.argv(None), **pipes) as server:
        peaks = []
        for first in range(0, len(requests), 100):
            print(lines_of(requests[first : first + 100]), end="", file=server.stdin, flush=True)
            assert all("error" not in server.stdout.readline() for _ in range(100))
            with open(f"/proc/{server.pid}/status") as status:
                peaks.append(int(re.search(r"VmHWM:\s*(\d+)", status.read())[1]))
        return peaks, server.communicate()[1]


def test_ten_thousand_requests_leak_no_page_and_no_memory(serve):
    save_checkpoint(llama_shapes(width=2 * HEAD, hidden=8, layers=1))
    tiny = type(serve)(serve.folder, *serve.words, "-DL=1")
    peaks, report = peak_memory(tiny, random_requests(10000, 20, sampling=False))
    assert "answered 10000 requests and refused 0; 7 of 7 pages are free" in report
    assert peaks[-1] - peaks[9] < 100  # a leak of one small block for each request would take 280 kB
