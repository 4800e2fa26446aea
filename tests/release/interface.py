"""The names, arguments and flags of whichever narw_tf is on the path, and those in its manual."""

import contextlib
import functools
import importlib
import inspect
import io
import re
from pathlib import Path

import narw_tf

COMMANDS = ("run", "compare", "detect", "search", "review", "adapt", "report", "evaluate", "export")


def public(name):
    """The object that a dotted name such as `losses.TripletHardLoss` stands for."""
    return functools.reduce(getattr, name.split("."), narw_tf)


def flags(command):
    """The help text of each flag of a command."""
    module = importlib.import_module(f"narw_tf.{command}")
    if hasattr(module, "__path__"):  # In bbe4e29 a command is one file.
        module = importlib.import_module(f"narw_tf.{command}.__main__")
    with contextlib.redirect_stdout(io.StringIO()) as text:
        module.main([command, "--help"])
    parts = re.split(r"^  --(\w+)", text.getvalue(), flags=re.M)[1:]
    return dict(zip(parts[::2], (" ".join(part.split()) for part in parts[1::2]), strict=True))


def shown_in_manual():
    """Return the public names that the manual's code shows, and the flags of its `--help`."""
    checkout = Path(narw_tf.__file__).parents[1]
    pages = [_code(path) for path in [checkout / "README.md", *checkout.glob("docs/*.[mp][dy]")]]
    code = " ".join(pages)
    shown_flags = set(re.findall(r"--(\w+)", code)) | set(re.findall(r"--no(\w+)", code))

    names = [name for name in narw_tf.__all__ if name not in ("losses", "layers")]
    for package in ("losses", "layers"):
        names += [f"{package}.{name}" for name in public(package).__all__]
    names += [f"{name}.from_references" for name in names if name.startswith("layers.Nearest")]
    calls = {}
    for name in sorted(names):
        own_pages = [page for page in pages if name.split(".")[-1] in _words(page)]
        if own_pages and name.endswith("Config"):  # The manual says that its fields are the flags.
            fields = inspect.signature(public(name)).parameters.keys()
            shown = shown_flags | set(re.findall(r"(\w+)=", code))
            calls[name] = {"fields": sorted(fields & shown)}
        elif own_pages:
            calls[name] = _arguments(public(name), _words(" ".join(own_pages)))

    commands = {
        command: {
            flag: [choice for choice in _choices(text) if choice in _words(code)]
            for flag, text in flags(command).items()
        }
        for command in COMMANDS
    }
    return {"names": calls, "flags": commands}


def _arguments(function, shown):
    """The leading arguments, with None for a name that is not shown, and the shown defaults."""
    if function is narw_tf.InputError:
        return {}
    parameters = inspect.signature(function).parameters.values()
    positional = []
    for parameter in parameters:
        is_required = parameter.default is parameter.empty
        if parameter.kind is not parameter.POSITIONAL_OR_KEYWORD:
            break
        if not is_required and parameter.name not in shown:
            break
        positional.append(parameter.name if parameter.name in shown else None)
    keywords = {
        parameter.name: None if parameter.default is parameter.empty else repr(parameter.default)
        for parameter in parameters
        if parameter.name in shown and parameter.kind is not parameter.VAR_KEYWORD
    }
    return {"positional": positional, "keywords": keywords}


def _code(path):
    if path.name == "architecture.md":  # It describes the inside.
        return ""
    text = path.read_text(encoding="utf-8")
    return text if path.suffix == ".py" else " ".join(re.findall(r"(?s)```.*?```|`.*?`", text))


def _words(text):
    return set(re.findall(r"\w+", text))


def _choices(help_text):
    listed = re.search(r"One of: (.*?)\.", help_text)
    return listed[1].split(", ") if listed else []
