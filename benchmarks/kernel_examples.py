"""The example kernels, forward plus backward, at sizes that models use."""

import torch
import torch.nn.functional as F
from adam import adam_step
from cross_entropy import cross_entropy
from dropout import dropout
from multi_adam import multi_adam
from ncrelu import ncrelu
from recurrence import recurrence
from report import compiled, heading, lead, row
from rms_norm import rms_norm
from rotary import rotary
from train_recurrent import python_loop

from opwright.tools.bench import compare, forward_backward
from opwright.tools.tensors import using_threads


def native_rms_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight, 1e-6)


def eager_rms_norm(x, weight):
    return rms_norm.reference(x, weight).to(x.dtype)


def eager_cross_entropy(logits, target):
    return F.cross_entropy(logits, target, reduction="none")


def cases(dtype):
    args = [torch.randn(128, 32000).to(dtype), torch.randint(32000, (128,))]
    yield cross_entropy, args, {"eager": eager_cross_entropy, "compile": compiled(cross_entropy.reference)}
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


def multi_adam_steps(count):
    sizes = torch.logspace(1.5, 5.5, count).long()[torch.randperm(count)].tolist()

    def parameters():
        params = [torch.nn.Parameter(torch.ones(size)) for size in sizes]
        for param in params:
            param.grad = torch.linspace(-1, 1, len(param))
        return params

    params, steps = parameters(), iter(range(1, 10**9))
    moments = [[torch.zeros(size) for size in sizes] for _ in range(2)]

    @torch.no_grad()
    def ours():
        multi_adam(params, [param.grad for param in params], *moments, next(steps))
        return params[0]

    def torchs(**options):
        own = parameters()
        step = torch.optim.Adam(own, **options).step
        return lambda: (step(), own[0])[1]

    return {"opwright": ours, "eager": torchs(), "native": torchs(fused=True)}


def arguments(options) -> None:
    """What strides and random numbers cost."""
    heading("Kinds of argument", "Operator", "Time", "Compared with", "Time", "Ratio")
    threads = options.threads[-1]

    def show(name, step, other, other_step):
        timings = compare({name: step, other: other_step}, threads=threads, seconds=options.seconds, rounds=7)
        row(name, timings[name], other, timings[other], f"{timings[name].median / timings[other].median:.2f}")

    q, angles = torch.randn(4, 512, 16, 128).transpose(1, 2), torch.randn(2, 512, 64)
    dense = q.contiguous()
    show("rotary, transposed", lambda: rotary(q, *angles), "contiguous", lambda: rotary(dense, *angles))
    x = torch.zeros(2**20)  # so that different masks agree
    show("dropout", lambda: dropout(x), "F.dropout", lambda: F.dropout(x))


def kernels(options) -> None:
    columns = ("opwright", "eager", "native", "compile")
    heading("Kernels", "Operator", "Shape", "Dtype", "Threads", *columns, "Lead over eager", "Lead over the fastest")

    def show(name, shape, dtype, threads, steps):
        tolerance = torch.finfo(dtype).eps ** 0.5  # of the inputs' dtype, though a result may be wider
        timings = compare(steps, threads=threads, seconds=options.seconds, rounds=7, tolerance=tolerance)
        leads = lead(timings, ["eager"]), lead(timings, columns[1:])
        row(name, "x".join(map(str, shape)), str(dtype)[6:], threads, *(timings.get(c, "") for c in columns), *leads)

    for dtype, threads in [*((torch.float32, n) for n in options.threads), (torch.bfloat16, options.threads[-1])]:
        with using_threads(threads):
            for op, args, rivals in cases(dtype):
                if not options.only or op.__name__ in options.only:
                    steps = {name: forward_backward(f, *args) for name, f in {"opwright": op, **rivals}.items()}
                    show(op.__name__, args[0].shape, dtype, threads, steps)
    show("adam_step (no backward)", [2**22], torch.float32, options.threads[-1], adam_steps(2**22))
    show("multi_adam (no backward)", ["200 tensors"], torch.float32, options.threads[-1], multi_adam_steps(200))
    arguments(options)
