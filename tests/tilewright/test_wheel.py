"""The wheel holds every source and data file, under one package."""

import shutil
import subprocess
import sys
import tomllib
import zipfile


def test_wheel_holds_every_file(request, tmp_path):
    root = request.config.rootpath
    project = tomllib.loads((root / "pyproject.toml").read_text())
    expected = set()
    for package, folder in project["tool"]["setuptools"]["package-dir"].items():
        litter = shutil.ignore_patterns("__pycache__", ".*")
        copy = shutil.copytree(root / folder, tmp_path / folder, ignore=litter)
        files = [path.relative_to(copy).as_posix() for path in copy.rglob("*") if path.is_file()]
        expected |= {f"{package.replace('.', '/')}/{file}" for file in files}
    for file in filter(lambda path: path.is_file(), root.iterdir()):
        shutil.copy(file, tmp_path)

    command = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(command, cwd=tmp_path, check=True)

    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == expected
    assert {"tilewright/py.typed", "tilewright/hardware/targets/trn1.toml"} <= expected
