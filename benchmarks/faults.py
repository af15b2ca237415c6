"""Kills the parts of a busy cluster at random moments, and brings them back. Every accepted run
must end exactly once, with the kernel of an undisturbed run."""

from __future__ import annotations

import argparse
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module
from itertools import cycle
from pathlib import Path
from threading import Event

import_module("tilewright")  # or tests/tilewright/ would be taken for it
ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))
servers, clusters = import_module("support.servers"), import_module("support.clusters")

PROGRAMS = "softmax", "rmsnorm_matmul", "bias_gelu", "layernorm", "linear_relu", "lora"
# A step on the host makes it a plan, whose kernels are searched by a further process.
PLANNED = """import numpy as np
def planned(table: "f32[64, 128]", rows: "i32[32]", w: "f32[128, 128]"):
    return np.tanh(table[rows] @ w)
"""
PARTS = "worker", "API", "Z3", "Redis", "PostgreSQL"
WORKERS, IN_FLIGHT = 2, 3


class Trial:
    def __init__(self, cluster: clusters.Cluster, seed: int) -> None:
        self.cluster, self.client, self.random = cluster, cluster.client, random.Random(seed)
        (planned := cluster.folder / "planned.py").write_text(PLANNED)
        self.programs = [*(ROOT / f"examples/{name}.py" for name in PROGRAMS), planned]
        self.accepted: dict[str, Path] = {}
        cluster.start_api()
        cluster.sql(clusters.AUDIT)
        self.workers = [cluster.start_worker() for _ in range(WORKERS)]

    def submit(self, program: Path) -> str:
        run = self.client.submit(program, strategy="heuristic", cache=False)["id"]
        self.accepted[run] = program
        return run

    def kernels(self, run_id: str) -> dict[str, bytes] | str:
        """Or why there are none."""
        run = self.client.wait(run_id, 600)
        if run["status"] != "succeeded":
            return f"{run['status']}: {run['error']}"
        names = (name for name in run["artifacts"] if name.startswith("kernel"))
        return {name: self.client.artifact(run_id, name) for name in names}

    def keep_busy(self, programs: list[Path], done: Event) -> None:
        for program in cycle(programs):
            if done.is_set():
                return
            self.client.wait(self.submit(program), 600)

    def kill(self, part: str) -> None:
        cluster, outage = self.cluster, self.random.uniform(0, 2)
        if part == "Z3":
            while not self._killed_a_solver():
                time.sleep(0.05)
        elif part == "worker":
            worker = self.workers.pop(self.random.randrange(WORKERS))
            worker.kill(), worker.wait()
            self.workers.append(cluster.start_worker())
        elif part == "API":
            cluster.api.kill(), cluster.api.wait()
            cluster.start_api()
        else:
            server = cluster.redis if part == "Redis" else cluster.postgres
            server.kill()
            time.sleep(outage)
            server.start()

    def _killed_a_solver(self) -> bool:
        if found := [pid for worker in self.workers for pid in servers.solvers(worker.pid)]:
            with suppress(ProcessLookupError):
                os.kill(self.random.choice(found), signal.SIGKILL)
                return True
        return False


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    options, kills, done = parser.parse_args(), Counter[str](), Event()
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.Postgres() as postgres,
        servers.Redis() as redis,
        clusters.Cluster(postgres, redis, Path(folder)) as cluster,
        ThreadPoolExecutor(IN_FLIGHT) as callers,
    ):
        trial = Trial(cluster, options.seed)
        calm = {program: trial.submit(program) for program in trial.programs}
        wanted = {program: trial.kernels(run) for program, run in calm.items()}
        assert all(isinstance(kernels, dict) and kernels for kernels in wanted.values()), wanted
        shares = (trial.programs[first::IN_FLIGHT] for first in range(IN_FLIGHT))
        calling = [callers.submit(trial.keep_busy, share, done) for share in shares]
        try:
            for _ in range(options.kills):
                time.sleep(trial.random.uniform(0, 2))
                trial.kill(part := trial.random.choice(PARTS))
                kills[part] += 1
        finally:
            done.set()
        for caller in calling:
            caller.result()
        runs = {run: p for run, p in trial.accepted.items() if run not in calm.values()}
        wrong = [run for run, program in runs.items() if trial.kernels(run) != wanted[program]]
        endings = Counter(run for (run,) in cluster.sql("SELECT run FROM endings"))
        attempts = Counter(trial.client.get(run)["attempts"] for run in runs)
        for run in wrong:
            print(f"{run} of {runs[run].stem}: {str(trial.kernels(run))[:300]}")
    once = endings == Counter(trial.accepted.keys())
    print("Killed:", ", ".join(f"{part} {kills[part]} times" for part in PARTS))
    print("Runs by their attempts:", dict(sorted(attempts.items())))
    print(f"{len(runs) - len(wrong)} of {len(runs)} runs have the undisturbed kernel.")
    print("Each ended exactly once." if once else f"Endings are wrong: {endings}")
    sys.exit(bool(wrong) or not once)


if __name__ == "__main__":
    main()
