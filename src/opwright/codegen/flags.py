"""The compiler flags that make elementwise loops vectorise, and build quickly."""

import platform

_COMMON = ("-O3", "-fopenmp-simd")

_GCC = (
    # These copy or move code around branches, until the branches can no longer become selects.
    "-fno-split-paths",
    "-fno-split-loops",
    "-fno-tree-loop-distribution",
    "-fno-tree-loop-distribute-patterns",
    # A body's loop with a constant count vectorises once it is unrolled.
    "--param=max-completely-peel-times=32",
    "--param=max-completely-peeled-insns=4000",
    "--param=max-peel-branches=256",
    # This would hoist `flag ? x : y` as a choice between two addresses, and leave both values in memory.
    "-fno-tree-loop-im",
    # One copy of the loop for each way that a branch on a parameter can go.
    "--param=max-unswitch-insns=2000",
    # Dual numbers are large structs, and must become separate variables.
    "--param=sra-max-scalarization-size-Ospeed=4096",
    # Keep the work on several vectors interleaved.
    "-fno-tree-ter",
    # Work that would only add to the build time.
    "-fno-ipa-cp-clone",
    "--param=vect-epilogues-nomask=0",
    "-fno-tree-slp-vectorize",
)

_CLANG = ("-mllvm", "-inline-threshold=100000", "-mllvm", "-unroll-threshold=4000", "-Wno-pass-failed")


def elementwise_cflags(family: str, memory_bound: bool = False) -> tuple[str, ...]:
    """Return the flags for a unit that includes <opwright/elementwise.h>. `family` is "gcc" or "clang".

    A loop that only waits for memory streams it faster with 256-bit vectors.
    """
    width = (f"-mprefer-vector-width={256 if memory_bound else 512}",) if platform.machine() == "x86_64" else ()
    return (*_COMMON, *ieee_cflags(family), *{"gcc": _GCC, "clang": _CLANG}[family], *width)


def loop_cflags(family: str) -> tuple[str, ...]:
    """Return the flags for the generated code of a loop operator, whose vectors are explicit."""
    gcc = (
        # Only the loops that are marked as SIMD are vectorised.
        "-fno-tree-slp-vectorize",
        "--param=vect-epilogues-nomask=0",
        "-fno-thread-jumps",
        # Vectors of several registers are large structs, and must become separate variables.
        "--param=sra-max-scalarization-size-Ospeed=4096",
        # A math function vectorises only once it is inlined.
        "--param=max-inline-insns-single=1000",
        "--param=inline-unit-growth=1000",
        "--param=large-function-growth=10000",
        "-Wno-psabi",
    )
    clang = ("-Wno-pass-failed", "-fno-slp-vectorize", "-mllvm", "-inline-threshold=1000")
    return ("-O2", "-fwrapv", "-fopenmp-simd", *(gcc if family == "gcc" else clang))


def kernel_cflags(family: str) -> tuple[str, ...]:
    flags = ("-O3", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math")
    # g++ vectorises a loop after checking that its views do not overlap, but by default gives up at ten pairs.
    gcc = ("--param=vect-max-version-for-alias-checks=50", "-fno-split-paths")
    return flags + gcc if family == "gcc" else flags


def ieee_cflags(family: str) -> tuple[str, ...]:
    """Return the flags that undo -ffast-math, -Ofast and each of their parts. They go after the author's own.

    Results are then those of IEEE arithmetic. Only errno and the exception flags are given up.
    """
    own = ("-fno-single-precision-constant",) if family == "gcc" else ("-fdenormal-fp-math=ieee",)
    return ("-fno-fast-math", *own, "-fno-math-errno", "-fno-trapping-math", "-ffp-contract=off")
