"""Arguments for the operators of examples/loops.py. `scale` multiplies the number of items."""

import torch


def _recurrence(scale, small):
    shape = (2, 9, 70) if small else (8 * scale, 1024, 256)
    return torch.rand(shape), torch.randn(shape)


def _selective_scan(scale, small):
    batch, time, width = (2, 7, 19) if small else (4 * scale, 256, 256)
    x, dt = torch.randn(batch, time, width), torch.rand(batch, time, width) / 4
    return x, dt, -torch.rand(width, 16), torch.randn(batch, time, 16), torch.randn(batch, time, 16)


def _rms_norm(scale, small):
    rows, width = (5, 77) if small else (4096 * scale, 1024)
    return torch.randn(rows, width), torch.randn(width)


def _cross_entropy(scale, small):
    rows, width = (5, 300) if small else (128 * scale, 32000)
    return torch.randn(rows, width), torch.randint(width, (rows,))


def _soft_dtw(scale, small):
    return (torch.rand((19, 4, 6) if small else (64 * scale, 64, 64)),)


def _bilinear(scale, small):
    batch, side, channels, count = (2, 5, 11, 13) if small else (8 * scale, 64, 32, 4096)
    # Away from the edges of cells, where the gradient jumps and rounding decides on which side a point lies.
    points = torch.randint(-1, side, (batch, count, 2)) + 0.25 + torch.rand(batch, count, 2) / 2
    return torch.randn(batch, side, side, channels), points


def _segment_mean(scale, small):
    rows, width, segments = (40, 13, 9) if small else (32768 * scale, 128, 2048 * scale)
    inner = torch.randint(rows + 1, (segments - 1,)).sort().values
    return torch.randn(rows, width), torch.cat([torch.tensor([0]), inner, torch.tensor([rows])])


def _scatter_add(scale, small):
    rows, width, size = (40, 13, 6) if small else (32768 * scale, 128, 2048)
    return torch.randn(rows, width), torch.randint(size, (rows,)), size


def _causal_conv(scale, small):
    batch, channels, time = (2, 3, 300) if small else (8 * scale, 256, 1024)
    return torch.randn(batch, channels, time), torch.randn(channels, 4), torch.randn(channels)


MAKERS = {name[1:]: make for name, make in list(globals().items()) if name[:1] == "_" and name[1] != "_"}


def arguments(name, dtype=torch.float32, *, scale=1, small=False, device="cpu"):
    """Each floating-point tensor requires a gradient."""
    torch.manual_seed(0)
    made = [each.to(device) if torch.is_tensor(each) else each for each in MAKERS[name](scale, small)]
    return [
        each.to(dtype).requires_grad_() if torch.is_tensor(each) and each.is_floating_point() else each for each in made
    ]
