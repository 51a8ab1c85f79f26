"""Arguments for the operators of workloads.py. `length` multiplies the steps of a scan, or else the work."""

import torch


def _on_grid(*shape):
    """Multiples of 1/256, so that every rival finds the same distances, and so the same neighbours."""
    return torch.randint(256, shape) / 256


def lstm(length, small):
    batch, time, width, hidden = (3, 5, 7, 19) if small else (32, 100 * length, 128, 128)
    w, u = torch.randn(4, hidden, width) / width**0.5, torch.randn(4, hidden, hidden) / hidden**0.5
    return torch.randn(batch, time, width), w, u, torch.randn(4, hidden)


def wave(length, small):
    shots, steps, rows, cols = (2, 8, 7, 21) if small else (4, 120 * length, 128, 128)
    source = torch.stack([torch.randint(1, rows // 2, (shots,)), torch.randint(1, cols - 1, (shots,))], 1)
    return 0.2 + 0.2 * torch.rand(rows, cols), torch.randn(shots, steps), source


def ctc(length, small):
    time, batch, labels, classes = (24, 3, 9, 5) if small else (400 * length, 32, 80, 32)
    lengths = torch.randint(time * 3 // 4, time + 1, (batch,)), torch.randint(labels // 2, labels + 1, (batch,))
    return torch.randn(time, batch, classes).log_softmax(-1), torch.randint(1, classes, (batch, labels)), *lengths


def edge_softmax(length, small):
    nodes, degree, heads = (9, 4, 3) if small else (50000, 16 * length, 8)
    degrees = torch.randint(0 if small else degree // 2, degree * 3 // 2 + 1, (nodes,))
    return torch.randn(int(degrees.sum()), heads), torch.cat([torch.tensor([0]), degrees.cumsum(0)])


def hash_grid(length, small):
    count, levels, slots = (37, 3, 64) if small else (32768 * length, 16, 2**16)
    return torch.rand(count, 3), torch.randn(levels, slots, 2), (16 * 1.38 ** torch.arange(levels)).long()


def roi_align(length, small):
    count, channels, side, size = (5, 19, 9, 3) if small else (256 * length, 256, 50, 7)
    corner = torch.rand(count, 2) * side / 2
    boxes = torch.cat([corner, corner + 1 + torch.rand(count, 2) * side / 2], 1)
    return torch.randn(2, channels, side, side), boxes, torch.randint(2, (count,)), size


def nearest(length, small):
    batch, count, others = (2, 21, 35) if small else (8, 2048, 2048 * length)
    return _on_grid(batch, count, 3), _on_grid(batch, others, 3)


def delta_rule(length, small):
    shape = (2, 35, 5) if small else (16, 256 * length, 64)
    q, k = (torch.nn.functional.normalize(torch.randn(shape), dim=-1) for _ in range(2))
    return q, k, torch.randn(shape), torch.rand(shape[:2])


def covariance(length, small):
    count = 37 if small else 200000 * length
    return torch.nn.functional.normalize(torch.randn(count, 4)), torch.rand(count, 3), torch.randn(3, 3)


def pair_forces(length, small):
    """A jittered lattice. No squared distance, a multiple of 1/1024, is within rounding of the cut-off's."""
    axis = torch.arange(3 if small else round(14 * length ** (1 / 6))) * 1.125
    lattice = torch.cartesian_prod(axis, axis, axis)
    return (lattice + torch.randint(5, lattice.shape) / 32)[torch.randperm(len(lattice))], (6.25 + 2**-11) ** 0.5


def iir(length, small):
    shape = (3, 37) if small else (128, 15360 * length)
    return torch.randn(shape), torch.randn(5), torch.tensor([-0.9, 0.6, -0.2, 0.05])


def mixture(length, small):
    count, components, dims = (37, 5, 3) if small else (32768 * length, 32, 16)
    scales = torch.randn(components, dims) / 4
    return torch.randn(count, dims), torch.randn(components, dims), scales, torch.randn(components).log_softmax(0)


def k_means(length, small):
    count, clusters, dims = (37, 5, 3) if small else (65536 * length, 64, 16)
    return _on_grid(count, dims), _on_grid(clusters, dims)


def composite(length, small):
    rays, samples = (19, 23) if small else (16384, 128 * length)
    return torch.rand(rays, samples) * torch.rand(rays, 1) * 30, torch.rand(rays, samples, 3), 1 / samples


MAKERS = {
    make.__name__: make
    for make in (
        *(lstm, wave, ctc, edge_softmax, hash_grid, roi_align, nearest),
        *(delta_rule, covariance, pair_forces, iir, mixture, k_means, composite),
    )
}
NO_GRADIENT = {("roi_align", 1)}  # the boxes


def arguments(name, dtype=torch.float32, *, length=1, small=False, device="cpu"):
    """The floating-point tensors require a gradient, but for those in NO_GRADIENT."""
    torch.manual_seed(0)
    made = [each.to(device) if torch.is_tensor(each) else each for each in MAKERS[name](length, small)]
    return [
        each.to(dtype).requires_grad_((name, position) not in NO_GRADIENT)
        if torch.is_tensor(each) and each.is_floating_point()
        else each
        for position, each in enumerate(made)
    ]
