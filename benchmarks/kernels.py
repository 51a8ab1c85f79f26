"""The example kernels, forward plus backward, at sizes that models use."""

import torch
import torch.nn.functional as F
from adam import adam_step
from ncrelu import ncrelu
from recurrence import recurrence
from report import compiled, heading, lead, row
from rms_norm import rms_norm
from train_recurrent import python_loop

from opwright.tools.bench import compare, forward_backward
from opwright.tools.tensors import using_threads


def native_rms_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def eager_rms_norm(x, weight):
    return rms_norm.reference(x, weight).to(x.dtype)


def cases(dtype):
    for shape in ((16, 64, 32, 32), (32, 64, 56, 56)):
        yield ncrelu, [torch.randn(shape).to(dtype)], {"eager": ncrelu.reference, "compile": compiled(ncrelu.reference)}
    for shape in ((1024, 1024), (4096, 4096)):
        rivals = {"eager": eager_rms_norm, "native": native_rms_norm, "compile": compiled(eager_rms_norm)}
        if dtype is torch.bfloat16:
            del rivals["native"]  # it adds up the weight's gradient in bfloat16, so its result does not agree
        yield rms_norm, [torch.randn(shape).to(dtype), torch.randn(shape[1])], rivals
    for shape in ((8, 1024, 64), (16, 512, 256)):  # torch.compile would unroll every step
        yield recurrence, [torch.rand(shape).to(dtype), torch.randn(shape).to(dtype)], {"eager": python_loop}


def adam_steps(count):
    def stepper(make):
        param = torch.nn.Parameter(torch.ones(count))
        param.grad = torch.linspace(-1, 1, count)
        step = make(param)
        return lambda: (step(), param)[1]

    def ours(param):
        moments, steps = [torch.zeros(count), torch.zeros(count)], iter(range(1, 10**9))
        return lambda: adam_step(param.data, param.grad, *moments, next(steps))

    def torchs(**options):
        return stepper(lambda param: torch.optim.Adam([param], **options).step)

    return {"opwright": stepper(ours), "eager": torchs(), "native": torchs(fused=True)}


def kernels(options) -> None:
    columns = ("opwright", "eager", "native", "compile")
    heading("Kernels", "Operator", "Shape", "Dtype", "Threads", *columns, "Lead over eager", "Lead over the fastest")

    def show(name, shape, dtype, threads, steps):
        timings = compare(steps, threads=threads, seconds=options.seconds, rounds=7)
        leads = lead(timings, ["eager"]), lead(timings, columns[1:])
        row(name, "x".join(map(str, shape)), str(dtype)[6:], threads, *(timings.get(c, "") for c in columns), *leads)

    for dtype, threads in [*((torch.float32, n) for n in options.threads), (torch.bfloat16, options.threads[-1])]:
        with using_threads(threads):
            for op, args, rivals in cases(dtype):
                if not options.only or op.__name__ in options.only:
                    steps = {name: forward_backward(f, *args) for name, f in {"opwright": op, **rivals}.items()}
                    show(op.__name__, args[0].shape, dtype, threads, steps)
    show("adam_step (no backward)", [2**22], torch.float32, options.threads[-1], adam_steps(2**22))
