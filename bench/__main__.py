"""The command line."""

import argparse
import sys

from tieredmem import TieredMemError

from . import load, recall, suite, tokens
from .pools import PoolError
from .results import ResultsError
from .traces import TraceError


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench", description="Benchmarks for tieredmem.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in {"load": load, "suite": suite, "recall": recall, "tokens": tokens}.items():
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(subparser)
        subparser.set_defaults(run=command.run)
    args = parser.parse_args()
    try:
        return args.run(args)
    except (TraceError, PoolError, ResultsError, TieredMemError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
