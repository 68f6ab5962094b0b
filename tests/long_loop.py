"""Ctrl-C during a loop that would never end, on a real or a simulated GPU."""

import os
import signal
import subprocess
import time

from tests.paths import BUILD

SOURCE = """input limit: f32
x[i < 4] = f32(i) / 4
for t < 1000000000000000 while x[0] < limit { y[i < 4] = cumsum[i](x[3 - i]); x = sin(y) }
output x"""


def interrupt_a_long_loop(command):
    start = time.monotonic()
    command.run(SOURCE, "-i", "limit=0")
    getting_there = time.monotonic() - start
    with subprocess.Popen(
        command.argv(SOURCE, "-i", "limit=2"),
        cwd=command.folder,
        env={"TX_CACHE_DIR": str(BUILD / "cache"), **os.environ},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            time.sleep(1.5 * getting_there + 0.2)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == -signal.SIGINT
        finally:
            process.kill()
    command.run(SOURCE, "-i", "limit=0")  # the GPU is free again
