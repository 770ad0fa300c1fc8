"""The package as a learner gets it: from a wheel or a git URL, far from any checkout."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from support.lessons import ROOT
from support.repeats import with_repeats

pytestmark = pytest.mark.slow

RUN_LESSON_09 = """
import json, pathlib, tutorlib
from tutorlib.course import runner
events = runner.run(pathlib.Path("my-lessons/09_tiled_attention.ipynb"), mode="test").events
print(json.dumps([tutorlib.__file__, events["missing"], [c["status"] for c in events["claim"]]]))
"""


def run(*command, cwd):
    clean = {k: v for k, v in os.environ.items() if k != "PYTHONPATH"} | {
        "CUDA_VISIBLE_DEVICES": ""
    }
    done = subprocess.run([*map(str, command)], cwd=cwd, env=clean, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def clone(tmp_path):
    """A repository with one commit, of the files as they are now."""
    folder = tmp_path / "clone"
    litter = shutil.ignore_patterns("__pycache__", ".ipynb_checkpoints")
    for name in ("src", "notebooks", "docs", "labextension", "tests/released"):
        shutil.copytree(ROOT / name, folder / name, ignore=litter)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    who = "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for words in (["init"], ["add", "."], [*who, "commit", "--no-gpg-sign", "-m", "All"]):
        run("git", *words, cwd=folder)
    return folder


@pytest.fixture
def python(tmp_path):
    """A new environment that borrows this one's packages, so that nothing is downloaded."""
    venv.create(tmp_path / "env")
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return tmp_path / "env/bin/python"


def wheel_of(clone):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", cwd=clone)
    return next(clone.glob("dist/*.whl"))


def url_of(clone):
    return f"git+{clone.as_uri()}"


@pytest.mark.parametrize("source", with_repeats([wheel_of, url_of], always=[wheel_of]))
def test_an_install_runs_lesson_09_from_an_empty_folder(tmp_path, clone, python, source):
    flags = "--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed"
    run(python, "-m", "pip", "install", *flags, source(clone), cwd=tmp_path)
    shutil.rmtree(clone)
    (empty := tmp_path / "empty").mkdir()
    assert "21 lessons" in run(python.with_name("tutorlib"), "lab", "--copy-only", cwd=empty)
    assert "__global__" in (empty / "my-lessons/03_coalescing.ipynb").read_text("utf-8")
    home, missing, claims = json.loads(run(python, "-c", RUN_LESSON_09, cwd=empty))
    assert Path(home).is_relative_to(tmp_path / "env")
    assert missing == [] and set(claims) == {"holds"}
    assert (Path(home).parent / "recordings/h200/02_arithmetic_intensity.json").exists()
    assert (tmp_path / "env/share/jupyter/labextensions/tutorlib/package.json").exists()
    assert (Path(home).parent / "material/tests/released/0.1.0/notebooks").is_dir()


def test_pip_keeps_the_torch_and_triton_that_are_there(tmp_path, clone, python):
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    for name, version in (("torch", "2.4.0"), ("triton", "3.0.0")):  # older than any that we pin
        (info := packages / f"{name}-{version}.dist-info").mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n")
    flags = "--no-index", "--dry-run", "--quiet", "--report", "-"
    report = json.loads(run(python, "-m", "pip", "install", *flags, wheel_of(clone), cwd=tmp_path))
    assert {each["metadata"]["name"] for each in report["install"]} <= {"tutorlib"}
