"""A real S3 server on loopback, for tests and benchmarks. `make s3-server` installs it (MinIO).

Clients reach it through a relay, which can add latency and counts what they fetch.
"""

import os
import socket
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from unittest.mock import patch

PROGRAM = Path(__file__).parents[1] / ".venv-s3/bin/minio"
HOST, KEY, SECRET = "127.0.0.1", "dummy-key", "dummy/secret"


class Server:
    """Set `delay_s` to hold up each request. `fetched_bytes` and `requests` count up."""

    def __init__(self, folder: Path) -> None:
        self.delay_s, self.fetched_bytes, self.requests = 0.0, 0, 0
        self._folder, self._listener = folder, socket.create_server((HOST, 0))
        with socket.create_server((HOST, 0)) as free:
            self._port = free.getsockname()[1]
        self.endpoint = f"http://{HOST}:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def start(self) -> None:
        settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        settings |= dict.fromkeys(("MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"), "off")
        self._process = subprocess.Popen(
            [PROGRAM, "server", "--quiet", f"--address={HOST}:{self._port}", self._folder / "data"],
            env={"HOME": str(self._folder), "PATH": os.defpath, **settings},
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        for _ in range(600):
            with suppress(OSError):
                connection = HTTPConnection(HOST, self._port, timeout=5)
                connection.request("GET", "/minio/health/cluster")
                if connection.getresponse().status == 200:
                    return
            time.sleep(0.1)
        raise RuntimeError(f"{PROGRAM} does not answer")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()

    @property
    def client(self) -> Any:
        """A file system that goes past the relay, to fill buckets with."""
        import s3fs

        endpoint = f"http://{HOST}:{self._port}"
        return s3fs.S3FileSystem(key=KEY, secret=SECRET, endpoint_url=endpoint)

    def upload(self, folder: Path, bucket: str) -> str:
        """Copy a folder into a new bucket, and return the copy's URL."""
        self.client.mkdir(bucket)
        self.client.put(str(folder), f"{bucket}/{folder.name}", recursive=True, batch_size=16)
        return f"s3://{bucket}/{folder.name}"

    def close(self) -> None:
        self.stop()
        with self._listener, suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._relay, args=[client], daemon=True).start()

    def _relay(self, client: socket.socket) -> None:
        def answer() -> None:
            with suppress(OSError):
                while content := server.recv(2**20):
                    self.fetched_bytes += len(content)
                    client.sendall(content)
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

        with suppress(OSError), client, socket.create_connection((HOST, self._port)) as server:
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=answer, daemon=True).start()
            while content := client.recv(2**16):
                if content.startswith((b"GET ", b"HEAD ")):
                    self.requests += 1
                    time.sleep(self.delay_s)
                server.sendall(content)
            server.shutdown(socket.SHUT_RDWR)


@contextmanager
def running(folder: Path) -> Iterator[Server]:
    """Start a server, and give this process and its children no way to any other, nor real keys."""
    server = Server(folder)
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "FSSPEC_")) and not name.lower().endswith("_proxy")
    } | {
        "AWS_ENDPOINT_URL": server.endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        **dict.fromkeys(
            ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "FSSPEC_CONFIG_DIR"),
            str(folder / "nothing"),
        ),
    }
    with patch.dict(os.environ, environment, clear=True):
        import fsspec

        with patch.dict(fsspec.config.conf, clear=True):
            server.start()
            try:
                yield server
            finally:
                server.close()
