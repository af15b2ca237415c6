"""Counts the kernels of AWS's repositories that `tilewright profile` runs. It executes them."""

from __future__ import annotations

import argparse
import json
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

LEAST_SHARE = 2 / 3
REPOSITORIES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
# Not by parsing, so that the kernels of a file with a syntax error count too.
_KERNEL = re.compile(r"^@nki\.(?:jit|baremetal)\b.*?^def (\w+)", re.MULTILINE | re.DOTALL)


class Outcome(NamedTuple):
    report: dict[str, Any] | None
    text: str


def profiled(file: Path, function: str, inputs: str, target: str) -> Outcome:
    """`inputs` has NAME=VALUE pairs with spaces between them, and `a,b=VALUE` gives two."""
    command = [sys.executable, "-m", "tilewright", "profile", str(file), "--json"]
    command += ["--function", function, "--target", target]
    for names, _, value in (word.partition("=") for word in inputs.split()):
        command += [f"--input={name}={value}" for name in names.split(",")]
    answer = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    if error := answer.get("error"):
        return Outcome(None, f"{error['code']}: {error['detail'].splitlines()[0]}")
    warnings = "".join(f"\n    warning: {warning}" for warning in answer["warnings"])
    work = f"{answer['instructions']:,} instructions"
    return Outcome(answer, f"{answer['time_us']:,.1f} us on {target}, {work}{warnings}")


def kernels(folder: Path, table: dict[str, Any]) -> Iterator[tuple[Path, str]]:
    """Every public function under a decorator of NKI, and the entry points that have none."""
    for source in table["sources"]:
        for file in sorted((folder / source).rglob("*.py")):
            plain = [name for stem, name in map(_split, table["undecorated"]) if stem == file.stem]
            names = _KERNEL.findall(file.read_text()) + plain
            yield from ((file, name) for name in names if not name.startswith("_"))


def _split(key: str) -> list[str]:
    return key.split(":")


def count(folder: Path, table: dict[str, Any], only: str) -> tuple[int, int]:
    """How many of its single-core kernels run, and how many there are."""
    ran = total = 0
    for file, name in kernels(folder, table):
        if not re.search(only, key := f"{file.stem}:{name}"):
            continue
        if key in table["several_cores"]:
            print(f"skip {key}: it needs several cores")
            continue
        outcome = Outcome(None, table["without_inputs"].get(key, "no inputs are listed"))
        if key in table["inputs"]:
            launcher = table.get("launchers", {}).get(key, name)
            outcome = profiled(file, launcher, table["inputs"][key], table["target"])
        ran, total = ran + bool(outcome.report), total + 1
        print(f"{'ok  ' if outcome.report else 'FAIL'} {key}: {outcome.text}", flush=True)
    return ran, total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in REPOSITORIES:
        parser.add_argument(name, type=Path, help=f"a checkout of aws-neuron/{name}")
    parser.add_argument("--only", default="", help="a regular expression for FILE:FUNCTION")
    options = vars(parser.parse_args())
    counts = {name: count(options[name], t, options["only"]) for name, t in REPOSITORIES.items()}
    ran, total = map(sum, zip(*counts.values(), strict=True))
    print("\n| Repository | Run | Single-core kernels |\n|---|--:|--:|")
    for name, (some, of) in (counts | {"Both": (ran, total)}).items():
        print(f"| {name} | {some} | {of} |")
    sys.exit(not total or ran < LEAST_SHARE * total)


if __name__ == "__main__":
    main()
