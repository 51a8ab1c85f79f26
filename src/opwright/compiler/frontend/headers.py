"""Which headers the reader brings along. This module does not load libclang."""

from __future__ import annotations

import re
from pathlib import Path

FOLDER = Path(__file__).parent / "include"
SYSTEM = ("/usr/local/include", "/usr/include")
WITH_CUDA = "OW_WITH_CUDA"  # a macro that is defined where a library's CUDA files are to be read

INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*([<"])([^">\n]+)[">]', re.MULTILINE)
# The headers for which include/ stands in: the standard ones, CUDA's, torch's, pybind11's and opwright's.
PROVIDED = re.compile(
    r"(torch|ATen|c10|caffe2|THC?|pybind11|thrust|cub|cuda|cooperative_groups|opwright|bits|sys)/.*|\w+|"
    r"(assert|ctype|errno|fenv|float|inttypes|limits|malloc|math|memory|omp|std\w+|string|time|unistd|Python|"
    r"cuda(_runtime(_api)?|_fp16|_bf16|_profiler_api)?|cu(blas|rand|sparse|dnn|fft)\w*|cooperative_groups|mma|"
    r"device_(launch_parameters|functions|atomic_functions)|math_(constants|functions)|vector_(types|functions))\.h"
)
