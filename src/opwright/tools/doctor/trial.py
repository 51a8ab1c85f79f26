"""Run as a script, in a process of its own, because a broken torch can crash or hang. Prints one line for each step."""

import json
import sys
import time


def report(step: str, **facts: object) -> None:
    print("\nopwright-trial", json.dumps({"step": step, **facts}), flush=True)


def main(with_nvcc: bool) -> None:
    import torch

    report("import", cxx11_abi=torch.compiled_with_cxx11_abi(), sees_gpu=torch.cuda.is_available())

    import opwright

    lib = opwright.Library("opwright_doctor")

    def trial(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:  # type: ignore[empty-body]
        ...

    # A body that the cache has never seen, so that the compiler really runs.
    operator = lib.elementwise(f"return 3 * x - y + T(0 * {time.time_ns()});")(trial)

    def run(device: str) -> None:
        result = operator(torch.arange(3.0, device=device), torch.ones(3, device=device)).tolist()
        if result != [-1, 2, 5]:
            raise RuntimeError(f"3x - y gave {result} on {device}, and not [-1, 2, 5]")

    started = time.monotonic()
    run("cpu")
    report("cpu", seconds=round(time.monotonic() - started, 1))
    if with_nvcc and torch.cuda.is_available():
        run("cuda")
        report("cuda")


if __name__ == "__main__":
    main("--with-nvcc" in sys.argv)
