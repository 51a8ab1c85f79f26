"""The fastest ways that we know to run the operators of workloads.py in torch, beside their eager references."""

import importlib.util

import torch
import torch.nn.functional as F
import workloads
from report import compiled

MATRIX_PRODUCTS = {"lstm", "delta_rule"}  # nearly all of the best rival's time
NOT_COMPILED = {"ctc", "delta_rule", "iir"}  # long loops, or calls that Inductor only passes on


def native_lstm(x, w, u, bias):
    zeros = x.new_zeros(1, len(x), u.shape[1])
    weights = [w.flatten(0, 1), u.flatten(0, 1), bias.flatten(), torch.zeros_like(bias).flatten()]
    return torch.lstm(x, (zeros, zeros), weights, True, 1, 0.0, True, False, True)[0]


def native_ctc(log_probs, targets, input_lengths, target_lengths):
    """F.ctc_loss adds exp(log_probs) to the gradient, which a log_softmax would cancel. This takes it off again."""
    used = torch.arange(len(log_probs), device=log_probs.device)[:, None] < input_lengths
    extra = (log_probs.exp().sum(2) * used).sum(0)
    return F.ctc_loss(log_probs, targets, input_lengths, target_lengths, reduction="none") - (extra - extra.detach())


def native_roi_align(maps, boxes, image, size):
    from torchvision.ops import roi_align

    return roi_align(maps, torch.cat([image[:, None], boxes], 1), size, sampling_ratio=2)


def compiled_lstm():
    step = compiled(workloads.lstm_step)

    def lstm(x, w, u, bias):
        state, steps = tuple(x.new_zeros(len(x), u.shape[1], requires_grad=True) for _ in "hc"), []
        for from_input in F.linear(x.transpose(0, 1), w.flatten(0, 1), bias.flatten()):
            state = step(state, from_input, u)
            steps.append(state[0])
        return torch.stack(steps, 1)

    return lstm


def compiled_wave():
    @compiled
    def step(before, now, speed, pulse, is_source):
        padded = F.pad(now, (1, 1, 1, 1))
        laplacian = padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1] + padded[:, 1:-1, :-2] + padded[:, 1:-1, 2:] - 4 * now
        after = 2 * now - before + speed * laplacian + is_source * pulse[:, None, None]
        return after, after[:, 0].clone()

    def wave(speed, pulse, source):
        inner, records = speed[1:-1, 1:-1].contiguous(), []
        before, now, is_source = (speed.new_zeros(len(pulse), *inner.shape, requires_grad=i < 2) for i in range(3))
        is_source[torch.arange(len(pulse), device=pulse.device), source[:, 0] - 1, source[:, 1] - 1] = 1
        for each in pulse.T.contiguous():
            before, (now, record) = now, step(before, now, inner, each, is_source)
            records.append(record)
        return F.pad(torch.stack(records, 1), (1, 1))

    return wave


def fused_nearest(a, b):
    """With no matrix product, so that Inductor never stores the distances."""
    with torch.no_grad():
        planes = b.mT.contiguous()
        index = sum((a[:, :, d, None] - planes[:, None, d]).square() for d in range(a.shape[2])).argmin(-1)
    return (a - b.gather(1, index[..., None].expand_as(a))).square().sum(-1), index


def fused_pair_forces(position, cutoff):
    """All pairs, since a list of the close ones has a size that depends on data."""
    apart = [each[:, None] - each for each in position.T.contiguous()]
    squares = sum(each * each for each in apart)
    inverse = 1 / squares.where((squares > 0) & (squares < cutoff**2), torch.inf)
    sixth = inverse * inverse * inverse
    return torch.stack([(24 * inverse * sixth * (2 * sixth - 1) * each).sum(1) for each in apart], 1)


def torch_rivals(name):
    reference = getattr(workloads, name).reference
    rivals = {"eager": reference}
    if by_steps := {"lstm": compiled_lstm, "wave": compiled_wave}.get(name):
        rivals["compile"] = by_steps()
    elif name not in NOT_COMPILED:
        rivals["compile"] = compiled({"nearest": fused_nearest, "pair_forces": fused_pair_forces}.get(name, reference))
    native = {"lstm": native_lstm, "ctc": native_ctc}
    if importlib.util.find_spec("torchvision"):
        native["roi_align"] = native_roi_align
    return rivals | ({"native": native[name]} if name in native else {})
