"""Times aifsim beside its peers, in one run, and checks that they compute the same thing.

python benchmarks [GROUP]...
"""

import importlib
import subprocess
import sys
import warnings
from pathlib import Path

from timing import duration

GROUPS = (
    "agents",
    "untuned",
    "process",
    "scaling",
    "learning",
    "networks",
    "sequences",
    "linear",
    "fits",
)


def main(groups: list[str]) -> None:
    if len(groups) != 1:  # a process each, so that one group's peers leave the next alone
        for group in groups or GROUPS:
            subprocess.run([sys.executable, Path(__file__).parent, group], check=True)
        return
    if groups[0] not in GROUPS:
        sys.exit(f"Choose from {', '.join(GROUPS)}.")
    warnings.simplefilter("ignore")
    print(f"\n{groups[0]}\n\n| Work | aifsim | Fastest peer | Ratio | |\n|---|---|---|---|---|")
    for row in importlib.import_module(groups[0]).rows():
        peer = (
            f"{duration(row.theirs)} {row.peer} | {row.theirs / row.ours:.1f}×"
            if row.theirs
            else " | "
        )
        print(f"| {row.work} | {duration(row.ours)} | {peer} | {row.note} |", flush=True)


main(sys.argv[1:])
