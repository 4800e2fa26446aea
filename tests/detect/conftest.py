import pytest

import narw_tf
from narw_tf.models.windows import Grid
from narw_tf.scan import scorer, updating
from tests.detect.tones import GRID, GRID_WITH_CONTEXT, context_scorer, tone_scorer, write_facts


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture
def tone_model(tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "make_scorer", lambda model: tone_scorer())
    monkeypatch.setattr(Grid, "of", lambda model: GRID)
    return write_facts(tmp_path / "tones.keras")


@pytest.fixture
def detect(tmp_path, data, tone_model):
    """Scans `data` with the stand-in model, and returns the output folder."""

    def call(out="out", **settings):
        settings = {"paths": data, "model": tone_model, "output_dir": tmp_path / out, **settings}
        return narw_tf.scan_recordings(**settings).output_dir

    return call


@pytest.fixture
def saved(monkeypatch):
    """The names of the files that get scanned whole."""
    names, save = [], updating._save

    def noting(scan, due, *rest):
        save(scan, due, *rest)
        if due.target.is_new:
            names.append(due.file.recording.name)

    monkeypatch.setattr(updating, "_save", noting)
    return names


@pytest.fixture
def with_context(tone_model, monkeypatch):
    """Make the stand-in's scores depend on the audio up to 4.6 s on either side."""
    monkeypatch.setattr(Grid, "of", lambda model: GRID_WITH_CONTEXT)
    monkeypatch.setattr(scorer, "make_scorer", lambda model: context_scorer())
