"""What only a GPU can show of the loops that it repeats by itself."""

from tests.long_loop import interrupt_a_long_loop

SOURCE = """size BOUND = 100
input x: f32[1024]
for t < BOUND while t < 50 { y[i < 1024] = cumsum[i](x[1023 - i]); x = sin(y) }
output x"""


def test_an_interrupt_ends_a_long_loop(gpu):
    interrupt_a_long_loop(gpu)


def test_the_time_does_not_go_by_the_bound(gpu):
    near, far = (gpu.json(SOURCE, f"-DBOUND={n}", "--tune", "off", "--bench")["run_us"] for n in (100, 10**6))
    assert far < 2 * near
