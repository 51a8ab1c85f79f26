"""No false alarms: on torch's own operators, and on this project's examples."""

import importlib
import itertools
from typing import Annotated

import loops
import pytest
import torch
from check.sound import operators

import opwright as ow
from opwright.tools import targets

QUICK = {"amax", "gather", "floor", "cholesky", "add_", "dropout", "Linear", "softmax", "nonzero", "complex mul"}


def slow_unless(names, quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", slow_unless(operators(), QUICK))
def test_torch_operator(name):
    sound = operators()[name]
    report = ow.check(sound.op, *sound.args, reference=sound.reference, kwargs=sound.kwargs)
    report.assert_ok()
    assert sum(row.cases for row in report.rows) >= 10


@pytest.mark.parametrize(
    "name", slow_unless(["adam", "nms", "ncrelu", "pointwise", "recurrence", "rms_norm", "opencv_ops"], {"adam"})
)
def test_example_from_its_declaration(name):
    try:
        importlib.import_module(name).lib.build(device="cpu")
    except ow.BuildError:
        if name != "opencv_ops":
            raise
        pytest.skip("needs OpenCV")
    for target in targets.find(name):
        report = ow.check(target.function)
        report.assert_ok()
        assert {"example", "layouts", "sizes", "values", "vmap", "fake", "compile"} <= {
            r.probe for r in report.rows if r.cases
        }


def test_another_order_of_summation_is_no_finding():
    def one_by_one(x):
        wide = x.float() if x.itemsize < 4 else x
        return torch.from_numpy(wide.detach().numpy().cumsum(-1)[..., -1]).to(x.dtype)  # numpy adds in the same dtype

    report = ow.check(one_by_one, torch.rand(4, 6), reference=lambda x: x.sum(-1), only=["dtypes"])
    assert not report.findings


def test_a_gradient_whose_terms_cancel_in_one_element_is_no_finding():
    def log_sum_exp(x):  # the largest element's gradient also gets 1 - softmax(x).sum(), which is 0 but for rounding
        wide = x.float() if x.itemsize < 4 else x
        top = wide.amax(-1)
        return ((wide - top[:, None]).exp().sum(-1).log() + top - wide[:, 0]).to(x.dtype)

    x = torch.randn(64, 4000).mul(0.1).requires_grad_()
    assert not ow.check(log_sum_exp, x, reference=lambda x: -x.log_softmax(-1)[:, 0], only=["dtypes"]).findings


def test_a_reference_that_computes_in_float32_is_not_held_against_float64():
    report = ow.check(torch.tanh, torch.randn(9), reference=lambda x: x.float().tanh().to(x.dtype), only=["dtypes"])
    assert not report.findings
    assert any("the reference itself does not keep" in item for item in report.untried)


def test_either_slope_is_fine_at_a_kink():
    x = torch.tensor([0.0, 1.0, -1.0, 0.0])
    assert not ow.check(torch.relu, x, reference=lambda x: x.clamp_min(0), only=["gradient", "values"]).findings


def test_a_straight_through_estimator_is_no_finding(lib):
    @lib.elementwise("return x * (x + detach(rint(x) - x));")
    def quantised(x: torch.Tensor) -> torch.Tensor: ...

    report = ow.check(quantised, only=["gradient"])
    assert not report.findings
    assert "gradient: finite differences, since the body sets its own derivative" in report.untried


def test_offsets_of_a_loop_are_no_finding():
    ow.check(loops.segment_mean, only=["gradient", "layouts", "training", "vmap"]).assert_ok()


def ints(shape):
    return Annotated[torch.Tensor, shape, torch.int64]


@pytest.mark.parametrize("seed", range(4))
def test_integer_tensors_that_cut_an_axis_are_made_valid(lib, seed):
    Rows, Sums = Annotated[torch.Tensor, "rows width"], Annotated[torch.Tensor, "n width"]

    def by_slices(x, fences):
        return torch.stack([x[begin:end].sum(0) for begin, end in itertools.pairwise(fences.tolist())])

    def by_owner(x, lengths):
        owners = torch.arange(len(lengths)).repeat_interleave(lengths)
        return x.new_zeros(len(lengths), x.shape[1]).index_add(0, owners, x)

    @lib.wrap(lambda x, columns, fences: by_slices(x[columns], fences))
    def csr(x: Rows, columns: ints("edges"), fences: ints("n+1")) -> Sums:
        return by_owner(x[columns], fences.diff())

    @lib.wrap(by_slices)
    def named(x: Rows, indptr: ints("n")) -> Annotated[torch.Tensor, "n-1 width"]:
        return by_owner(x, indptr.diff())

    @lib.wrap(lambda x, sizes: torch.stack([part.sum(0) for part in x.split(sizes.tolist())]))
    def counted(x: Rows, sizes: ints("n")) -> Sums:
        return by_owner(x, sizes)

    @lib.wrap(lambda x, fences: by_slices(x, fences.clamp_max(len(x) - 1)))
    def loses_a_row(x: Rows, fences: ints("n+1")) -> Sums:
        return by_owner(x, fences.diff())

    found = [ow.check(op, seed=seed, only=["layouts"]).ok for op in (csr, named, counted, loses_a_row)]
    assert found == [True, True, True, False]
