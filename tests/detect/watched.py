"""Running a watch in the test's own process, while a thread feeds it."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from queue import Queue

from narw_tf.detect import watching
from narw_tf.recordings import arrivals


def wait_for(condition, limit_s=60):
    deadline = time.monotonic() + limit_s
    while time.monotonic() < deadline:
        with suppress(FileNotFoundError, PermissionError):
            if condition():
                return
        time.sleep(0.02)
    raise TimeoutError


def watching_in_process(detect, feed, monkeypatch, **settings):
    """Call `feed(output folder)` once the watch has begun, and send SIGTERM when it returns."""
    monkeypatch.setattr(watching, "POLL_S", 0.02)
    monkeypatch.setattr(arrivals, "STEADY_S", 0.05)
    begun, begin, is_running = Queue(), watching.Watcher.begin, True

    def noting(self, *arguments):
        begin(self, *arguments)
        begun.put(self.scan.folder)

    def feed_and_stop():
        if folder := begun.get():
            try:
                feed(folder)
            finally:
                if is_running:
                    signal.raise_signal(signal.SIGTERM)

    with ThreadPoolExecutor(1) as pool, monkeypatch.context() as patch:
        patch.setattr(watching.Watcher, "begin", noting)
        feeding = pool.submit(feed_and_stop)
        try:
            folder = detect(watch=True, **settings)
        finally:
            is_running = False
            begun.put(None)
        feeding.result()
    return folder
