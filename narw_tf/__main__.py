"""Lists the commands."""

import sys

from narw_tf import adapt, compare, detect, evaluate, export, report, review, run, search


def main(arguments: list[str]) -> int:
    print("narw_tf finds North Atlantic right whale upcalls. Each command has --help.\n")
    for command in (detect, review, adapt, report, run, compare, search, evaluate, export):
        print(f"  python -m {command.__name__:<18} {str(command.__doc__).splitlines()[0]}")
    return 0 if set(arguments) <= {"-h", "--help"} else 2


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
