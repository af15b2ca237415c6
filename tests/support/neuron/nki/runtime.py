"""As nrtpy. Its device takes twice the simulated time, and is disturbed in one run."""

import json
from pathlib import Path
from types import SimpleNamespace


class NrtpyTensor(SimpleNamespace):
    @classmethod
    def from_numpy(cls, array, name=None, core_id=0):
        return cls(name=name, shape=array.shape)


class NrtpyModel(SimpleNamespace):
    @classmethod
    def load_from_neff(cls, neff_path):
        neff = json.loads(Path(neff_path).read_text())
        return cls(input_tensors_info=dict.fromkeys(neff["inputs"]), time_us=neff["time_us"])

    def benchmark(self, inputs, outputs=None, warmup_iter=5, benchmark_iter=5, mode="device"):
        assert mode == "device" and inputs.keys() == self.input_tensors_info.keys()
        return SimpleNamespace(durations_ms=[1e3] + [2e-3 * self.time_us] * (benchmark_iter - 1))
