import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

TOP = Path(__file__).parents[3]


@pytest.mark.slow
@pytest.mark.parametrize(("sanitizers", "library"), [("address,undefined", "libasan.so"), ("thread", "libtsan.so")])
def test_the_native_engine_is_clean(tmp_path, needs, sanitizers, library):
    needs(shutil.which("gcc"), "gcc")
    runtime = subprocess.check_output(["gcc", f"-print-file-name={library}"], text=True).strip()
    needs(os.path.isabs(runtime), f"gcc's {library}")
    sources = [path for path in (TOP / "engine/rank/c").glob("*.c") if path.name != "waits_module.c"]
    flags = ["-g", "-O1", "-Wall", "-Wextra", "-Werror", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    flags += ["-shared", "-fPIC", "-isystem", sysconfig.get_paths()["include"]]
    subprocess.run(["gcc", *flags, *sources, "-lm", "-o", tmp_path / "c_reads.so"], check=True)
    # The sanitizers cannot lay out their memory where addresses are as random as on newer kernels.
    command = ["setarch", "-R", "env", f"LD_PRELOAD={runtime}", "ASAN_OPTIONS=detect_leaks=0", "PYTHONMALLOC=malloc"]
    command += [sys.executable, TOP / "tests/support/drive_engine.py", tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "done\n"), done.stderr
