"""What a person reads about a program's report."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from tilewright.cli.output.terminal import console, plain
from tilewright.hardware.units import counted, in_bytes
from tilewright.synthesis.results.headline import Headline, microseconds

Report = Mapping[str, Any]
Row = tuple[str, RenderableType]
_MOST_LINES = 12
_BAR = 24
NO_BASELINE = "none: it could not be built in the time, so there is no speed-up to give"


def print_summary(report: Report, last: Row) -> None:
    """`last` says where the results are."""
    rows = [*_program(report), ("", ""), *_speed(report), ("", ""), *_trust(report), last]
    print_rows(title_of(report), rows)


def title_of(report: Report) -> Text:
    line = Headline.of(report)
    return Text.assemble(
        plain(report["function"], "bold"),
        plain(f" on {report['target']}: "),
        verdict_text(line.verdict),
        plain(f", {line.time}", "bold"),
        " (from the cache)" if report["cached"] else "",
    )


def verdict_text(verdict: str) -> Text:
    return plain(verdict.replace("_", " "), "bold green" if verdict == "proved" else "bold yellow")


def print_rows(title: Text, rows: Iterable[Row]) -> None:
    stdout, table = console(), Table.grid(padding=(0, 2))
    table.add_column(style="cyan", no_wrap=True)
    table.add_column(overflow="fold")
    for label, value in rows:
        table.add_row(f"  {label}", plain(value) if isinstance(value, str) else value)
    stdout.print(title, soft_wrap=True, end="\n\n")
    for segments in stdout.render_lines(table, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        stdout.print(line)


def _program(report: Report) -> list[Row]:
    before, after = report["program"]["before"], report["program"]["after"]
    rows: list[Row] = [("before", shortened(before.splitlines()))]
    if "prepare" in report:
        rows.append(("prepare", shortened(_prepared(report))))
    if after == before:
        return [*rows, ("after", "the same: no rewrite made it faster")]
    rows.append(("after", shortened(after.splitlines())))
    return [*rows, ("rewrites", shortened(_steps(report)))] if report["rewrites"] else rows


def _prepared(report: Report) -> list[str]:
    *lines, results = report["program"]["prepare"].splitlines()
    once = f"once, in {timed(report['prepare']['time_us'], report)}"
    return [*lines, f"{', '.join(report['prepare']['results'])} = {results}", once]


def _steps(report: Report) -> list[str]:
    texts = []
    for number, step in enumerate(report["derivation"], start=1):
        sides = [*step["before"].splitlines(), *f"= {step['after']}".splitlines()]
        texts.append("\n     ".join([f"{number}. {step['description']}", *sides]))
    return texts


def _speed(report: Report) -> list[Row]:
    line = Headline.of(report)
    speedup = f"{line.speedup:.2f}x as fast as the baseline" if line.speedup else ""
    speedup += " in simulation" * bool(speedup and line.baseline_timing != line.timing)
    over = f"the kernel takes {line.over_floor:.2f}x this"
    figures = [
        ("baseline", line.baseline_us, line.baseline_timing, "dim", _baseline(report)),
        ("kernel", line.time_us, line.timing, "green", speedup),
        ("floor", line.floor_us, line.floor_timing, "dim", over),
    ]
    texts = {label: f"{microseconds(us)} {how}" for label, us, how, *_ in figures if us}
    longest, width = max(us for _, us, *_ in figures if us), max(map(len, texts.values()))
    block = "█" if console().encoding == "utf-8" else "#"
    rows: list[Row] = [] if line.baseline_us else [("baseline", NO_BASELINE)]
    for label, figure, _, style, remark in figures:
        if figure:
            bar = (block * max(1, round(_BAR * figure / longest))).ljust(_BAR)
            when = texts[label].rjust(width)
            rows.append((label, Text.assemble(when, "  ", (bar, style), "  ", remark)))
    if line.floor_basis:
        rows.append(("", f"the floor is from the machine's {line.floor_basis}"))
    rows += _algorithms(report) + size_rows(report)
    return [*rows, *(machine_rows(report) or [("busiest", engine_shares(report))])]


def size_rows(report: Report) -> list[Row]:
    if not (sizes := report.get("sizes")):
        return []
    ranges = (f"{n} from {d['low']} to {d['high']}" for n, d in sizes["dims"].items())
    usual = ", ".join(f"{name}={dim['usual']}" for name, dim in sizes["dims"].items())
    lines = [f"{' and '.join(ranges)}; the figures above are for {usual}"]
    for point in sizes["points"] if sizes["points"][1:] else ():
        at = ", ".join(f"{name}={size}" for name, size in point["sizes"].items())
        lines.append(
            f"{at}: {timed(point['time_us'], report)}, floor {microseconds(point['floor_us'])}"
        )
    return [("sizes", "\n".join(lines))]


def _algorithms(report: Report) -> list[Row]:
    def line(one: Report) -> str:
        if one["dropped"]:
            return f"{one['name']} was dropped: {one['dropped']}"
        figures = f"{timed(one['time_us'], report)}, workspace {in_bytes(one['workspace_bytes'])}"
        return f"{one['name']}: {figures}{' (chosen)' if one['chosen'] else ''}"

    lines = list(map(line, report.get("algorithms", ())))
    return [("algorithms", "\n".join(lines))] if lines else []


def machine_rows(report: Report) -> list[Row]:
    if gpu := report.get("gpu"):
        card = gpu["model"] or "none, so times are from the cost model"
        return [("gpu", f"{card}; {gpu['compiler']} for capability {gpu['capability'] / 10}")]
    if not (machine := report.get("machine")):
        return []
    threads = counted(machine["threads"], "thread")
    return [("machine", f"{machine['model']}, {machine['isa']}, {threads}, {machine['compiler']}")]


def _baseline(report: Report) -> str:
    return {
        "full": "one tuned kernel for each operator",
        "cut short": "one kernel for each operator, tuned in part",
        "none": "one untuned kernel for each operator",
    }[report["baseline"]["tuning"]]


def engine_shares(report: Report) -> str:
    shares = {name: engine["share"] for name, engine in report["engines"].items()}
    busiest = report["busiest_engine"]
    others = sorted(shares.keys() - {busiest}, key=lambda name: (-shares[name], name))
    rest = ", ".join(f"{name} {shares[name]:.0%}" for name in others if shares[name] >= 0.005)
    time = "simulated time" if "simulated" in report else "time"
    return f"{busiest} engine, {shares[busiest]:.0%} of the {time}" + f" ({rest})" * bool(rest)


def _trust(report: Report) -> list[Row]:
    proof, search = report["proof"], report["search"]
    proved = counted(proof["rewrites"], "rewrite")
    if proof["instructions"]:
        proved += f", {counted(proof['instructions'], 'instruction choice')}"
    proved += f" and the whole kernel, over the reals ({proof['queries']:,} Z3 queries)"
    stop = {"exhausted": "nothing left to try", "budget": "stopped by the budget"}
    stop |= {"heuristic": "the estimate's first choice", "adapted": "adapted from another shape"}
    stop["inherited"] = "imported from another version of the optimizer"
    searched = f"{counted(search['enumerated'], 'candidate')}, {search['profiled']:,} profiled, "
    searched += f"in {search['seconds']:.1f} s; {stop.get(search['stop'], search['stop'])}"
    rows: list[Row] = [("proved", proved), ("floats", _gate(report["float_gate"]))]
    if refusals := [reason for reason in search["dropped"] if "float rule" in reason]:
        rows.append(("refused", shortened(refusals)))
    if report["preconditions"]:
        rows.append(("assumes", plain(shortened(report["preconditions"]), "yellow")))
    if report["workspace_bytes"]:
        rows.append(("workspace", in_bytes(report["workspace_bytes"])))
    if nearest := search["adapted_from"]:
        types = (f"{tensor['dtype']}{tensor['shape']}" for tensor in nearest["inputs"])
        rows.append(("adapted", f"from the winner for {', '.join(types)}"))
    return [*rows, ("search", searched), *troubles(search)]


def troubles(search: Report) -> list[Row]:
    rows: list[Row] = []
    if search.get("busy"):
        busy = "other work took the cores while times were measured; a quiet machine searches again"
        rows.append(("busy", plain(busy, "yellow")))
    if bugs := search.get("bugs"):
        rows.append(("bug", plain(f"cost candidates, please report it: {shortened(bugs)}", "red")))
    return rows


def _gate(gate: Report) -> Text:
    if not gate["passed"]:
        return plain(f"FAILED the test on hard inputs {gate.get('reason', '')}", "bold red")
    passed = f"passed {counted(gate['trials'], 'trial')} on hard inputs (a test, not a proof)"
    if gate.get("bound") == "tile":
        passed += "\nits rounding bound holds over each tile of results, not for each element"
    return plain(passed)


def shortened(lines: Sequence[str]) -> str:
    if len(lines) > _MOST_LINES:
        kept = _MOST_LINES // 2 - 1
        lines = [*lines[:kept], f"... {len(lines) - 2 * kept:,} more lines", *lines[-kept:]]
    return "\n".join(lines)


def timed(time_us: float, report: Report) -> str:
    """For a time that is none of the headline's."""
    return f"{microseconds(time_us)} {report.get('detail_timing', report['timing'])}"
