"""Files behind URLs, through fsspec, which is imported only when one is used."""

import io
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from datetime import datetime
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any, BinaryIO, NamedTuple, Self, TypeVar, cast
from urllib.parse import unquote

from narw_tf.errors import InputError
from narw_tf.logins import with_credentials, without_credentials, without_secrets

T = TypeVar("T")

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_STREAM_BLOCK_BYTES, _EXCERPT_BLOCK_BYTES = 2**22, 2**18
_PAGE_KEYS = 100

_public_buckets: set[str] = set()


class FetchError(InputError):
    """A URL gave no answer, or refused. That says nothing about the file behind it."""


class Stat(NamedTuple):
    """What a listing says of a file. `version` changes when it does; `modified_s` may be 0."""

    size_bytes: int
    version: str
    modified_s: float = 0


class Url(PurePosixPath):
    """A URL with as much of `Path` as the readers of audio use. It never holds credentials.

    Attributes:
        listed: The back end's own name for the file, and its state, if it comes from a listing.
    """

    listed: tuple[str, Stat] | None = None

    def __str__(self) -> str:
        return re.sub(r"^([a-z][a-z0-9+.-]+:/)(?!/)", r"\1/", super().__str__())

    def absolute(self) -> Self:
        return self

    resolve = expanduser = absolute

    def is_dir(self) -> bool:
        return not self.listed and bool(_ask(self, lambda fs, key: fs.isdir(key)))

    def is_file(self) -> bool:
        return self.exists() and not self.is_dir()

    def exists(self) -> bool:
        return bool(self.listed or _ask(self, _info))


def stat(url: Url) -> tuple[str, Stat]:
    """Return the back end's name for a file, and its state when it was listed, or else now."""
    return url.listed or _ask(url, lambda fs, key: (key, _stat(fs, fs.info(key))))


def find(root: Url) -> list[Url]:
    """List every file at or under a URL."""

    def listed(fs: Any, key: str) -> list[Url]:
        info = _info(fs, key) if root.suffix else None
        if info and info["type"] == "file" and info.get("mimetype") != "text/html":
            return [_child(root, key, fs, info)]
        # fsspec's own `find` would pass over a folder that it cannot list, as if it were empty.
        own_find = getattr(type(fs), "_find" if fs.async_impl else "find")
        strict = {"on_error": "raise"} if own_find.__module__.startswith("fsspec.") else {}
        try:
            found = fs.find(key, detail=True, **strict)
        except FileNotFoundError:
            if _info(fs, key):
                raise
            return []
        return [_child(root, key, fs, entry) for entry in found.values()]

    return _ask(root, listed)


def entries(folder: Url) -> list[Url]:
    """List the files and folders in a folder."""

    def listed(fs: Any, key: str) -> list[Url]:
        return [_child(folder, key, fs, entry) for entry in fs.ls(key, detail=True)]

    return [entry for entry in _ask(folder, listed) if entry != folder]


def next_to(url: Url, root: Url | None = None) -> list[Url]:
    """List a file and those that may have come since, without listing a whole archive.

    S3 can list from a name on, within `root` or else the file's folder: a policy may allow no more.
    Other back ends list the file's folder.
    """
    if not _is_s3(url):
        return [entry for entry in entries(url.parent) if entry.listed]
    prefix = "".join(f"{part}/" for part in (root or url.parent).parts[2:])

    def listed(fs: Any, key: str) -> list[Url]:
        bucket, _, name = key.partition("/")
        page = fs.call_s3(
            "list_objects_v2",
            Bucket=bucket,
            Prefix=name if root == url else prefix,
            StartAfter=name[:-1],
            MaxKeys=_PAGE_KEYS,
        )
        infos = (
            {**entry, "name": f"{bucket}/{entry['Key']}", "size": entry["Size"], "type": "file"}
            for entry in page.get("Contents", ())
        )
        files = (_child(Url(*url.parts[:2]), bucket, fs, info) for info in infos)
        return [file for file in files if file.listed]

    return _ask(url, listed)


def require_server(url: Url) -> None:
    """Raise FetchError if the server does not answer, whether or not the file is there."""

    def ask(fs: Any, key: str) -> None:
        # A refusal is an answer too, and may concern this file alone.
        with suppress(PermissionError):
            _info(fs, key)

    if _is_s3(url):
        _ask(url, ask)
    else:
        entries(url.parent)


def has_bucket(url: Url) -> bool:
    """Whether the bucket or server of a URL is there. Nothing outside the URL is listed."""
    if not _is_s3(url):
        return Url(*url.parts[:2]).exists()

    def listed(fs: Any, key: str) -> bool:
        bucket, _, prefix = f"{key}/".partition("/")
        try:
            fs.call_s3("list_objects_v2", Bucket=bucket, Prefix=prefix, MaxKeys=1)
        except FileNotFoundError:
            return False
        return True

    return _ask(url, listed)


@contextmanager
def open_url(url: Url, *, whole: bool) -> Iterator[BinaryIO]:
    """Open a file to read all of it, with read-ahead, or else to fetch little more than is read."""
    from fsspec.caching import BackgroundBlockCache

    key, state = stat(url)
    if whole:
        fetcher = _fetcher(url, key, state.size_bytes)
        cache = BackgroundBlockCache(_STREAM_BLOCK_BYTES, fetcher, state.size_bytes, maxblocks=3)
    else:
        cache = _excerpt_cache(url, key, state)
    file = _File(cache)
    try:
        yield cast(BinaryIO, file)
    finally:
        if whole:
            cache.close()
        if file.failure:  # Whatever the reader made of the missing bytes is void.
            raise file.failure from None


