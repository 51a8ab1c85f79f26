"""Time operators beside their rivals. `opwright bench` and the scripts in benchmarks/ share this code."""

from opwright.tools.bench.timing import Timing, compare, copy_bandwidth, forward_backward

__all__ = ["Timing", "compare", "copy_bandwidth", "forward_backward"]
