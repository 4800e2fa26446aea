import pytest

import narw_tf
from narw_tf.scan import scorer
from narw_tf.scan.store import Store
from tests.detect.tones import tone_scorer, write_facts


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def tone_model(tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "make_scorer", lambda model: tone_scorer())
    return write_facts(tmp_path / "tones.keras")


@pytest.fixture
def detect(tmp_path, data, tone_model):
    """Scans `data` with the stand-in model, and returns the output folder."""

    def call(out="out", **settings):
        settings = {"paths": data, "model": tone_model, "output_dir": tmp_path / out, **settings}
        return narw_tf.scan_recordings(narw_tf.DetectConfig(**settings)).output_dir

    return call


@pytest.fixture
def saved(monkeypatch):
    """The names of the files that get scanned."""
    names, save = [], Store.save

    def noting(self, recording, version, scanned):
        save(self, recording, version, scanned)
        names.append(recording.name)

    monkeypatch.setattr(Store, "save", noting)
    return names
