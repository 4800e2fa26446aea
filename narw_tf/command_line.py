"""What the commands share: absl flags made from a config class, and how they end."""

import io
import logging
import re
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from absl import flags

from narw_tf.errors import InputError
from narw_tf.html.table import CHANCE_WARNING
from narw_tf.outputs import Result
from narw_tf.settings import Config, settings_of

ConfigT = TypeVar("ConfigT", bound=Config)

_DEFINE: dict[type, Callable[..., Any]] = {
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
    tuple: flags.DEFINE_multi_string,
}


def print_result(result: Result, summary: str) -> int:
    """Print a job's summary and warnings. Returns the exit status: 3 if a file was faulty."""
    print(summary, flush=True)  # So that the warnings come last in a log too.
    for warning in result.metrics.get("warnings", ()):
        rule = f"{'!' * 80}\n" * warning.startswith(CHANCE_WARNING)
        print(f"{rule}Warning: {warning}\n{rule}", end="", file=sys.stderr)
    return 3 if result.metrics.get("faulty_files") else 0


def run_command(
    usage: str,
    config_class: type[ConfigT],
    job: Callable[[ConfigT], int],
    argv: Sequence[str],
    *,
    positional: str | None = None,
) -> int:
    """Parse the flags, and return the exit status of the job, which prints its own result.

    Args:
        positional: The field of the config that takes the arguments which are not flags.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # A log's encoding may lack a path's letters.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if {"-h", "-help", "--help", "--helpshort", "--helpfull"} & set(argv[1:]):
            print(_help(usage, config_class, positional))
            return 0
        _log_to_stderr()
        return job(_parse(config_class, argv, positional))
    except InputError as error:
        message = str(error)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        return 141
    except OSError as error:
        message = f"{error}; check the free space and the permissions, and repeat the command"
    except KeyboardInterrupt:
        print("\nInterrupted; repeat the command, without --overwrite, to go on.", file=sys.stderr)
        return 130
    # One line, but for a list of mistakes, whose lines are indented.
    print("Error:", re.sub(r"\r?\n(?!  )|\r", " ", message), file=sys.stderr)
    return 2


def _parse(config_class: type[ConfigT], argv: Sequence[str], positional: str | None) -> ConfigT:
    values = flags.FlagValues()  # Not absl's global set, which belongs to the importing program.
    kinds = {field.name: setting.kind for field, setting in settings_of(config_class)}
    for name, kind in kinds.items():
        if name != positional:
            _DEFINE.get(kind, flags.DEFINE_string)(name, None, name, flag_values=values)
    try:
        loose = values(list(argv))[1:]
    except flags.Error as error:
        raise InputError(f"{str(error).rstrip('.')} (--help lists the flags)") from None
    given = values.flag_values_dict()
    if positional and loose:
        given[positional], loose = (
            (loose, []) if kinds[positional] is tuple else (loose[0], loose[1:])
        )
    if loose:
        raise InputError(f"unexpected argument {loose[0]}; write flags as --name=value")
    return config_class(**given)


def _help(usage: str, config_class: type[Config], positional: str | None) -> str:
    lines = [usage.strip(), "", "Flags:"]
    for field, setting in settings_of(config_class):
        if field.name == positional:
            continue
        text = setting.help
        if setting.choices:
            text += f" One of: {', '.join(setting.choices)}."
        if field.default is not None and setting.kind not in (bool, tuple):
            text += f" Default: {field.default}."
        name = f"  --{field.name}"
        lines.append(
            textwrap.fill(text, 100, initial_indent=f"{name:<27}", subsequent_indent=" " * 27)
        )
    return "\n".join(lines)


def _log_to_stderr() -> None:
    log = logging.getLogger("narw_tf")
    log.handlers = [logging.StreamHandler()]
    log.setLevel(logging.INFO)
    log.propagate = False
