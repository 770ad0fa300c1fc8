"""The timer and the counters."""

import dataclasses
import subprocess
import sys
import time
from functools import partial

import pytest
import torch

import tutorlib
from tutorlib import kernels
from tutorlib.measure import counters, device, timer

REPORT = """==PROF== Connected to process 1
"ID","Kernel Name","dram__bytes_read.sum","dram__bytes_write.sum"
"","","byte","byte"
"0","spin_kernel(long)","5","5"
"1","first","1,000","24"
"2","second","6","0"
"3","spin_kernel(long)","5","5"
"4","third","7","1"
"""


def test_counters_are_summed_over_each_calls_kernels():
    assert counters.parse(REPORT, ["dram_bytes"]) == [{"dram_bytes": 1030}, {"dram_bytes": 8}]
    with pytest.raises(counters.CountersUnavailable, match="no counter for sectors"):
        counters.parse(REPORT, ["sectors"])
    with pytest.raises(counters.CountersUnavailable, match="administrators"):
        counters.parse(
            "==ERROR== ERR_NVGPUCTRPERM - The user does not have permission", ["sectors"]
        )


@pytest.mark.parametrize("text", ["1.024", "1.024.000", "1 024", "1,02", "1.024,00"])
def test_a_count_in_another_locale_is_refused(text):
    with pytest.raises(counters.CountersUnavailable, match="could mean two numbers"):
        counters.parse(REPORT.replace("1,000", text), ["dram_read"])


@pytest.mark.parametrize("text", ["1024", "1,024", "1,024.00", "1024.000000"])
def test_a_count_in_english_is_read(text):
    assert counters.parse(REPORT.replace("1,000", text), ["dram_read"])[0] == {"dram_read": 1030}


@pytest.mark.parametrize("old, new", [('"4","third","7","1"\n', ""), ('"7"', '"nan"')])
def test_an_empty_profile_is_no_measurement(old, new):
    with pytest.raises(counters.CountersUnavailable):
        counters.parse(REPORT.replace(old, new), ["dram_read"])


def test_rtx_50_has_its_own_names():
    assert counters.metrics_for(["dram_read"], (10, 0)) == ["dram__bytes_read.sum"]
    assert counters.metrics_for(["dram_read"], (12, 0)) == ["dram__bytes_op_read.sum"]
    theirs = REPORT.replace("dram__bytes", "dram__bytes_op")
    assert counters.parse(theirs, ["dram_bytes"]) == counters.parse(REPORT, ["dram_bytes"])


def test_under_wsl_counters_are_unlocked_in_windows(monkeypatch):
    monkeypatch.setattr("platform.release", lambda: "6.6.87.2-microsoft-standard-WSL2")
    with pytest.raises(counters.CountersUnavailable, match="Control Panel"):
        counters.parse("ERR_NVGPUCTRPERM", ["sectors"])


def test_calls_survive_the_journey_to_a_second_process(tmp_path):
    counters.pack([partial(kernels.transpose, torch.eye(2, 3))], tmp_path / "calls")
    program = "import sys, pathlib; from tutorlib.measure.counters import unpack\n"
    program += "print(unpack(pathlib.Path(sys.argv[1]))[0]().tolist())"
    printed = subprocess.check_output(
        [sys.executable, "-c", program, tmp_path / "calls"], text=True
    )
    assert printed.strip() == "[[1.0, 0.0], [0.0, 1.0], [0.0, 0.0]]"


@pytest.mark.gpu
def test_the_timer_takes_turns_and_waits_for_the_gpu():
    order = []

    def call(name):
        order.append(name)
        torch.cuda._sleep(10**6)

    start = time.perf_counter()
    times = timer.time_calls([partial(call, "a"), partial(call, "b")], seconds=0)
    assert "".join(order[4:]) == "abbaabbaab"
    assert all(0 < t < time.perf_counter() - start for t in times)


@pytest.mark.gpu
def test_a_card_missing_from_the_table_gets_measured_peaks(monkeypatch):
    unlisted = dataclasses.replace(device.current_gpu(), bandwidth=0.0, fp32=0.0, fp16=0.0)
    monkeypatch.setattr(device, "describe", lambda properties: unlisted)
    card = device._card.__wrapped__(torch.cuda.current_device())
    assert card.peaks_from == "measured" and min(card.bandwidth, card.fp32, card.fp16) > 0


@pytest.mark.gpu
def test_cpu_tensors_are_not_timed_as_if_on_the_gpu():
    with pytest.raises(ValueError, match="lab.big"):
        tutorlib.start("any").time(kernels.softmax, torch.ones(2, 2))
