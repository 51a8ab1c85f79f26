import os

import pytest
import torch


def test_the_recurrent_model_learns_as_it_does_with_a_loop():
    from train_recurrent import python_loop, recurrence, train

    losses, _ = train(recurrence, 150)
    assert losses[:8] == pytest.approx(train(python_loop, 8)[0], rel=1e-4)
    assert losses[-1] < 0.05 * losses[0]


@pytest.mark.slow
def test_distilgpt2_with_our_gelu():
    if not os.environ.get("CI"):
        pytest.importorskip("transformers")
    from gpt2_gelu import load, saved_bytes, step, with_our_gelu, worst_difference

    theirs, tokens = load(), torch.randint(50_000, (1, 32))
    ours, expected = with_our_gelu(theirs), step(theirs, tokens)
    for model in (ours, torch.compile(ours, fullgraph=True, backend="aot_eager")):
        assert worst_difference(step(model, tokens), expected) < 1e-3
    assert saved_bytes(theirs, tokens) - saved_bytes(ours, tokens) == 3 * 6 * 32 * 3072 * 4  # three tensors a layer
