"""The usual first extension, as a rival: serial pybind loops with hand-written gradients, for contiguous float32."""

import functools

import torch
from formulas import FORMULAS, Formula

import opwright as ow


def _source(formula: Formula) -> str:
    names = "abc"[: formula.inputs]
    parameters = ", ".join(f"torch::Tensor t{name}" for name in names)
    pointers = "".join(f"const float* p{name} = t{name}.data_ptr<float>();" for name in names)
    loop = "for (int64_t i = 0, n = ta.numel(); i < n; ++i) { float value, da, db, dc;"
    loop += "".join(f"float {name} = p{name}[i];" for name in names) + formula.by_hand
    grads = "".join(
        f"auto g{name} = torch::empty_like(ta); float* q{name} = g{name}.data_ptr<float>();" for name in names
    )
    return f"""
        torch::Tensor {formula.name}_forward({parameters}) {{
          {pointers} auto out = torch::empty_like(ta); float* q = out.data_ptr<float>();
          {loop} q[i] = value; }}
          return out;
        }}
        std::vector<torch::Tensor> {formula.name}_backward(torch::Tensor grad, {parameters}) {{
          {pointers} {grads} const float* incoming = grad.data_ptr<float>();
          {loop} {"".join(f"q{name}[i] = incoming[i] * d{name};" for name in names)} }}
          return {{{", ".join(f"g{name}" for name in names)}}};
        }}"""


@functools.cache
def _extension():
    functions = [f"{formula.name}_{way}" for formula in FORMULAS for way in ("forward", "backward")]
    return ow.load_inline("plain_loops", list(map(_source, FORMULAS)), functions=functions, extra_cflags=["-O3"])


def plain_loop(formula: Formula):
    forward, backward = (getattr(_extension(), f"{formula.name}_{way}") for way in ("forward", "backward"))

    class Loop(torch.autograd.Function):
        @staticmethod
        def forward(ctx, *inputs):
            ctx.save_for_backward(*inputs)
            return forward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return tuple(backward(grad.contiguous(), *ctx.saved_tensors))

    return Loop.apply
