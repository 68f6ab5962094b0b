"""Runs the command: in a process of its own, or, if it is a `*-batch` build, in one that the thread keeps.

A kept process has one program at a time, so a crash, a hang or a CUDA error is that program's. The next
program then gets a new process. Words before the command's name, such as compute-sanitizer's, start with it.
"""

import atexit
import contextlib
import os
import select
import shutil
import signal
import subprocess
import tempfile
import threading
import time
import weakref
from pathlib import Path

SOUND_STATUSES = (0, 1, 2, 4)  # after any other, the process is not to be trusted
CLOSING_SECONDS = 30

started, starting = weakref.WeakSet(), threading.Lock()


def kill(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def start(words, env, stdout, stderr):
    """In a session of its own, so that its children can be killed with it."""
    with starting:
        process = subprocess.Popen(
            words, env=env, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, start_new_session=True
        )
        started.add(process)
    return process


def kill_all():
    """Ctrl-C does not reach other sessions. No process starts after this."""
    starting.acquire()
    for process in list(started):
        if process.poll() is None:
            kill(process)


def text_of(path):
    return path.read_text(errors="replace")


class Worker:
    """A process of batch.c's."""

    def __init__(self, words, env):
        self.words, self.env = words, env
        self.folder = Path(tempfile.mkdtemp(prefix="tx-batch-"))
        self.requests, self.replies = self.pipe("requests"), self.pipe("replies")
        with open(self.folder / "log", "wb") as log:
            self.process = start([*words, "--serve", self.folder], env, log, log)

    def pipe(self, name):
        os.mkfifo(self.folder / name)
        return os.open(self.folder / name, os.O_RDWR)

    def request(self, arguments, env):
        changes = [f"{name}={value}" for name, value in env.items() - self.env.items()]
        words = [*changes, *(self.env.keys() - env.keys()), "", self.words[-1], *arguments]
        self.env = env
        (self.folder / "call").write_bytes(b"".join(os.fsencode(word) + b"\0" for word in words))
        for name in ("stdout", "stderr"):
            (self.folder / name).write_bytes(b"")
        os.write(self.requests, b".")

    def reply(self, timeout):
        """The program's status, or None if the process ends first."""
        began = time.monotonic()
        while not select.select([self.replies], [], [], 0.1)[0]:
            if self.process.poll() is not None:
                return None
            if timeout is not None and time.monotonic() - began > timeout:
                kill(self.process)
                raise subprocess.TimeoutExpired(self.words, timeout)
        return os.read(self.replies, 1)[0]

    def close(self):
        """What the process itself came to: a wrapper's verdict and words are here."""
        os.close(self.requests)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(CLOSING_SECONDS)
        kill(self.process)
        os.close(self.replies)
        log = text_of(self.folder / "log")
        shutil.rmtree(self.folder)
        return subprocess.CompletedProcess(self.words, self.process.returncode, "", log)


workers = {}  # by thread, then by words


def own_workers():
    return workers.setdefault(threading.get_ident(), {})


def run_kept(words, arguments, env, timeout):
    own = own_workers()
    worker = own.pop(words, None) or Worker(words, env)
    worker.request(arguments, env)
    try:
        status = worker.reply(timeout)
    except subprocess.TimeoutExpired:
        worker.close()
        raise
    stdout, stderr = text_of(worker.folder / "stdout"), text_of(worker.folder / "stderr")
    if status in SOUND_STATUSES:
        own[words] = worker
        return status, stdout, stderr
    ending = worker.close()
    return status or ending.returncode or -1, stdout, stderr + ending.stderr


def run_alone(words, env, timeout):
    with start(words, env, subprocess.PIPE, subprocess.PIPE) as process:
        try:
            output = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            kill(process)
            raise
    return process.returncode, *(said.decode(errors="replace") for said in output)


def is_batch(word):
    return Path(word).name in ("tcc-batch", "tcc-sim-batch")


def is_wrapped(words):
    return any(map(is_batch, words[1:]))


def run(words, env=None, timeout=None):
    """As subprocess.run does, with the output captured as text."""
    words, env = [str(word) for word in words], dict(os.environ if env is None else env)
    for count, word in enumerate(words, 1):
        if is_batch(word):
            return subprocess.CompletedProcess(
                words, *run_kept(tuple(words[:count]), words[count:], env, timeout)
            )
    return subprocess.CompletedProcess(words, *run_alone(words, env, timeout))


def close_wrapped():
    """Ends this thread's processes that have a wrapper, which gives its verdict only then."""
    own = own_workers()
    return [own.pop(words).close() for words in list(own) if len(words) > 1]


@atexit.register
def close_all():
    """A wrapper's complaint that nobody has asked for must still fail the run."""
    endings = [worker.close() for own in workers.values() for worker in own.values()]
    if complaints := [ending.stderr for ending in endings if ending.returncode]:
        print("FAILED: a process of many programs ended badly", *complaints, sep="\n", flush=True)
        os._exit(1)
