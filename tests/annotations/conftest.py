import numpy as np
import pytest
import soundfile

from narw_tf.annotations.reading import load_annotations
from narw_tf.recordings.storage import find_audio


@pytest.fixture
def load(tmp_path):
    """Writes tables and 60 s recordings, and loads them. Rows come back as lists."""

    def load(tables, recordings=(), **options):
        if not isinstance(tables, dict):
            path, tables = tmp_path / "tables" / "calls.csv", {"calls.csv": tables}
        else:
            path = tmp_path / "tables"
        for name, content in tables.items():
            (file := tmp_path / "tables" / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        for name in recordings:
            (file := tmp_path / "audio" / name).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(file, np.zeros((60_000, 2)), 1000)
        found = load_annotations(
            [path],
            recordings=find_audio(tmp_path / "audio") if recordings else None,
            **dict.fromkeys(["timezone", "label_column", "label_map", "time_pattern"]) | options,
        )
        return found.rows.to_numpy().tolist(), " ".join(found.notes), found.listed

    return load
