import re
from importlib.resources import files

import pytest

from tilewright.hardware.backend import load_target
from tilewright.hardware.isa.formula import Facts
from tilewright.program.errors import InputError

INSTALLED = files("tilewright.hardware") / "targets"
TRN1 = (INSTALLED / "trn1.toml").read_text()
HEAD = 'version = 1\nname = "mine"\ndescription = "A changed trn1"\nextends = "trn1"\n'


def edited(tmp_path, old, new):
    assert old in TRN1
    (tmp_path / "chip.toml").write_text(TRN1.replace(old, new, 1))
    return load_target(str(tmp_path / "chip.toml"))


def test_an_unknown_target_lists_the_known_ones():
    with pytest.raises(InputError, match=r"(?s)unknown target 'tpu'.*trn1"):
        load_target("tpu")


def test_the_digest_follows_figures_and_not_comments(tmp_path, trn1):
    assert edited(tmp_path, "# fitted", "# tuned").digest == trn1.digest
    assert edited(tmp_path, "ghz = 2.8", "ghz = 2.9").digest != trn1.digest


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ghz = 2.8", "ghz = -1", "engines.tensor.ghz"),
        ("version = 1", "version = 7", "version"),
        ("launch_us", "lunch_us", "launch_us"),
        (
            'engine = "tensor"',
            'engine = "matrix"',
            "instructions.nc_matmul.engine: 'matrix' is not defined",
        ),
        (
            'cycles = "8 * f"',
            'cycles = "8 * n"',
            "instructions.reciprocal.cycles: unknown name 'n'",
        ),
        ('cycles = "8 * f"', 'cycles = "dst.__class__"', "an operand has no '__class__'"),
        ("1 / data[p, f]", "1 / data[f, p]", "instructions.reciprocal.meaning"),
        ("[peak]", "[peak", "line"),
    ],
)
def test_a_faulty_file_names_the_key(tmp_path, old, new, message):
    with pytest.raises(InputError) as error:
        edited(tmp_path, old, new)
    assert message in error.value.cause


def extending(tmp_path, changes):
    (tmp_path / "chip.toml").write_text(HEAD + changes)
    return load_target(str(tmp_path / "chip.toml"))


@pytest.mark.parametrize(
    ("changes", "has"),
    [
        ("", set()),
        ('remove = ["instructions.dma_transpose", "instructions.dma_transpose_on_chip"]', set()),
        ('instructions.dma_transpose.cycles = "p * f"', {"dma_transpose"}),
        ('instructions.dma_turn.like = "dma_transpose"', {"dma_turn"}),
    ],
)
def test_a_chip_has_what_its_parent_lacks_only_if_it_describes_it(tmp_path, changes, has):
    names = extending(tmp_path, changes).available
    assert {name for name in names if name.startswith("dma_t")} == has


COPY = "instructions.tensor_copy"
FAULTS = {
    "launch_us = nan": "launch_us: ",
    "instructions.load.align.out = 4": "instructions.load.align: 'out'",
    "engines.vector.gigahertz = 1": "engines.vector.gigahertz: ",
    'engines.vector.cycles = "cycles / stride"': "engines.vector.cycles: ",
    "constants.dma_bytes_per_ns = 0": "instructions.load.cycles: ",
    'remove = ["ports.dram"]': "remove: 'ports.dram'",
    'remove = "ports.sbuf"': "remove: ",
    'remove = ["dtypes.f32"]': "dtypes: f32",
    'remove = ["memories.sbuf.bytes"]': "memories.sbuf.bytes: ",
    'remove = ["instructions.store"]': "instructions: none that the search may select writes",
    'memories.disk.print = "d"': "memories: ",
    "memories.psum.bank = 99999": "memories.psum.bank: ",
    'ports.sbuf.memory = "cache"': "ports.sbuf.memory: 'cache'",
    'ports.sbuf.engines = ["vectr"]': "ports.sbuf.engines: 'vectr'",
    "ports.sbuf.per_bank = true": "ports.sbuf.per_bank: ",
    'print.allocate = "new({size})"': "print.allocate: 'size'",
    'print.imports = ["import"]': "print.imports: ",
    'choices.alu.less.meaning = "a <"': "choices.alu.less.meaning: ",
    'choices.alu.less.meaning = "a + c"': "choices.alu.less.meaning: ",
    'choices.alu.less.meaning = "smaller(a, b)"': "choices.alu.less.meaning: ",
    'choices.activation.sin.meaning = "a + b"': "instructions.activation.meaning: with op = sin",
    'choices.reduction.minimum.meaning = "a - b"': "instructions.tensor_reduce.meaning: ",
    "choices.activation.sin.valid = [[3, -3]]": "choices.activation.sin.valid: ",
    "choices.none = {}": "choices.none: ",
    'instructions.mine.like = "yours"': "instructions.mine.like: 'yours'",
    f'{COPY}.operands.src = "cache[p, f]"': f"{COPY}.operands.src: 'cache'",
    f'{COPY}.operands.src = "sbuf[p, f]: f64"': f"{COPY}.operands.src: ",
    f'{COPY}.operands.src = "hbm[]"': f"{COPY}.operands.src: ",
    f'{COPY}.operands.dst = "constant[p, f]"': f"{COPY}.meaning: 'dst'",
    f'{COPY}.options.op = "unary"': f"{COPY}.options: 'unary'",
    f'{COPY}.flags = ["src"]': f"{COPY}: 'src'",
    f"{COPY}.limits.n = 4": f"{COPY}.limits: 'n'",
    f'{COPY}.single = ["n"]': f"{COPY}.single: 'n'",
    f"{COPY}.defaults.bias = 0": f"{COPY}.defaults: 'bias'",
    f"{COPY}.defaults.src = 0": f"{COPY}.print: put the optional",
    f"{COPY}.valid.data = [[0, 1]]": f"{COPY}.valid: 'data'",
    f'{COPY}.meaning = ["other[p, f] = src[p, f]"]': f"{COPY}.meaning: it must assign",
    f'{COPY}.meaning = ["dst[p, f] = sum(n, src[p, f])"]': f"{COPY}.meaning: ",
    f'{COPY}.meaning = ["dst[p, f] = recur(f, 0, previous + src[p, f])"]': f"{COPY}.meaning: recur",
    f'{COPY}.print = "copy({{dst}}, {{source}})"': f"{COPY}.print: 'source'",
    f'{COPY}.print = "copy({{dst}})"': f"{COPY}.print: it leaves out {{src}}",
    f'{COPY}.print = "copy({{dst}}, {{src}}"': f"{COPY}.print: this would not print",
    f'{COPY}.cycles = "64 / (f - 1)"': f"{COPY}.cycles: division by zero at p = 1, f = 1",
    f'{COPY}.cycles = "f - 2"': f"{COPY}.cycles: -1 is no number",
    f'{COPY}.cycles = "src.dtype"': f"{COPY}.cycles: ",
    f'{COPY}.cycles = "f.bytes"': f"{COPY}.cycles: ",
    f'{COPY}.requires = ["src.dtype > 2"]': f"{COPY}.requires: ",
}


