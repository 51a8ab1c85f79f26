"""The compiler flags that make elementwise loops vectorise, and build quickly."""

import platform

# Results stay those of IEEE arithmetic. Only errno and the exception flags, which nothing reads, are given up.
_COMMON = ("-O2", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off")

_FAMILY = {
    "gcc": ("-fno-thread-jumps", "-funswitch-loops", "-fpeel-loops", "--param=vect-epilogues-nomask=0"),
    "clang": ("-mllvm", "-inline-threshold=100000", "-Wno-pass-failed"),
}


def elementwise_cflags(family: str) -> tuple[str, ...]:
    """Return the flags for a unit that includes <opwright/elementwise.h>. `family` is "gcc" or "clang"."""
    width = ("-mprefer-vector-width=512",) if platform.machine() == "x86_64" else ()
    return (*_COMMON, *_FAMILY[family], *width)
