"""Every math function against libm in a wider type, over its whole range."""

import subprocess
from pathlib import Path

import pytest

SOURCE = Path(__file__).with_name("accuracy.cpp")
EXACT = {"abs", "floor", "ceil", "trunc", "round", "rint", "fmod", "remainder", "copysign"}


@pytest.mark.parametrize(
    ("target", "samples"),
    [
        ("gcc-native", 100_000),
        ("gcc-sse2", 30_000),
        ("gcc-neon", 1_000),
        pytest.param("gcc-avx2", 1_000_000, marks=pytest.mark.slow),
        pytest.param("clang-native", 1_000_000, marks=pytest.mark.slow),
    ],
)
def test_within_4_ulp(compiler, target, samples):
    command = compiler(target).executable(SOURCE)
    report = subprocess.run([*command, str(samples)], capture_output=True, text=True, check=True).stdout
    rows = [line.split() for line in report.splitlines()]
    assert {"exp", "pow", *EXACT} <= {row[0] for row in rows}
    assert [row for row in rows if float(row[2]) > (0 if row[0] in EXACT else 4)] == []
