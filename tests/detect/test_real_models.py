"""Scans with Keras models: plain, killed and resumed, and on Dask."""

import signal
import subprocess
import sys
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

import narw_tf
from narw_tf.scan import updating
from tests.detect.tones import audio, rows, write
from tests.support import python, untrained_model

pytestmark = pytest.mark.slow

FILES = 40
KILLED_AT_THE_FIFTH_FILE = """
import os, signal, sys
from narw_tf.detect import __main__ as detect
from narw_tf.scan import updating
save, updating.SAVE_EVERY_S = updating._save, 0
def save_or_die(scan, *rest):
    if len(scan.states) == 4:
        scan.database.execute("DELETE FROM scores")  # A transaction that never ends.
        os.kill(os.getpid(), signal.SIGKILL)
    save(scan, *rest)
updating._save = save_or_die
detect.main(sys.argv)
"""


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    root = tmp_path_factory.mktemp("scan")
    for minute in range(FILES):
        write(root / f"data/20240501_00{minute:02d}00.wav", audio(60, [0, 30, 60], seed=minute))
    return {"paths": root / "data", "model": untrained_model(root / "m.keras"), "threshold": 0}


def scan(folder, **settings):
    narw_tf.scan_recordings(narw_tf.DetectConfig(output_dir=folder, **settings))
    return (folder / "detections.csv").read_bytes()


@pytest.fixture(scope="module")
def plain(settings, tmp_path_factory):
    table = scan(tmp_path_factory.mktemp("plain"), **settings)
    assert table.count(b"\n") > FILES
    return table


@pytest.mark.parametrize(("backbone", "knn"), [("compact", False), ("resnet18", True)])
def test_a_peaks_score_is_the_models_for_a_window_near_it(tmp_path, data, backbone, knn):
    seconds = 150 if backbone == "compact" else 20
    samples = audio(seconds, range(5, seconds, 10), rate_hz=1000).astype(np.float32)
    write(data / "a.wav", samples, 1000, subtype="FLOAT")
    path = untrained_model(tmp_path / "m.keras", backbone, knn)
    scan(tmp_path / "out", paths=data, model=path, threshold=0)
    found, model = rows(tmp_path / "out/detections.csv"), narw_tf.load_model(path)
    starts = np.arange(0, len(samples) - 1999, 96 if backbone == "compact" else 500)
    for row in found[0], found[len(found) // 2], found[-1]:
        near = starts[abs(starts / 1000 - float(row["start"])) <= 2]
        scores = np.asarray(model(samples[near[:, None] + np.arange(2000)]))[:, 1]
        assert np.abs(scores - float(row["score"])).min() < 1e-4


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_killed_scan_resumes_to_the_same_table(settings, plain, tmp_path, saved):
    flags = [settings["paths"], f"--model={settings['model']}", f"--output_dir={tmp_path}"]
    assert python("-c", KILLED_AT_THE_FIFTH_FILE, *flags).returncode == -signal.SIGKILL
    assert not (tmp_path / "detections.csv").exists()
    assert scan(tmp_path, **settings) == plain
    assert len(saved) == FILES - 4


def test_dask_gives_the_same_table_though_a_busy_worker_is_killed(
    settings, plain, tmp_path, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with ExitStack() as stack:
        cluster = stack.enter_context(
            distributed.LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **loopback)
        )
        workers = {}
        for name in "first", "second":
            command = [sys.executable, "-m", "distributed.cli.dask_worker", "--no-nanny"]
            command += [cluster.scheduler_address, f"--name={name}", "--nthreads=1"]
            command += ["--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--no-dashboard"]
            command += [f"--local-directory={tmp_path / name}"]
            workers[name] = stack.enter_context(subprocess.Popen(command))
            stack.callback(workers[name].kill)
        client = stack.enter_context(distributed.Client(cluster, set_as_default=False))
        client.wait_for_workers(2, timeout=120)
        killed, save = [], updating._save

        def kill_then_save(*arguments):
            busiest = max(list(cluster.scheduler.workers.values()), key=lambda w: len(w.processing))
            if not killed and (tasks := len(busiest.processing)):
                killed.append(tasks)
                workers[busiest.name].kill()
            save(*arguments)

        monkeypatch.setattr(updating, "_save", kill_then_save)
        monkeypatch.setattr(updating, "SAVE_EVERY_S", 0)
        monkeypatch.setattr(updating, "_MIN_TASK_S", 0)
        assert scan(tmp_path / "out", scheduler=cluster.scheduler_address, **settings) == plain
        assert killed and len(cluster.scheduler.workers) == 1


def test_a_file_that_kills_its_workers_costs_only_itself(detect, data, monkeypatch):
    distributed = pytest.importorskip("distributed")
    for seed, name in enumerate("abc"):
        write(data / f"{name}.wav", audio(10, [5], seed=seed))
    submit, deaths = distributed.Client.submit, ["a.wav", "b.wav", "b.wav"]

    def die(*_):
        raise distributed.KilledWorker("scan", SimpleNamespace(address="gone"), 3)

    def submit_or_die(client, function, task, *rest, **options):
        name = not isinstance(task, bytes) and task.run.parts[0].source.name
        if name in deaths:  # a.wav only shared its worker with b.wav.
            deaths.remove(name)
            function = die
        return submit(client, function, task, *rest, **options)

    monkeypatch.setattr(distributed.Client, "submit", submit_or_die)
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"}
    with distributed.LocalCluster(n_workers=1, processes=False, **loopback) as cluster:
        folder = detect(scheduler=cluster.scheduler_address)
    assert [row["status"] for row in rows(folder / "effort.csv")] == ["ok", "unreadable", "ok"]
    assert [row["status"] for row in rows(detect() / "effort.csv")] == ["ok"] * 3


def test_an_address_that_is_none_is_a_users_mistake(settings, tmp_path):
    pytest.importorskip("distributed")
    with pytest.raises(narw_tf.InputError, match="no Dask scheduler answers"):
        scan(tmp_path, scheduler="nonsense://127.0.0.1", **settings)
