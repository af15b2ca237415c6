"""What `export` does. All that can be refused is checked before the search starts."""

from __future__ import annotations

import json
import os
from pathlib import Path

from tilewright.api.calling import runnable
from tilewright.api.folder import check_folder, write_folder
from tilewright.api.request import Request, is_model, is_plan, located
from tilewright.cli.commands.optimize import watched_job, watched_plan
from tilewright.cli.commands.saved import read_saved, target_of, with_weights
from tilewright.cli.output.model_summary import print_model_summary
from tilewright.cli.output.summary import print_summary
from tilewright.hardware.backend import load_target
from tilewright.program.errors import InputError
from tilewright.synthesis.driver.compile import REPORT, Job
from tilewright.synthesis.export.library import MAKEFILE, check_request, file_names, library_files


def export(request: Request, out: Path, name: str, as_json: bool) -> None:
    check_request(name, load_target(os.fspath(request.target), request.policy.threads))
    check_folder(out, (*file_names(name), MAKEFILE, REPORT))
    if is_plan(request.file):
        if out.resolve() == request.file.resolve().parent:
            cause = f"{out} holds the plan, which the library would replace"
            raise InputError("would_overwrite", cause, "Choose another folder.")
        saved = read_saved(request)
        if (made_for := saved.report["target"]) != request.target:
            remedy = "Export the model itself, or a plan that was made with --target cpu."
            raise InputError("unknown_target", f"the plan was made for {made_for}", remedy)
        plan, target, report = with_weights(saved, request), target_of(saved, request), saved.report
    else:
        subject = request.model() if is_model(request.source) else request.job()
        if isinstance(subject, Job) and not subject.needs_plan:
            compiled = watched_job(request, subject)
            (plan, target), report = runnable(compiled), compiled.report
        else:
            planned = watched_plan(request, subject)
            plan, target, report = planned.plan, planned.target, planned.report
    with located(request.file):
        files = library_files(plan, check_request(name, target), name)
    write_folder(out, files | {REPORT: (text := json.dumps(report, indent=2)).encode()})
    if as_json:
        return print(text)
    shared, header, _, weights = file_names(name)
    summarise = print_model_summary if "kernels" in report else print_summary
    summarise(report, ("files", f"{out / shared}, with {header}, {weights} and the sources"))