@pytest.mark.parametrize("change", FAULTS)
def test_a_fault_that_would_surface_later_is_found_on_reading(tmp_path, change):
    with pytest.raises(InputError) as error:
        extending(tmp_path, change)
    assert error.value.cause.startswith(FAULTS[change])
    assert (error.value.code, error.value.place.file) == ("bad_target", str(tmp_path / "chip.toml"))


def test_a_formula_that_fails_at_one_size_names_its_key_then(tmp_path):
    chip = extending(tmp_path, f'{COPY}.cycles = "f + 1 / (f - 77) * 0"')
    facts = dict.fromkeys(["dst", "src"], Facts("sbuf", "f32", 4, 77, 4))
    with pytest.raises(InputError, match=f"{COPY}.cycles: division by zero at p = 8, f = 77"):
        chip.instructions["tensor_copy"].duration({}, facts, {"p": 8, "f": 77})


def test_a_file_changes_only_the_keys_that_it_gives(tmp_path, trn1):
    chip = extending(tmp_path, 'remove = ["ports.sbuf"]\nmemories.sbuf.bytes = 4096')
    assert (chip.memories["sbuf"].bytes, chip.memories["sbuf"].partitions) == (4096, 128)
    assert list(chip.ports) == ["psum"]
    assert list(chip.instructions) == list(trn1.instructions)


def test_the_digest_follows_the_file_that_is_extended(tmp_path):
    (tmp_path / "child.toml").write_text(HEAD.replace('"trn1"', '"chip.toml"'))
    digests = set()
    for launch in (1, 2):
        extending(tmp_path, f"launch_us = {launch}")
        digests.add(load_target(str(tmp_path / "child.toml")).digest)
    assert len(digests) == 2


@pytest.mark.parametrize("parent", ["chip.toml", "missing.toml", "trn9"])
def test_a_parent_must_exist_and_be_another_file(tmp_path, parent):
    (tmp_path / "chip.toml").write_text(HEAD.replace('"trn1"', f'"{parent}"'))
    with pytest.raises(InputError, match=f"extends: .*{parent}"):
        load_target(str(tmp_path / "chip.toml"))


@pytest.mark.parametrize("name", ["trn1", "trn2"])
def test_installed_files_pass_the_checks_of_a_users_file(name):
    assert load_target(str(INSTALLED / f"{name}.toml")).digest == load_target(name).digest


@pytest.mark.parametrize("name", ["trn1", "trn2"])
def test_every_figure_says_where_it_comes_from(name):
    text = (INSTALLED / f"{name}.toml").read_text()
    lines = re.sub(r'(?s)""".*?"""', '""', text).splitlines()
    figure = r"(?!version)[\w.]+ = \d|(cycles|limits|multiply_adds_per_ns) ="
    figures = [line for line in lines if re.match(figure, line)]
    assert len(figures) > 10
    assert not [line for line in figures if not re.search("# (documented|fitted|assumed)", line)]
    assert sum("# fitted" in line for line in figures) <= 4
