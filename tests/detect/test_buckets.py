"""URLs, against a real S3 server on loopback."""

import json
import os
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import fsspec
import numpy as np
import pytest

import narw_tf
from experiments import s3_server
from narw_tf import InputError
from narw_tf.detect.__main__ import main
from narw_tf.recordings import arrivals, storage, urls
from narw_tf.recordings.reading import read_spans
from narw_tf.scan import updating
from narw_tf.scan.results import read_results
from tests.detect.tones import audio, centres, rows, write
from tests.detect.watched import wait_for, watching_in_process

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def running_server(tmp_path_factory):
    if os.name == "nt":
        pytest.skip("the server is a Linux program")
    if not s3_server.PROGRAM.exists() and not os.environ.get("CI"):
        pytest.skip("`make s3-server` installs the server")
    with s3_server.running(tmp_path_factory.mktemp("s3")) as server:
        os.environ["AWS_MAX_ATTEMPTS"] = "1"
        yield server


@pytest.fixture
def server(running_server, monkeypatch):
    monkeypatch.setattr(urls, "_public_buckets", set())
    monkeypatch.setattr("narw_tf.logins._given", {})
    monkeypatch.setattr("s3fs.S3FileSystem.retries", 1)
    urls._excerpt_cache.cache_clear()
    return running_server


@pytest.fixture
def no_keys(server, monkeypatch):
    forget_clients = fsspec.get_filesystem_class("s3").clear_instance_cache
    for name in "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY":
        monkeypatch.delenv(name)
    forget_clients()
    yield
    forget_clients()


def write_series(data, count, ending="wav"):
    """Contiguous files of 10 s, with a call in each and one across each join."""
    whole = audio(10 * count, [t + dt for t in range(0, 10 * count, 10) for dt in (0.1, 5)])
    for n, part in enumerate(np.split(whole, count)):
        write(data / f"a b/20240501_00{n // 6:02d}{n % 6}0.{ending}", part)


def table(folder):
    return (folder / "detections.csv").read_bytes()


def statuses(folder):
    return [row["status"] for row in rows(folder / "effort.csv")]


