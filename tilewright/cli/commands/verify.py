"""What `verify` does, and how it shows a verdict."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tilewright.api.folder import PROOF_INDEX, check_folder
from tilewright.api.verifier import compared
from tilewright.cli.output.terminal import console, plain
from tilewright.synthesis.driver.compile import PROOFS, REPORT
from tilewright.synthesis.driver.verify import COUNTEREXAMPLE, Pair

_COLOURS = {"proved": "bold green", "refuted": "bold red", "unknown": "bold yellow"}


def verify(pair: Pair, out: Path | None, as_json: bool) -> bool:
    """Whether the pair was proved."""
    if out:
        check_folder(out, (REPORT, COUNTEREXAMPLE, PROOF_INDEX))
    found = compared(pair)
    if out:
        found.save(out)
    if as_json:
        print(json.dumps(found.report, indent=2))
        return bool(found)
    reason = found.report["reason"] or "right equals left over the reals, wherever left is defined"
    lines = list(_details(found.report))
    if found.counterexample is not None:
        lines.append(("inputs", str(out / COUNTEREXAMPLE) if out else "save them with --out DIR"))
    elif found and out:
        lines.append(("files", f"{out / PROOFS}/"))
    screen = console()
    screen.print(plain(f"{found.verdict}: {reason}", _COLOURS[found.verdict]), soft_wrap=True)
    for label, text in lines:
        screen.print(plain(f"  {label:<12}{text}"), soft_wrap=True)
    return bool(found)


def _details(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    if difference := report["difference"]:
        yield "element", f"{difference['index']} of result {difference['result']}"
        yield from ((side, str(difference[side])) for side in ("left", "right"))
    gate = report["float_gate"]
    passed = f"yes, on {gate['trials']} hard inputs (a test, not a proof)"
    yield "float_safe", passed if gate["passed"] else f"no: {gate['reason']}"
    if report["queries"]:
        yield "queries", f"{report['queries']}, which Z3 found unsatisfiable"
    yield "seconds", f"{report['seconds']:.2f} (measured)"
