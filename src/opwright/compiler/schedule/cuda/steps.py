"""The steps of a schedule for CUDA. They name loops by their labels, and buffers by their names."""

from __future__ import annotations

from typing import NamedTuple

from opwright.compiler.schedule.steps import Reorder, Tasks


class Team(NamedTuple):
    """Runs each task of the launch that holds this loop on `threads` threads.

    With `lanes` above 1, that many neighbouring tasks run side by side in each warp, and take every step together.
    Otherwise the threads of one team are neighbours.
    """

    loop: str
    threads: int = 1
    lanes: int = 1

    def __str__(self) -> str:
        return f"run {self.loop} on teams of {self.threads}" + f", {self.lanes} side by side" * (self.lanes > 1)


class Sweep(NamedTuple):
    """Deals the iterations of a loop out to `threads` of a team, `run` neighbouring ones to each. That is one strip.

    What the loop carries must be reductions, or states that are linear in each other. One thread may sweep any loop.
    """

    loop: str
    threads: int
    run: int = 1
    strips: int = 0  # if not 0, the loop has at most this many, and so its rows can stay in registers
    spacing: int = 1  # this many neighbouring threads share each iteration, and sweep the loop inside it
    in_step: tuple[str, ...] = ()  # buffers that are updated one statement at a time, with a barrier after each
    scattered: tuple[str, ...] = ()  # buffers in which one statement may reach an element from several threads

    def __str__(self) -> str:
        notes = [
            f"{self.run} at a time" * (self.run > 1),
            f"in {self.strips} strip{'s' * (self.strips > 1)}" * (self.strips > 0),
            f"updating {' and '.join(self.in_step)} in step" * bool(self.in_step),
            f"scattering to {' and '.join(self.scattered)}" * bool(self.scattered),
        ]
        return ", ".join(filter(None, (f"sweep {self.loop} with {self.threads}", *notes)))


class Checkpoint(NamedTuple):
    """Tapes a scan only every `steps` iterations. The reversed loop runs each such chunk again, as the loop `again`."""

    loop: str
    reverse: str
    steps: int
    cached: tuple[str, ...] = ()  # inputs whose rows the loop `fill` first copies, so that they are read only once

    @property
    def fill(self) -> str:
        return f"{self.loop}.fill"

    @property
    def again(self) -> str:
        return f"{self.loop}.again"

    def __str__(self) -> str:
        return (
            f"checkpoint {self.loop} every {self.steps} for {self.reverse}"
            + f", caching {' and '.join(self.cached)}" * bool(self.cached)
        )


class Skew(NamedTuple):
    """Makes `outer` run over the anti-diagonals of two nested loops, and `inner` along each."""

    outer: str
    inner: str

    def __str__(self) -> str:
        return f"skew {self.outer}, {self.inner}"


class ShortIntegers(NamedTuple):
    """Every tensor is short enough for offsets of 32 bits. With `has_short_sizes`, so are most indices."""

    has_short_sizes: bool

    def __str__(self) -> str:
        return "use 32-bit offsets" + " and indices" * self.has_short_sizes


Step = Reorder | Tasks | Team | Sweep | Checkpoint | Skew | ShortIntegers
Schedule = tuple[Step, ...]
