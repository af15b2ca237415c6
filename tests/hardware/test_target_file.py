from importlib.resources import files

import pytest

from tilewright.hardware.target_file import load_target
from tilewright.program.errors import InputError

TRN1 = (files("tilewright.hardware") / "targets/trn1.toml").read_text()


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
