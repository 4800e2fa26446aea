"""What programs can rely on, read from whichever narw_tf is on the path."""

import contextlib
import importlib
import inspect
import io
import json
import re
import subprocess
import sys
from urllib.request import ProxyHandler, Request, build_opener

import narw_tf

COMMANDS = ("run", "detect", "evaluate", "review", "search", "export")
PAGES = (
    "",
    "api/detections",
    "api/detections?sort=verdict&size=2&verdict=confirmed&label=upcall&min_score=0&max_score=1",
    "api/status?look&ids={id}",
    "spectrogram/{id}.png?palette=colour",
    "audio/{id}.wav?speed=1",
)


def public(name):
    """The object that a dotted name such as `losses.TripletHardLoss` stands for."""
    item = narw_tf
    for part in name.split("."):
        item = getattr(item, part)
    return item


def public_names():
    names = [name for name in narw_tf.__all__ if name not in ("losses", "layers")]
    for package in ("losses", "layers"):
        names += [f"{package}.{name}" for name in public(package).__all__]
    factories = [f"{name}.from_references" for name in names if name.startswith("layers.Nearest")]
    return sorted(names + factories)


def parameters(name):
    """Each parameter's name, kind and default, in order. A config's are its fields."""
    item = public(name)
    if inspect.isclass(item) and issubclass(item, Exception):
        return {}
    return {
        each.name: [each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(item).parameters.values()
    }


def flags(command):
    """The help text of each flag of a command."""
    with contextlib.redirect_stdout(io.StringIO()) as text:
        importlib.import_module(f"narw_tf.{command}.__main__").main([command, "--help"])
    parts = re.split(r"^  --(\w+)", text.getvalue(), flags=re.M)[1:]
    return {name: " ".join(text.split()) for name, text in zip(*[iter(parts)] * 2, strict=True)}


def choices(help_text):
    listed = re.search(r"One of: (.*?)\.", help_text)
    return listed[1].split(", ") if listed else []


@contextlib.contextmanager
def serving(folder):
    """Yield a function that asks a review of this folder for a page, or posts to it."""
    command = [sys.executable, "-m", "narw_tf.review", str(folder), "--port=0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = re.search(r"http://\S+", process.stdout.readline())[0]

            def ask(page, body=None):
                data = body and json.dumps(body).encode()
                request = Request(address + page, data, {"Content-Type": "application/json"})
                with build_opener(ProxyHandler({})).open(request) as response:
                    kind = response.headers.get_content_type()
                    return json.load(response) if kind == "application/json" else kind

            yield ask
        finally:
            process.kill()


def routes(folder, recordings):
    """What each route answers with: its media type, or the paths of the keys in its JSON."""
    with serving(folder) as ask:
        key = ask("api/detections")["items"][0]["id"]
        answers = {f"GET /{page}": ask(page.format(id=key)) for page in PAGES}
        change = {"id": key, "verdict": "rejected", "only_if": "confirmed"}
        answers["POST /api/verdicts"] = ask("api/verdicts", {"changes": [change]})
        answers["POST /api/recordings"] = ask("api/recordings", {"folder": str(recordings)})
    return {
        route: [answer] if isinstance(answer, str) else sorted(set(_keys(answer)))
        for route, answer in answers.items()
    }


def _keys(value, prefix=""):
    if isinstance(value, list):
        for member in value:
            yield from _keys(member, prefix)
    elif isinstance(value, dict):
        for key, member in value.items():
            yield prefix + key
            yield from _keys(member, f"{prefix}{key}.")
