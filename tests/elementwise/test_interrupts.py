import signal
import subprocess
import sys
import time

ENDLESS = """
import torch, opwright as ow
@ow.Library("endless", code="template <class T> T spin(T v) { for (; v != 1;) v *= 0.5; return v; }").elementwise(
    "T v = x; if (n == 0) while (v != 1) v *= 0.5; else if (n == 1) do { v *= 0.5; } while (v != 1); return spin(v);"
)
def halve(x: torch.Tensor, n: int) -> torch.Tensor: ...
assert halve(torch.tensor([4.0]), 0) == 1
for n in range(3):
    try:
        print(flush=True)
        halve(torch.full((100000,), 3.0), n)
    except KeyboardInterrupt:
        print("stopped", halve(torch.tensor([8.0]), n).item(), flush=True)
"""


def test_ctrl_c_stops_an_elementwise_body_that_never_ends():
    def restore():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS], stdout=subprocess.PIPE, text=True, preexec_fn=restore
    ) as child:
        try:
            for _ in range(3):
                child.stdout.readline()
                time.sleep(1)
                child.send_signal(signal.SIGINT)
                assert child.stdout.readline() == "stopped 1.0\n"
        finally:
            child.kill()
