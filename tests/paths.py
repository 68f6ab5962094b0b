"""Where the source tree and the build under test are."""

import os
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TX_BUILD", TOP / "build")).resolve()
