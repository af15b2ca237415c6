"""Model files that are damaged or are something else, and where external data may come from."""

import numpy as np
import onnx
import pytest
from support.onnx_nodes import from_text, on_interpreter
from support.onnx_plans import normal

from tilewright.program.errors import InputError
from tilewright.program.frontends.onnx.entry import read_model, read_model_bytes
from tilewright.program.frontends.onnx.external import external_names

W = normal(4, 4)
POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 90387606\n"


def product():
    return from_text("g (float[4, 4] x) => (float[4, 4] y) { y = MatMul(x, w) }", w=W)


def with_external(location, **fields):
    proto = product()
    (tensor,) = proto.graph.initializer
    tensor.ClearField("raw_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **fields}.items():
        tensor.external_data.add(key=key, value=str(value))
    return proto.SerializeToString()


def weight_of(model):
    return on_interpreter(model, [np.eye(4)])[0].tolist()


def refusal(path, content):
    path.write_bytes(content)
    with pytest.raises(InputError) as caught:
        read_model(path)
    assert str(caught.value).startswith(f"{path}: ")
    return caught.value


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "other.bin").write_bytes(W.tobytes())
    return tmp_path / "model" / "m.onnx"


@pytest.mark.parametrize("name", ["m.data", "é" * 59, "w" * 200])
def test_external_data_as_onnx_writes_it_is_read(path, name):
    model = product()
    onnx.helper.set_model_props(model, {"location": "no file"})
    onnx.save(model, path, save_as_external_data=True, location=name, size_threshold=0)
    assert external_names(path.read_bytes()) == [name]
    assert weight_of(read_model(path)) == W.tolist()


@pytest.mark.parametrize("location", ["data/w.bin", "./data/w.bin", "data\\w.bin"])
def test_an_upload_asks_only_its_resolver(location):
    files = {"data/w.bin": b"..." + W.tobytes()}
    model = read_model_bytes(with_external(location, offset=3, length=64), files.get)
    assert weight_of(model) == W.tolist()


def test_an_upload_does_not_see_the_working_folder(path, monkeypatch):
    monkeypatch.chdir(path.parents[1])
    with pytest.raises(InputError, match=r"'other\.bin' is missing"):
        read_model_bytes(with_external("other.bin"))


@pytest.mark.parametrize(
    "location", ["../other.bin", "a/../../other.bin", "..\\other.bin", "{}/other.bin", "C:w", ""]
)
def test_external_data_stays_inside_the_folder(path, location):
    content = with_external(location.format(path.parents[1]))
    assert refusal(path, content).code == "external_data_outside"
    for attempt in (external_names, lambda model: read_model_bytes(model, pytest.fail)):
        with pytest.raises(InputError, match="outside the model's own folder"):
            attempt(content)


def test_a_link_does_not_lead_out_of_the_folder(path):
    path.with_name("w.bin").symlink_to(path.parents[1] / "other.bin")
    assert refusal(path, with_external("w.bin")).code == "external_data_outside"


def test_a_model_and_its_data_may_be_links_into_one_cache(path):
    (path.parents[1] / "blob").write_bytes(with_external("w.bin"))
    path.symlink_to(path.parents[1] / "blob")
    path.with_name("w.bin").symlink_to(path.parents[1] / "other.bin")
    assert weight_of(read_model(path)) == W.tolist()


@pytest.mark.parametrize(
    ("data", "fields", "code"),
    [
        (None, {}, "external_data_missing"),
        (b"", {}, "truncated_model"),
        (W.tobytes()[:-1], {}, "truncated_model"),
        (POINTER.encode(), {}, "lfs_pointer"),
        (W.tobytes(), {"offset": -64}, "malformed_model"),
        (W.tobytes(), {"length": 32}, "malformed_model"),
    ],
    ids=range(6),
)
def test_bad_external_data_is_named(path, data, fields, code):
    if data is not None:
        path.with_name("w.bin").write_bytes(data)
    assert refusal(path, with_external("w.bin", **fields)).code == code


def test_a_file_cut_anywhere_is_called_truncated(path):
    proto = product()
    del proto.opset_import[1:]
    content = proto.SerializeToString()
    for length in range(1, len(content)):
        assert "truncated" in refusal(path, content[:length]).cause


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (POINTER.encode(), "git lfs pull"),
        (POINTER.replace("\n", "\r\n").encode("utf-8-sig"), "Git LFS pointer"),
        (b"", "the file is empty"),
        (b"<!DOCTYPE html><title>404</title>", "a web page"),
        (b"PK\x03\x04" + bytes(40), "a zip archive"),
        (b"import numpy as np\n", "not an ONNX model"),
    ],
    ids=range(6),
)
def test_what_is_not_a_model_is_called_what_it_is(path, content, words):
    assert words in str(refusal(path, content))


def test_a_damaged_file_is_read_or_refused_and_never_a_crash():
    text = """g (float[1, 2, 4, 4] x) => (float[1, 8] y) {
        c = Conv <pads = [1, 1, 1, 1], strides = [2, 2]> (x, w)
        r = Reshape(c, shape)
        y = Softmax <axis = 1> (r)
    }"""
    content = from_text(text, w=normal(2, 2, 3, 3), shape=[1, -1]).SerializeToString()
    rng, refused = np.random.default_rng(0), 0
    for _ in range(600):
        damaged = bytearray(content)
        damaged[rng.integers(len(content))] = rng.integers(256)
        try:
            read_model_bytes(bytes(damaged))
        except InputError:
            refused += 1
    assert 0 < refused < 600
