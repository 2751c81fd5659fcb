"""Times aifsim beside its peers, in one run, and checks that they compute the same thing.

python benchmarks [GROUP]...
"""

import importlib
import subprocess
import sys
import warnings
from pathlib import Path

from timing import Row

GROUPS = (
    "agents",
    "untuned",
    "process",
    "scaling",
    "learning",
    "networks",
    "sequences",
    "readings",
    "linear",
    "rows",
    "solver",
    "fits",
    "groups",
    "spm",
    "overheads",
    "calls",
    "commands",
    "pairs",
)
ON_REQUEST = ("trust",)


def main(groups: list[str]) -> None:
    if len(groups) != 1:  # a process each, so that one group's peers leave the next alone
        for group in groups or GROUPS:
            subprocess.run([sys.executable, Path(__file__).parent, group], check=True)
        return
    if groups[0] not in GROUPS + ON_REQUEST:
        sys.exit(f"Choose from {', '.join(GROUPS + ON_REQUEST)}.")
    warnings.simplefilter("ignore")
    group = importlib.import_module(groups[0])
    header = getattr(group, "HEADER", Row.HEADER)
    print(f"\n{groups[0]}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in group.rows():
        print(f"| {' | '.join(row.cells() if isinstance(row, Row) else row)} |", flush=True)


main(sys.argv[1:])
