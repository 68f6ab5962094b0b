"""An 8-bit float of a checkpoint has the same values whether or not it stays so in memory."""

import numpy as np
import pytest

from tests.system.models.test_families import safetensors, torch

VALUES = [1.125, 3.25, 448, 0.002, np.nan]
MEMBERS = {
    "f8e4m3": (torch.float8_e4m3fn, VALUES),
    "f8e5m2": (torch.float8_e5m2, [*VALUES, 1024, np.inf, -np.inf]),
}


@pytest.mark.parametrize("declared", ["bf16", "f32", *MEMBERS])
@pytest.mark.parametrize("stored", MEMBERS)
def test_another_reader_changes_nothing(sim, stored, declared):
    dtype, values = MEMBERS[stored]
    safetensors.save_file({"w": torch.tensor(values).to(dtype)}, sim.folder / "model.safetensors")
    source = f"weights model.*: {declared}; output y = f32({stored}(model.w))"
    sim.run(source, "-i", "model=model.safetensors", "-o", "y=alone.npy", "--check")
    sim.run(f"{source}; output z = model.w * 2", "-i", "model=model.safetensors", "-o", "y=shared.npy")
    np.testing.assert_array_equal(np.load("alone.npy"), np.load("shared.npy"))
