"""What a finished job hands back."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from narw_tf.output_folder import METRICS_FILE


@dataclass(frozen=True)
class Result:
    """The output folder of a job, and the content of its `metrics.json`."""

    output_dir: Path
    metrics: dict[str, Any]


def read_result(output_dir: Path) -> Result:
    return Result(output_dir, json.loads((output_dir / METRICS_FILE).read_bytes()))
