"""What only a GPU can show of the loops that it repeats by itself."""

from tests.long_loop import interrupt_a_long_loop


def test_an_interrupt_ends_a_long_loop(gpu):
    interrupt_a_long_loop(gpu)
