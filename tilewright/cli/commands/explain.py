"""What `explain` does: it lists a plan's steps, with their shapes, times and memory."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from tilewright.api.request import Request, is_model
from tilewright.cli.commands.optimize import watched_plan
from tilewright.cli.commands.saved import read_saved
from tilewright.cli.output.model_summary import call_rows, memory, share
from tilewright.cli.output.terminal import console, plain
from tilewright.hardware.units import counted
from tilewright.program.json_graph import Json
from tilewright.synthesis.plans.buffers import Buffers, allocate
from tilewright.synthesis.plans.plan import Alias, Launch, Plan, Step
from tilewright.synthesis.results.headline import Headline, time_digits


def explain(request: Request, as_json: bool) -> None:
    planned = (
        watched_plan(request, request.model()) if is_model(request.source) else read_saved(request)
    )
    explained = explanation(planned.plan, planned.report)
    if as_json:
        print(json.dumps(explained, indent=2))
    else:
        print_explanation(explained, planned.report)


def explanation(plan: Plan, report: Mapping[str, Any]) -> Json:
    buffers, reasons = allocate(plan), (op["reason"] for op in report["host_ops"])
    times = {kernel["name"]: kernel["time_us"] for kernel in report["kernels"]}
    timings = {k["name"]: k.get("timing", report["timing"]) for k in report["kernels"]}
    names = {tensor: port.name for port, tensor in (*plan.outputs, *plan.inputs)}

    def entry(step: Step, released: list[int]) -> Json:
        if isinstance(step, Alias):
            what: Json = {"op": "alias"}
        elif isinstance(step, Launch):
            what = {"op": "launch", "kernel": step.kernel, "time_us": times[step.kernel]}
            what["timing"] = timings[step.kernel]
        else:
            what = {"op": "host", "label": step.label, "reason": next(reasons)}
        reads, writes = (
            [_tensor(plan, buffers, names, tensor) for tensor in some]
            for some in (step.reads, step.writes)
        )
        return what | {"reads": reads, "writes": writes, "frees": released}

    line = Headline.of(report)
    about = {name: report[name] for name in ("function", "target", "timing")}
    about |= {"time_us": line.time_us, "untimed": line.untimed, "covered": line.covered}
    about["call"] = report.get("call")
    steps = list(map(entry, plan.steps, buffers.released))
    return {"version": 1, **about, "plan": report["plan"], "buffers": buffers.sizes, "steps": steps}


def print_explanation(explained: Mapping[str, Any], report: Mapping[str, Any]) -> None:
    stdout, figures, timing = console(), explained["plan"], explained["timing"]
    stdout.print(plain(f"{explained['function']} on {explained['target']}\n", "bold"))
    stdout.print(plain(f"step  {f'us {timing}':>13}  instruction", "cyan"))
    for number, step in enumerate(explained["steps"], start=1):
        time = time_digits(step["time_us"]) if "time_us" in step else step["op"]
        time += f" {step['timing']}" if step.get("timing", timing) != timing else ""
        line = plain(
            f"{number:4}  {time:>13}  {_instruction(step)}", "" if "time_us" in step else "dim"
        )
        stdout.print(line, soft_wrap=True)
    totals = {
        "time": Headline.of(report).time,
        **dict(call_rows(report)),
        "kernels": f"launched {counted(figures['launches'], 'time')}, "
        f"for {share(explained['covered'])} of the arithmetic",
        "copies": f"{figures['copies_removed']:,} removed: each alias reads its operand's memory",
        "buffers": f"{figures['buffers']:,}, with {counted(figures['buffers_reused'], 'reuse')}",
        "memory": memory(figures),
    }
    stdout.print()
    for label, text in totals.items():
        stdout.print(plain(f"{label:8}", "cyan") + plain(text), soft_wrap=True)


def _tensor(plan: Plan, buffers: Buffers, names: Mapping[int, str], tensor: int) -> Json:
    dtype, shape = plan.tensors[tensor]
    name = names.get(tensor) or f"{'w' if tensor in plan.weights else '%'}{tensor}"
    facts = {"name": name, "dtype": dtype.value, "shape": list(shape)}
    return facts | {"buffer": buffers.of.get(tensor)}


def _instruction(step: Mapping[str, Any]) -> str:
    writes = ", ".join(
        _typed(tensor) + ("" if tensor["buffer"] is None else f" @b{tensor['buffer']}")
        for tensor in step["writes"]
    )
    reads = ", ".join(map(_typed, step["reads"]))
    callee = step.get("kernel") or step.get("label")
    remarks = [step["reason"]] if "reason" in step else []
    if step["frees"]:
        remarks.append("frees " + ", ".join(f"b{buffer}" for buffer in step["frees"]))
    call = f"{callee}({reads})" if callee else reads
    return f"{writes} = {call}" + (f"  # {'; '.join(remarks)}" if remarks else "")


def _typed(tensor: Mapping[str, Any]) -> str:
    return f"{tensor['name']}:{tensor['dtype']}[{','.join(map(str, tensor['shape']))}]"
