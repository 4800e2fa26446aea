"""Lists the commands."""

import sys
from importlib import import_module

COMMANDS = ("detect", "review", "adapt", "report", "run", "compare", "search", "evaluate", "export")


def main(arguments: list[str]) -> int:
    print("narw_tf finds North Atlantic right whale upcalls. Each command has --help.\n")
    for command in COMMANDS:
        usage = str(import_module(f"narw_tf.{command}.__main__").__doc__)
        print(f"  python -m narw_tf.{command:<10} {usage.splitlines()[0]}")
    return 0 if set(arguments) <= {"-h", "--help"} else 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
