"""Every planted fault is found, as the right kind, and its reproducer tells the fault from its absence."""

import pytest
from check.corpus import FAULTS

import opwright as ow
from opwright.tools.check.probes import huge

FATAL = [name for name, fault in FAULTS.items() if fault.kind in ("crash", "hang")]  # see test_command.py
LARGE = ["int32_count"]  # needs 4 GiB
NAMES = [name for name in FAULTS if name not in FATAL + LARGE]


@pytest.fixture
def little_memory(monkeypatch):
    monkeypatch.setattr(huge, "_free_memory", lambda device: 0)


def errors(report):
    return [finding for finding in report.findings if finding.severity == "error"]


def assert_found(name, **options):
    fault = FAULTS[name]
    report = ow.check(fault.op, *fault.args, False, **fault.options, **options)
    assert not report.ok
    found = {(finding.kind, finding.probe) for finding in errors(report)}
    if name == "max_starts_at_zero":  # among many random rows, one is all negative
        found -= {("size", "sizes")}
    assert found == {(fault.kind, fault.probe)}, report
    return errors(report)[-1]


def assert_reproduces(finding):
    with pytest.raises((AssertionError, RuntimeError)):
        exec(finding.reproducer, {})
    repaired = finding.reproducer.replace(", False", ", True")
    assert repaired != finding.reproducer
    exec(repaired, {})


@pytest.mark.parametrize("name", NAMES)
def test_the_right_probe_finds_the_fault(name, little_memory):
    finding = assert_found(name, only=[FAULTS[name].probe])
    assert finding.cause and finding.fix
    assert len(finding.reproducer) < 3000
    assert_reproduces(finding)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_whole_check_finds_the_fault_and_nothing_else(name, little_memory):
    assert_found(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", {fault.kind: name for name, fault in FAULTS.items()}.values())
def test_no_alarm_once_the_fault_is_fixed(name, little_memory):
    fault = FAULTS[name]
    ow.check(fault.op, *fault.args, True, **fault.options).assert_ok()


@pytest.mark.slow
def test_more_than_two_billion_elements():
    if huge._free_memory(FAULTS["int32_count"].args[0].device) < 6 * 2**30:
        pytest.skip("needs 6 GiB of free memory")
    assert_reproduces(assert_found("int32_count", only=["huge"]))


def test_too_little_memory_is_listed_as_not_tried(little_memory):
    fault = FAULTS["int32_count"]
    report = ow.check(fault.op, *fault.args, False, huge=True, only=["huge"])
    assert "huge: 2^31 elements: that needs 4 GiB, which is not free" in report.untried


@pytest.mark.parametrize("name", ["reads_past_end", "tail_unwritten"])
def test_stray_memory_is_not_blamed_on_threads(name):
    fault = FAULTS[name]
    report = ow.check(fault.op, *fault.args, False, **fault.options, only=["sizes", "threads"])
    assert [finding.kind for finding in errors(report)] == [fault.kind]
    assert "stray memory would vary the result" in " ".join(str(report).split())
