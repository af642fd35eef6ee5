import os
import platform
import subprocess
import sys

import pytest
from numba.core.codegen import get_host_cpu_features

TARGETS = {
    "portable": ("generic", ""),
    "avx2": ("haswell", "+avx2"),
    "vnni": ("cascadelake", "+avx2,+avx512f,+avx512bw,+avx512vl,+avx512dq,+avx512vnni"),
}


def run_twins(config, instructions, *arguments):
    name, features = TARGETS[instructions]
    return subprocess.run(
        [sys.executable, "-W", "error", "-m", "tests.embedded.twins", instructions, *arguments],
        env=os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features},
        cwd=config.rootpath,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    ).stdout


@pytest.mark.parametrize("instructions", TARGETS)
def test_kernels_agree_with_their_numpy_twins(pytestconfig, instructions):
    if missing := set(filter(None, TARGETS[instructions][1].split(","))) - set(get_host_cpu_features().split(",")):
        pytest.skip(f"this CPU cannot run the {instructions} kernels: it lacks {', '.join(sorted(missing))}")
    run_twins(pytestconfig, instructions)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="numba compiles for x86 only on x86")
@pytest.mark.parametrize(
    ("instructions", "product", "register"), [("avx2", "vpmaddubsw", "%ymm"), ("vnni", "vpdpbusd", "%zmm")]
)
def test_the_scan_compiles_to_the_intended_instructions(pytestconfig, instructions, product, register):
    lines = run_twins(pytestconfig, instructions, "assembly").splitlines()
    for expected in (product, "vpshufb"):
        assert any(expected in line and register in line for line in lines)