def test_a_bucket_gives_the_tables_of_the_disk_and_is_not_read_again(server, detect, data, saved):
    write_series(data, 4)
    write(data / "b.flac", audio(20, [5, 15]))
    content = write(data / "cut.flac", audio(20, [5, 15], seed=1)).read_bytes()
    (data / "cut.flac").write_bytes(content[: len(content) // 2])
    (data / "junk.wav").write_text("not audio")
    write(data / ".hidden/c.wav", audio(5, [2]))
    url, disk = server.upload(data, "same"), detect("disk")
    bucket = detect(paths=url + "/")
    assert table(bucket) == table(disk) and len(centres(disk)) > 10
    assert statuses(bucket) == statuses(disk) == [*["ok"] * 5, "truncated", "unreadable"]
    assert rows(bucket / "effort.csv")[4]["path"] == "s3://same/data/b.flac"
    saved.clear()
    server.client.pipe("same/data/cut.flac", content)
    assert statuses(detect(paths=url))[5] == "ok" and saved == ["cut.flac"]
    assert len(centres(detect("one", paths=url + "/b.flac"))) == 2
    for wrong, problem in ("s3://same/dat", "does not exist"), ("s3://absent", "does not exist"):
        with pytest.raises(InputError, match=problem):
            detect("none", paths=wrong)


def test_a_server_that_stops_in_mid_scan_spoils_nothing(server, detect, data, monkeypatch):
    write_series(data, 24, "flac")
    url, save = server.upload(data, "stops"), updating._save

    def save_and_stop(*arguments):
        save(*arguments)
        server.stop()

    with monkeypatch.context() as patch, pytest.raises(InputError, match="cannot fetch s3://stops"):
        patch.setattr(updating, "_save", save_and_stop)
        try:
            detect(paths=url, keep_removed=True)
        finally:
            server.start()
    folder = detect(paths=url)
    assert table(folder) == table(detect("disk")) and set(statuses(folder)) == {"ok"}


@pytest.mark.parametrize("ending", ["wav", "flac", "ogg"])
def test_a_fetch_that_fails_within_a_file_is_no_damage(server, detect, data, monkeypatch, ending):
    write(data / f"a.{ending}", audio(60, [5, 55]))
    url, fetcher = server.upload(data, f"within-{ending}"), urls._fetcher

    def failing(url, key, size_bytes):
        def fetch(start, end):
            if start <= size_bytes // 2 < end:
                raise urls.FetchError("cannot fetch it; repeat")
            return fetcher(url, key, size_bytes)(start, end)

        return fetch

    with monkeypatch.context() as patch:
        patch.setattr(urls, "_STREAM_BLOCK_BYTES", (data / f"a.{ending}").stat().st_size // 5)
        patch.setattr(urls, "_fetcher", failing)
        folder = detect(paths=url)
    urls._excerpt_cache.cache_clear()  # It holds the failing fetcher.
    assert statuses(folder) == ["not_fetched"]
    assert json.loads((folder / "metrics.json").read_text())["faulty_files"] == 1
    assert statuses(detect(paths=url)) == ["ok"] and len(centres(folder)) == 2


def test_a_public_bucket_needs_no_keys_and_keys_in_a_url_stay_secret(
    server, no_keys, detect, data, tone_model, tmp_path, capsys
):
    write(data / "a.wav", audio(10, [5]))
    public, private = server.upload(data, "public"), server.upload(data, "private")
    allowed = {
        **{"Effect": "Allow", "Principal": "*", "Action": ["s3:GetObject", "s3:ListBucket"]},
        "Resource": ["arn:aws:s3:::public", "arn:aws:s3:::public/*"],
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [allowed]})
    server.client.call_s3("put_bucket_policy", Bucket="public", Policy=policy)
    assert len(centres(detect("public", paths=public))) == 1

    def run(login):
        flags = [f"--model={tone_model}", f"--output_dir={tmp_path / 'out'}", "--keep_removed"]
        return main(["detect", private.replace("//", f"//{login}"), *flags])

    logins = "", f"{s3_server.KEY}:dummy-wrong@", f"{s3_server.KEY}:{s3_server.SECRET}@"
    assert [run(login) for login in logins] == [2, 2, 0]
    assert "dummy" not in "".join(capsys.readouterr())
    assert not [p for p in (tmp_path / "out").rglob("*.*") if b"dummy" in p.read_bytes()]


def keys_for_one_prefix(server):
    """Keys that may list and read only what lies under s3://restricted/data/."""
    listing = {"Action": ["s3:ListBucket"], "Resource": ["arn:aws:s3:::restricted"]}
    listing["Condition"] = {"StringLike": {"s3:prefix": ["data/*"]}}
    reading = {"Action": ["s3:GetObject"], "Resource": ["arn:aws:s3:::restricted/data/*"]}
    statements = [{"Effect": "Allow", **rule} for rule in (listing, reading)]
    tokens = (
        pytest.importorskip("botocore.session")
        .get_session()
        .create_client(
            "sts",
            endpoint_url=server.endpoint,
            aws_access_key_id=s3_server.KEY,
            aws_secret_access_key=s3_server.SECRET,
        )
    )
    keys = tokens.assume_role(
        RoleArn="arn:aws:iam::0:role/any",
        RoleSessionName="test",
        Policy=json.dumps({"Version": "2012-10-17", "Statement": statements}),
    )["Credentials"]
    options = {"key": keys["AccessKeyId"], "secret": keys["SecretAccessKey"]}
    return {**options, "token": keys["SessionToken"]}


def test_every_listing_keeps_within_its_prefix(server, data, monkeypatch):
    for day in 1, 2:
        write(data / f"2024050{day}/2024050{day}_000000.wav", audio(10, [5]))
    root = storage.as_path(server.upload(data, "restricted"))
    monkeypatch.setitem(fsspec.config.conf, "s3", keys_for_one_prefix(server))
    with pytest.raises(InputError, match="PermissionError"):
        storage.entries(root.parent)
    first, second = storage.find_audio(root).values()
    assert storage.files_after(first, [root]) == [first, second]
    assert storage.files_after(first, [first]) == storage.files_after(first) == [first]
    assert list(storage.find_audio(storage.as_path(str(first))).values()) == [first]
    assert storage.may_fill(root / "later") and not storage.find_audio(
        root / "later", may_be_empty=True
    )
    storage.require_server(root / "gone.wav")


def test_a_signed_address_on_a_plain_web_server_is_read(detect, data, monkeypatch):
    write(data / "a.wav", audio(10, [5]))
    monkeypatch.setattr(urls, "_EXCERPT_BLOCK_BYTES", 10_000)
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append((self.path, "Authorization" in self.headers))

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=data)) as web:
        threading.Thread(target=web.serve_forever, daemon=True).start()
        folder = detect(paths=f"http://me:dummy@127.0.0.1:{web.server_port}/a.wav?sig=dummy")
        web.shutdown()
    assert table(folder) == table(detect("disk")) and set(asked) == {("/a.wav?sig=dummy", True)}
    assert not [path for path in folder.rglob("*.*") if b"dummy" in path.read_bytes()]


