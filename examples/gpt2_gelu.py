"""Swaps the GELU of distilgpt2 for an opwright operator, and compares the two models. Needs transformers.

transformers writes this GELU as eight torch calls, which between them save four tensors. The operator saves one.
"""

import copy

import torch
from torch import Tensor

import opwright as ow
from opwright.tools.bench import compare

lib = ow.Library("gpt2")


@lib.elementwise("return 0.5 * x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x)));")
def gelu_new(x: Tensor) -> Tensor: ...


def with_our_gelu(model):
    model = copy.deepcopy(model)
    for block in model.transformer.h:
        block.mlp.act = gelu_new.module()
    return model


def step(model, tokens):
    """The logits, and the gradient of the loss for every parameter."""
    logits = model(tokens, use_cache=False).logits
    loss = torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), tokens[:, 1:].flatten())
    return logits, *torch.autograd.grad(loss, list(model.parameters()))


def worst_difference(found, expected):
    """As a share of each tensor's largest element."""
    return max(((a - b).abs().max() / b.abs().max()).item() for a, b in zip(found, expected, strict=True))


def saved_bytes(model, tokens):
    """What a step keeps for its backward, other than the parameters."""
    storages = {}

    def note(tensor):
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        step(model, tokens)
    parameters = {parameter.untyped_storage().data_ptr() for parameter in model.parameters()}
    return sum(size for address, size in storages.items() if address not in parameters)


def load():
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").eval()  # no dropout, so that runs compare


def main():
    theirs = load()
    tokens = torch.randint(theirs.config.vocab_size, (2, 256), generator=torch.Generator().manual_seed(0))
    models = {"transformers": theirs, "opwright": with_our_gelu(theirs)}
    models |= {f"{name}, compiled": torch.compile(model, fullgraph=True) for name, model in models.items()}
    expected = step(theirs, tokens)
    steps = {name: lambda model=model: step(model, tokens) for name, model in models.items()}
    timings = compare(steps, threads=torch.get_num_threads(), seconds=1, rounds=7)
    print("| GELU | Step | Saved for backward | Worst difference |\n|---|---|---|---|")
    for name, model in models.items():
        difference = worst_difference(step(model, tokens), expected)
        assert difference < 1e-3, f"{name} differs by {difference}"
        print(f"| {name} | {timings[name]} | {saved_bytes(model, tokens) / 2**20:.0f} MiB | {difference:.1e} |")


if __name__ == "__main__":
    main()
