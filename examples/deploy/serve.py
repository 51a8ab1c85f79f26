"""Runs what model.py saved. This needs torch and libmodel.so, and neither opwright nor the model's source."""

import torch
import torch._inductor

torch.ops.load_library("libmodel.so")
x, expected = torch.load("sample.pt")

models = {
    "torch.export": torch.export.load("model.pt2").module(),
    "AOTInductor": torch._inductor.aoti_load_package("compiled.pt2"),
}
for name, model in models.items():
    with torch.no_grad():  # the library refuses a call that would need a gradient
        torch.testing.assert_close(model(x), expected)
    print(f"{name} gives the expected result")