def test_an_excerpt_fetches_little_and_dates_fetch_nothing_else(server, detect, data):
    write(data / "20240501_000000.wav", audio(10, [5]))
    long = write(data / "20240502_000000.wav", np.tile(audio(10), 300))
    url = server.upload(data, "little")
    server.fetched_bytes = 0
    paths, starts = (storage.as_path(f"{url}/{long.name}"), long), [-1000, 10**6]
    assert np.array_equal(*(read_spans(p, starts, 6000, 1000, lambda *_: None) for p in paths))
    assert len(centres(detect(paths=url, end="2024-05-01"))) == 1
    assert server.fetched_bytes < long.stat().st_size / 10


def test_evaluate_and_stream_audio_take_urls(server, detect, data, tmp_path):
    write(data / "x/a.wav", audio(20, [5, 15]))
    (calls := tmp_path / "calls.csv").write_text("filename,start,end\nx/a.wav,4.5,5.5\n")
    url = server.upload(data, "others")
    given = {"detections": detect(), "annotations": calls}
    here, there = (
        narw_tf.evaluate_events(
            narw_tf.EvaluateEventsConfig(data=root, output_dir=tmp_path / out, **given)
        ).metrics
        for root, out in ((data, "here"), (url, "there"))
    )
    assert here == there and here["recordings"] == 1
    assert sum(map(len, narw_tf.stream_audio(f"{url}/x/a.wav"))) == 20_000


def test_workers_read_the_bucket_themselves(server, detect, data):
    distributed = pytest.importorskip("distributed")
    write_series(data, 2)
    url, options = (
        server.upload(data, "dask"),
        {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp://"},
    )
    with distributed.LocalCluster(n_workers=1, processes=False, **options) as cluster:
        assert table(detect(paths=url, scheduler=cluster.scheduler_address)) == table(
            detect("disk")
        )


def test_a_bucket_is_watched_and_its_removed_files_are_kept(server, detect, data, monkeypatch):
    monkeypatch.setattr(arrivals, "BUCKET_POLL_S", 0.05)
    write_series(data, 3)
    first, *others = sorted(data.rglob("*.wav"))
    server.client.mkdir("live")
    server.client.put(str(first), f"live/data/a b/{first.name}")

    def feed(folder):
        for count, path in enumerate([first, *others], 1):
            if count > 1:
                server.client.put(str(path), f"live/data/a b/{path.name}")
            wait_for(lambda count=count: len(statuses(folder)) == count)

    folder = watching_in_process(detect, feed, monkeypatch, paths="s3://live/data")
    server.client.rm(f"live/data/a b/{first.name}")
    assert table(detect(paths="s3://live/data", threshold=0.51)) == table(detect("disk"))
    kept = [recording.audio for recording in read_results(folder).recordings.values()]
    assert [storage.is_remote(path) for path in kept] == [False, True, True]
