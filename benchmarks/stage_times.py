"""Each stage's time on the demo corpus and on ten times as much, to see how it grows.

To keep this short, both runs take the demo's trained backbone, train for a fortieth as long, decode
greedily, and run one case of each study. It needs about 15 GB of disk.
"""

import argparse
import json
import logging
import re
import tempfile
import time
from pathlib import Path

from espnet_geo.bin import cli
from espnet_geo.recipe.config import load_config
from espnet_geo.reports.table import Cell, ResultTable


class StageClock(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.seconds, self._stage, self._since = dict[str, float](), "", time.perf_counter()

    def emit(self, record: logging.LogRecord) -> None:
        passed, self._since = time.perf_counter() - self._since, time.perf_counter()
        self.seconds[self._stage] = self.seconds.get(self._stage, 0) + passed
        if re.match(r"Stage \d+", message := record.getMessage()):
            self._stage = message


def time_stages(backbone: Path, scale: float) -> dict[str, float]:
    demo, clock = load_config("demo").demo, StageClock()
    sizes = ("trained_region_recordings", "held_out_region_recordings")
    settings = {
        "extends": "demo",
        "demo": {name: round(scale * getattr(demo, name)) for name in sizes},
        "min_recordings": round(50 * scale),
        "finetuning": {"max_epoch": 1, "num_iters_per_epoch": 3},
        "adapter_training": {"max_epoch": 1, "num_iters_per_epoch": 20},
        "head": {"max_epoch": 3},
        "comparison": {"controls": False},
        "studies": {"by_default": True, "durations": [10], "radii_km": [25], "components": 2},
        "decoding": {"greedy": True},
    }
    with tempfile.TemporaryDirectory() as work:
        (config := Path(work, "config.yaml")).write_text(json.dumps(settings))
        logging.getLogger("espnet_geo").addHandler(clock)
        cli.main(["run", "--work_dir", work, "--config", str(config), "--backbone", str(backbone)])
        logging.getLogger("espnet_geo").removeHandler(clock)
    return clock.seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_dir", type=Path, help="after the demo")
    backbone = parser.parse_args().work_dir / "exp/demo/finetuned"
    _, usual, large = (time_stages(backbone, scale) for scale in (0.1, 1, 10))  # the first imports
    rows: list[list[Cell]] = [[s, usual[s], large[s], large[s] / usual[s]] for s in usual if s]
    print(ResultTable(["Seconds", "7 h", "70 h", "Ratio"], rows).markdown())


if __name__ == "__main__":
    main()
