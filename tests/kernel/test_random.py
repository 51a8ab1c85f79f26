from typing import Annotated

import pytest
import torch
from dropout import dropout, seeded_dropout
from torch import Tensor
from torch.utils.checkpoint import checkpoint

import opwright as ow

CODE = """
void philox(ow::In<uint32_t, 1> words, ow::In<uint64_t, 0> key, ow::Out<uint32_t, 1> out) {
  const auto found = ow::detail::Philox{words(0), words(1), words(2), words(3)}.encrypted(key());
  out(0) = found.a, out(1) = found.b, out(2) = found.c, out(3) = found.d;
}
void draw(ow::Seed seed, int64_t first, int64_t count, ow::Out<float, 2> out) {
  for (int64_t i = 0; i < count; ++i) out(0, i) = seed.uniform(first + i), out(1, i) = seed.normal(first + i);
}
"""
lib = ow.Library("random_numbers", code=CODE)
Words = Annotated[Tensor, "4", torch.uint32]


@lib.kernel(cpu="philox")
def philox(words: Words, key: Annotated[Tensor, "", torch.uint64]) -> Words: ...


@lib.kernel(cpu="draw")
def draw(seed: ow.Seed, first: int, count: int) -> Annotated[Tensor, "2 {count}", torch.float32]: ...


def encrypt(words, key):
    return philox(torch.tensor(words, dtype=torch.uint32), torch.tensor(key, dtype=torch.uint64)).tolist()


def test_philox_gives_the_known_answers_of_random123():
    assert encrypt([0] * 4, 0) == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert encrypt([2**32 - 1] * 4, 2**64 - 1) == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    pi = [0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344]
    assert encrypt(pi, 0x299F31D0_A4093822) == [0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1]


def test_all_bits_of_the_seed_and_the_counter_count():
    found = draw(torch.tensor(-5), 7 * 2**32 + 3, 1)[0].item()
    assert found == (encrypt([3, 7, 0, 0], 2**64 - 5)[0] >> 8) / 2**24


def test_distributions():
    count = 400_000
    uniform, normal = draw(ow.seed(), 0, count).double()
    assert uniform.min() >= 0
    assert uniform.max() < 1
    for fractions in (uniform, torch.special.ndtr(normal)):  # Kolmogorov-Smirnov, at the 0.1% level
        assert (fractions.sort().values - torch.arange(count) / count).abs().max() < 1.95 / count**0.5
    rows = torch.stack([uniform, uniform.roll(1), normal, normal.roll(1), normal.square()])
    assert (rows.corrcoef() - torch.eye(5)).abs().max() < 4 / count**0.5


def test_seeds_follow_the_generator():
    torch.manual_seed(1)
    first, second = ow.seed(), ow.seed()
    assert (first.shape, first.dtype) == ((), torch.int64)
    assert first != second
    assert ow.seed(generator=torch.Generator().manual_seed(1)) == first
    assert ow.seed("meta").is_meta


def test_a_number_is_no_seed():
    with pytest.raises(RuntimeError, match=r"seed must be a seed, from ow\.seed\(\); got 3\.$"):
        draw(3, 0, 1)
    with pytest.raises(RuntimeError, match="seed must have dtype int64"):
        draw(torch.tensor(3.0), 0, 1)


def test_dropout_keeps_no_mask_and_has_the_same_one_in_cuda_code():
    x, seed, saved = torch.rand(50_000).add(1).requires_grad_(), ow.seed(), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.numel()) or t, lambda t: t):
        out = seeded_dropout(x, seed, 0.25)
    assert saved == [1]
    factors = (draw(seed, 0, len(x))[0] >= 0.25) / 0.75
    torch.testing.assert_close((out, *torch.autograd.grad(out.sum(), x)), (x * factors, factors))
    with ow.emulate_cuda():
        assert torch.equal(seeded_dropout(x, seed, 0.25), out)
    assert torch.equal(dropout(x, 0), x)
    assert not dropout(x, 1).any()


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiled_dropout_draws_anew(backend):
    twice = torch.compile(lambda x: (dropout(x), dropout(x)), backend=backend, fullgraph=True)
    x = torch.ones(256, requires_grad=True)
    torch.manual_seed(3)
    masks = [*twice(x), *twice(x)]
    assert len({tuple(mask.tolist()) for mask in masks}) == 4
    assert torch.equal(torch.autograd.grad(masks[0].sum(), x)[0], masks[0])
    torch.manual_seed(3)
    assert torch.equal(twice(x)[1], masks[1])


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_repeats_under_checkpointing(reentrant):
    x = torch.ones(256, requires_grad=True)
    out = checkpoint(lambda x: dropout(x).square(), x, use_reentrant=reentrant)
    out.sum().backward()
    assert torch.equal(x.grad, 2 * out)


def test_dropout_under_vmap_and_export():
    x = torch.ones(2, 256)
    assert torch.equal(*torch.vmap(dropout, randomness="same")(x))
    assert not torch.equal(*torch.vmap(dropout, randomness="different")(x))

    class Layer(torch.nn.Module):
        def forward(self, x):
            return dropout(x)

    exported = torch.export.export(Layer(), (x,)).module()
    assert not torch.equal(exported(x), exported(x))


def test_check_makes_a_seed():
    report = ow.check(seeded_dropout)
    assert not report.findings, str(report)


def test_a_seed_in_a_cuda_graph_is_drawn_on_the_gpu(monkeypatch):
    with torch._subclasses.FakeTensorMode():
        assert ow.seed().is_cpu
        monkeypatch.setattr("opwright.seeds._is_capturing", lambda: True)
        assert ow.seed().is_cuda
    with pytest.raises(RuntimeError, match="would repeat one seed"):
        ow.seed(generator=torch.Generator())
