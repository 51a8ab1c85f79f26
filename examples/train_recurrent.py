"""Trains a gated recurrent layer to recall the last marked value, on the recurrence kernel and on a Python loop."""

import statistics
import time

import torch
from recurrence import recurrence


def python_loop(a, b):
    steps, h = [], 0
    for a_t, b_t in zip(a.unbind(1), b.unbind(1), strict=True):
        h = a_t * h + b_t
        steps.append(h)
    return torch.stack(steps, 1)


class Recall(torch.nn.Module):
    def __init__(self, scan, width=32):
        super().__init__()
        self.scan = scan
        self.gate, self.value, self.read = (
            torch.nn.Linear(2, width),
            torch.nn.Linear(2, width),
            torch.nn.Linear(width, 1),
        )

    def forward(self, x):
        keep = self.gate(x).sigmoid()
        return self.read(self.scan(keep, (1 - keep) * self.value(x))).squeeze(-1)


def batch(size=8, length=512):
    values, marks = torch.randn(size, length), torch.rand(size, length) < 0.1
    marks[:, 0] = True
    last_marked = (marks * torch.arange(length)).cummax(1).values
    return torch.stack([values, marks.float()], -1), values.gather(1, last_marked)


def train(scan, steps=200):
    """The loss at each step, and the median seconds for a whole step."""
    torch.manual_seed(0)
    model, losses, times = Recall(scan), [], []
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    for _ in range(steps):
        x, target = batch()
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), target)
        loss.backward()
        optimizer.step()
        times.append(time.perf_counter() - start)
        losses.append(loss.item())
    return losses, statistics.median(times)


if __name__ == "__main__":
    for name, scan in (("Python loop", python_loop), ("opwright", recurrence)):
        losses, seconds = train(scan)
        print(f"{name}: loss {losses[0]:.3f} to {losses[-1]:.4f}, {seconds * 1000:.2f} ms a step")
