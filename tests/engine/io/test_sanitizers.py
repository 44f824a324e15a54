"""Build all the C with a sanitizer, in a copy of the package, and run its own tests on that."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import pytest

import feedbench

TOP = Path(__file__).parents[3]
TESTS = (
    "tests/engine/io/test_session.py",
    "tests/engine/io/test_repeater.py",
    "tests/engine/io/test_gets.py",
    "tests/engine/io/test_waits.py",
    "tests/workloads/test_shuffle.py",
)


@pytest.mark.slow
@pytest.mark.parametrize(("sanitizers", "library"), [("address,undefined", "libasan.so"), ("thread", "libtsan.so")])
def test_the_c_is_clean(tmp_path, needs, sanitizers, library):
    needs(shutil.which("gcc"), "gcc")
    runtime = subprocess.check_output(["gcc", f"-print-file-name={library}"], text=True).strip()
    needs(os.path.isabs(runtime), f"gcc's {library}")
    shutil.copytree(Path(feedbench.__file__).parent, tmp_path / "feedbench", ignore=shutil.ignore_patterns("*.so"))
    flags = ["-g", "-O1", "-Wall", "-Wextra", "-Werror", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    flags += ["-shared", "-fPIC", "-isystem", sysconfig.get_paths()["include"]]
    for module in tomllib.loads((TOP / "pyproject.toml").read_text())["tool"]["setuptools"]["ext-modules"]:
        built = tmp_path / f"{module['name'].replace('.', '/')}.so"
        subprocess.run(["gcc", *flags, *module["sources"], "-lm", "-o", built], cwd=TOP, check=True)
    # The sanitizers cannot lay out their memory where addresses are as random as on newer kernels.
    command = ["setarch", "-R", "env", f"LD_PRELOAD={runtime}", f"PYTHONPATH={tmp_path}", "PYTHONMALLOC=malloc"]
    command += ["ASAN_OPTIONS=detect_leaks=0", "TSAN_OPTIONS=halt_on_error=1", sys.executable]
    where = subprocess.check_output(
        [*command, "-c", "from feedbench.engine.io import c_engine as c; print(c.__file__)"]
    )
    assert where.startswith(bytes(tmp_path))
    command += ["-m", "pytest", "-sq", "-p", "no:cacheprovider", f"--basetemp={tmp_path}/t", "-k", "not python", *TESTS]
    done = subprocess.run(command, cwd=TOP, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_no_answer_makes_the_http_parser_read_out_of_bounds(tmp_path, needs):
    needs(shutil.which("gcc"), "gcc")
    needs(os.path.isabs(subprocess.check_output(["gcc", "-print-file-name=libasan.so"])), "gcc's libasan.so")
    flags = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all", "-Iengine/io/c"]
    sources = ["tests/engine/io/fuzz_answer.c", "engine/io/c/answer.c"]
    subprocess.run(["gcc", *flags, *sources, "-o", tmp_path / "fuzz"], cwd=TOP, check=True)
    command = ["setarch", "-R", "env", "ASAN_OPTIONS=detect_leaks=0", tmp_path / "fuzz"]
    plain, rounds = map(int, subprocess.check_output(command).split())
    assert rounds / 5 < plain < rounds / 2
