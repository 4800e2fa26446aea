"""Keeping logins and signatures in URLs out of every output and message."""

import re

from narw_tf.errors import InputError

# pathlib makes one slash of the two, and on Windows a backslash.
_SCHEME = re.compile(r"\s*(?:([a-z][a-z0-9+.-]+)://|(s3a?|gs|gcs|https?|s?ftp):[/\\])", re.I)
_CHAINED = re.compile(r"(?:^\w+|://[^\[]*)::(?:\w+::)*[a-z][a-z0-9+.-]+://", re.I)
_WEB = ("http", "https")
_WITHOUT_PORTS = ("s3", "s3a", "gs", "gcs")
# Here the name before an @ is an account or a container, without which the URL means another file.
_NAMED_ACCOUNTS = ("abfs", "abfss", "az", "sftp", "ssh")

_PASSWORD = re.compile(r"[^/:?#\[]*:.*?@(?:[^/?#]*@)?", re.S)  # It may hold a slash or an @.
_PORT = re.compile(r"[^/:@]*:\d+(?:[/?#]|$)")
_USER = re.compile(r"[^/?#]*@")
_WEB_QUERY = re.compile(r"[?#]|;[\w-]+=")
_OTHER_QUERY = re.compile(r"\?[\w-]+=")  # A key in a bucket may hold a ? or a #.

_given: dict[str, tuple[str, str]] = {}  # By clean URL: itself with its login, and its query.


def is_url(text: str) -> bool:
    return bool(_SCHEME.match(text) or _CHAINED.match(text))


def without_credentials(url: str, *, remember: bool = False) -> str:
    """Return only that part of a URL which names the object.

    Args:
        remember: Whether `with_credentials` is to put the rest back, within this process.
    """
    found = _SCHEME.match(url)
    if _CHAINED.search(url) and remember:
        raise InputError(
            "URLs that are chained with :: cannot be used; give one like s3://bay/site"
        )
    if not found:
        return url
    scheme, rest = (found[1] or found[2]).lower(), url[found.end() :]
    if found[0].endswith("\\"):
        rest = rest.replace("\\", "/")
    has_port = scheme not in _WITHOUT_PORTS and _PORT.match(rest)
    password = None if has_port else _PASSWORD.match(rest)
    user = _USER.match(rest)
    if password:
        login = password[0]
        account = f"{login.partition(':')[0]}@"
    else:
        login = account = user[0] if user else ""
    place = rest.removeprefix(login)
    query = (_WEB_QUERY if scheme in _WEB else _OTHER_QUERY).search(place)
    place, signature = (place[: query.start()], place[query.start() :]) if query else (place, "")
    clean = f"{scheme}://{account if scheme in _NAMED_ACCOUNTS else ''}{place}"
    if remember and clean != f"{scheme}://{rest}":
        _given[clean.rstrip("/")] = f"{scheme}://{login}{place}".rstrip("/"), signature
    return clean


def with_credentials(url: str) -> str:
    """Return a URL with the credentials that it, or a folder above it, was given with."""
    for clean, (address, signature) in sorted(_given.items(), reverse=True):
        if f"{url}/".startswith(f"{clean}/"):
            return address + url.removeprefix(clean) + signature
    return url


def without_secrets(message: str) -> str:
    """Cut the credentials from the URLs in another library's message."""
    for clean, (address, signature) in _given.items():
        message = message.replace(address, clean).replace(signature, "")
    return re.sub(r"""\w+://[^\s'"]+""", lambda found: without_credentials(found[0]), message)