class _File(io.RawIOBase):
    """A file that notes a failed fetch. libsndfile would take an exception for the file's end."""

    def __init__(self, cache: Any) -> None:
        self._cache, self._position = cache, 0
        self.failure: InputError | None = None

    def seek(self, position: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(position + (0, self._position, self._cache.size)[whence], 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int = -1) -> bytes:
        end = self._cache.size if size < 0 else min(self._position + size, self._cache.size)
        if self.failure or end <= self._position:
            return b""
        try:
            content: bytes = self._cache._fetch(self._position, end)
        except InputError as error:
            self.failure = error
            return b""
        self._position += len(content)
        return content


@lru_cache(8)
def _excerpt_cache(url: Url, key: str, state: Stat) -> Any:
    """Recent files keep their blocks, as a header is read anew for each excerpt."""
    from fsspec.caching import BlockCache

    fetcher = _fetcher(url, key, state.size_bytes)
    return BlockCache(_EXCERPT_BLOCK_BYTES, fetcher, state.size_bytes, maxblocks=24)


def _fetcher(url: Url, key: str, size_bytes: int) -> Callable[[int, int], bytes]:
    def fetch(start: int, end: int) -> bytes:
        content: bytes = _ask(url, lambda fs, _: fs.cat_file(key, start=start, end=end))
        if len(content) == size_bytes:  # A plain web server ignores the range.
            return content[start:end]
        if len(content) != min(end, size_bytes) - start:
            raise FetchError(f"{url} changed while it was read; repeat the command")
        return content

    return fetch


def _child(root: Url, root_key: str, fs: Any, info: Mapping[str, Any]) -> Url:
    # On the web, a key is a whole URL with its login.
    name, folder = without_credentials(info["name"]), without_credentials(root_key)
    url: Url = root / name.removeprefix(folder.rstrip("/")).lstrip("/")
    if info["type"] != "directory" and not info["name"].endswith("/"):
        url.listed = info["name"], _stat(fs, info)
    return url


def _info(fs: Any, key: str) -> Mapping[str, Any] | None:
    """Return None only if the server says that there is no such file."""
    try:
        return cast(Mapping[str, Any], fs.info(key))
    except FileNotFoundError as error:  # Over HTTP, any failure comes as this one.
        cause = error.__cause__
        is_lost = isinstance(cause, OSError) and not isinstance(cause, FileNotFoundError)
        if cause and (is_lost or getattr(cause, "status", 404) != 404):
            raise cause from None
        return None


def _stat(fs: Any, info: Mapping[str, Any]) -> Stat:
    if info.get("size") is None:  # A web server's index gives only names.
        info = fs.info(info["name"])
    tag, time = (
        next((info[key] for key in keys if info.get(key)), "")
        for keys in (
            ("ETag", "etag"),
            ("LastModified", "mtime", "last_modified", "Last-Modified", "modify", "created"),
        )
    )
    seconds = time.timestamp() if isinstance(time, datetime) else time
    size_bytes = int(info["size"] or 0)
    modified_s = 0 if isinstance(seconds, str) else seconds
    return Stat(size_bytes, f"{size_bytes}:{tag or time}", modified_s)


def _is_s3(url: Url) -> bool:
    return url.parts[0] in ("s3:", "s3a:")


def _ask(url: Url, action: Callable[[Any, str], T]) -> T:
    """Do something with a URL's file system and key. Any failure is a FetchError."""
    place = "/".join(url.parts[:2])
    fs, key = _file_system(url, is_anonymous=place in _public_buckets)
    try:
        return action(fs, key)
    except Exception as error:  # Each back end has exceptions of its own.
        is_refusal = isinstance(error, PermissionError) or "Credentials" in type(error).__name__
        if _is_s3(url) and is_refusal and place not in _public_buckets:
            with suppress(Exception):
                answer = action(*_file_system(url, is_anonymous=True))
                _public_buckets.add(place)
                return answer
        if not fs.async_impl:
            fs.clear_instance_cache()  # Its one connection may be dead.
        raise _fetch_error(url, error) from None


def _file_system(url: Url, *, is_anonymous: bool) -> tuple[Any, str]:
    scheme, address = url.parts[0].rstrip(":"), with_credentials(str(url))
    options: dict[str, Any] = {"use_listings_cache": False}
    if _is_s3(url):
        keys = re.match(r"\w+://([^/:]*):(.*?)@", address) if address != str(url) else None
        address = str(url)
        if is_anonymous:
            options["anon"] = True
        elif keys:
            options |= {"key": unquote(keys[1]), "secret": unquote(keys[2])}
    try:
        import fsspec

        fsspec.get_filesystem_class(scheme)
    except ImportError as error:
        extra = _EXTRAS.get(scheme)
        remedy = f"run: pip install 'narw_tf[{extra}]'" if extra else str(error)
        raise InputError(f"{url} needs a back end that is not installed; {remedy}") from None
    except ValueError:
        raise InputError(f"{url} is no known kind of URL; give one like s3://bucket/site") from None
    try:
        fs, key = fsspec.url_to_fs(address, **options)
    except Exception as error:  # Some back ends connect at once.
        raise _fetch_error(url, error) from None
    if _is_s3(url):
        # s3fs nests two loops of these around botocore's five, which would make 125 attempts.
        fs.retries = min(type(fs).retries, 2)
    return fs, key


def _fetch_error(url: Url, error: Exception) -> FetchError:
    cause = " ".join(without_secrets(str(error)).split())
    return FetchError(
        f"cannot fetch {url} ({type(error).__name__}: {cause[:200]}); check the network, the "
        "address and the credentials, and repeat the command"
    )
