from dataclasses import replace
from importlib.resources import files

import pytest

from tilewright.hardware.backend import backend_of, load_target
from tilewright.hardware.cpu import host
from tilewright.hardware.cpu.host import runnable_isas, target_of
from tilewright.hardware.cpu.runtime.compiler import Compiler
from tilewright.hardware.measure.machine import Machine, from_files, from_sysctl, this_machine
from tilewright.hardware.target_file import INSTALLED
from tilewright.program.errors import InputError

KIB, MIB = 1 << 10, 1 << 20
HASWELL = Machine("x86_64", "Haswell", frozenset(["avx2", "fma", "f16c"]), (KIB, MIB, MIB), 4)
GCC = Compiler(("gcc",), "gcc 12", openmp=True)
CPUINFO = """\
processor\t: 0
cpu family\t: 6
model\t\t: 85
model name\t: Intel(R) Xeon(R)   Gold
flags\t\t: fma f16c avx2 avx512f avx512dq avx512bw avx512vl

processor\t: 1
"""


def tree(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root


def test_linux_tells_the_model_features_and_caches_of_the_cores_in_use(tmp_path):
    caches = [(1, "Data", "48K"), (1, "Instruction", "32K"), (2, "Unified", "2M"), (3, "", "9216K")]
    files = {
        f"sys/devices/system/cpu/cpu2/cache/index{i}/{name}": str(value)
        for i, entry in enumerate(caches)
        for name, value in zip(("level", "type", "size"), entry, strict=True)
    }
    machine = from_files("x86_64", tree(tmp_path, files | {"proc/cpuinfo": CPUINFO}), [2, 3, 5])
    assert (machine.model, machine.threads) == ("Intel(R) Xeon(R) Gold (6/85)", 3)
    assert machine.caches == (48 * KIB, 2 * MIB, 9 * MIB)
    assert runnable_isas(machine) == ["avx512", "avx2", "portable"]


def test_a_system_that_tells_nothing_gets_portable_vectors(tmp_path):
    machine = from_files("riscv64", tmp_path, [0])
    assert runnable_isas(machine) == ["portable"]
    assert min(machine.caches) >= 32 * KIB


def test_an_arm_mac_has_32_registers_and_no_third_cache():
    said = "machdep.cpu.brand_string: Apple M2\nhw.l1dcachesize: 65536\nhw.l2cachesize: 4194304\n"
    processor = target_of(from_sysctl("aarch64", said, 8), GCC, "portable", 8)
    assert (processor.model, processor.registers) == ("Apple M2", 32)
    assert processor.caches == (64 * KIB, 4 * MIB, 4 * MIB)


@pytest.mark.parametrize(
    ("groups", "limits", "threads"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000"}, 8),
        ("0::/a/b", {"a/b/cpu.max": "600000 100000", "a/cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("3:cpu:/gone", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 8),
    ],
)
def test_the_tightest_quota_limits_the_threads(tmp_path, groups, limits, threads):
    files = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    root = tree(tmp_path, files | {"proc/self/cgroup": groups})
    assert from_files("x86_64", root, list(range(8))).threads == threads


def test_the_digest_follows_model_instructions_threads_and_compiler():
    targets = [
        target_of(HASWELL, GCC, "avx2", 4),
        target_of(replace(HASWELL, model="Broadwell"), GCC, "avx2", 4),
        target_of(HASWELL, GCC, "portable", 4),
        target_of(HASWELL, GCC, "avx2", 2),
        target_of(HASWELL, replace(GCC, identity="gcc 13"), "avx2", 4),
    ]
    assert len({target.digest for target in targets}) == len(targets)
    assert target_of(replace(HASWELL, threads=64), GCC, "avx2", 4).digest == targets[0].digest


def test_the_default_is_the_best_instruction_set_on_every_usable_thread(monkeypatch):
    monkeypatch.delenv("TILEWRIGHT_ISA", raising=False)
    monkeypatch.setattr(host, "find_compiler", lambda: GCC)
    target, machine = load_target("cpu"), this_machine()
    assert "cpu" in INSTALLED and target.timing == "measured"
    assert target.isa == runnable_isas(machine)[0]
    assert target.threads == machine.threads


def test_an_instruction_set_can_be_chosen_only_if_the_processor_has_it(monkeypatch):
    monkeypatch.setattr(host, "this_machine", lambda: HASWELL)
    monkeypatch.setenv("TILEWRIGHT_ISA", "portable")
    assert load_target("cpu").lanes == 4
    for isa, cause in [("avx512", "lacks avx512f"), ("sse9", "unknown instruction set 'sse9'")]:
        monkeypatch.setenv("TILEWRIGHT_ISA", isa)
        with pytest.raises(InputError, match=f"(?s){cause}.*avx2 or portable"):
            load_target("cpu")


@pytest.mark.parametrize("threads", [0, -1, 10**6, 1.5, "2", True])
def test_bad_threads_are_refused(threads):
    with pytest.raises(InputError, match="threads must be a whole number from 1 to"):
        load_target("cpu", threads)


def test_a_simulated_target_has_no_threads():
    with pytest.raises(InputError, match="trn1 is simulated, and has no threads"):
        load_target("trn1", 2)


@pytest.mark.parametrize(
    "text", ['extends = "cpu"', (files("tilewright.hardware") / "targets/cpu.toml").read_text()]
)
def test_a_file_cannot_build_on_cpu(tmp_path, text):
    (tmp_path / "chip.toml").write_text(text)
    with pytest.raises(InputError, match="neither extend nor copy"):
        load_target(str(tmp_path / "chip.toml"))


def test_nki_kernels_are_not_profiled_on_cpu():
    with pytest.raises(InputError, match="cannot be profiled on cpu"):
        backend_of(load_target("cpu")).profile_source("kernel.py", None, {}, None)
