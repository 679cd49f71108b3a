"""nccl-tests that failed, and their JSON."""

import json

import pytest
from support import ampscope, logs, quality, report
from support.foreign import MIB, kineto, nccl_tests, training

PASSED = "# Out of bounds values : 0 OK\n"
DIED = "b: Test NCCL failure common.cu:303 'remote process exited or there was a network error / '\n"
TRAIL = " .. b pid 7: Test failure common.cu:401\n"
WRONG = nccl_tests().replace("  0\n", "  512\n") + "# Out of bounds values : 2 FAILED\n" + TRAIL
ALONE = nccl_tests(groups=(0,)) + PASSED
SIZES = "minBytes 8 maxBytes {} step: 4(factor)"


def failures(result):
    return [
        (each["severity"], each["message"]) for each in result["findings"] if each["id"] == "benchmark_failed"
    ]


def bandwidth(result):
    return [(row["op"], row["bytes"], row["ranks"], row["transfer_ns"]) for row in result["bandwidth"]]


@pytest.mark.parametrize(
    ("text", "severity", "words"),
    [
        (WRONG, "critical", "wrong data at 2 message sizes"),
        (nccl_tests() + "# Out of bounds values : 3 FAILED\n", "critical", "wrong data in 3 checks"),
        (nccl_tests() + DIED + TRAIL, "critical", "network error."),
        (DIED + TRAIL, "critical", "before its first result"),
        (nccl_tests(rows=[]) + DIED + nccl_tests() + PASSED, "critical", "before its first result"),
        (nccl_tests() + "a: Test timeout (60s) common.cu:250\n", "critical", "timeout"),
        (nccl_tests() + "rank 1 with PID 0 on node b exited on signal 9 (Killed).\n", "critical", "killed"),
        (nccl_tests().replace("minBytes 8", SIZES.format(64 * MIB)), "warning", "before its largest size"),
        (ALONE * 4, "warning", "4 processes each ran alone"),
        ("".join(line * 4 for line in ALONE.splitlines(True)[1:]), "warning", "4 processes each ran alone"),
        (
            "".join(f"{rank}: {line}" for line in ALONE.splitlines(True) for rank in range(4)),
            "warning",
            "4 processes each ran alone",
        ),
    ],
    ids=lambda value: value if len(value) < 40 else "",
)
def test_a_failure(save, text, severity, words):
    [(found, message)] = failures(report(save(text)))
    assert found == severity and words in message
    ampscope("report", save(text), "--fail-on", "benchmark_failed", expect=1)


@pytest.mark.parametrize(
    "text",
    [nccl_tests() + PASSED, nccl_tests().replace("minBytes 8", SIZES.format(4 * MIB))],
    ids=["whole", "no summary"],
)
def test_a_test_that_passed(save, text):
    ampscope("report", save(text), "--fail-on", "benchmark_failed", "--fail-on", "critical")


def test_a_failed_benchmark_is_a_poor_baseline(save):
    trace = save(kineto(training()), "trace")
    assert "poor baseline" in ampscope("report", trace, "--baseline", save(WRONG)).stderr
    assert "holds no bandwidth" in ampscope("report", trace, "--baseline", save(ALONE), expect=2).stderr


def test_a_job_that_runs_a_benchmark_and_then_trains(save):
    result = report(save(nccl_tests() + PASSED + logs.text_of(logs.megatron(logs.rows()))))
    assert (len(result["bandwidth"]), result["step_count"]) == (2, 40)


def as_json(wrong=0):
    def result(time):
        return {"time": time, "alg_bw": 7.0, "bus_bw": 10.5, "nwrong": wrong}

    row = {"type": "float", "redop": "sum", "root": "    -1"}
    document = {
        "start_time": "2026-01-05 10:00:00",
        "args": ["./build/all_reduce_perf", "-J", "out.json"],
        "env": ["LONG=" + "x" * 2000] * 40,
        "config": {"nthreads": 1, "ngpus": 2, "devices": [{"rank": 2 * n, "group": 0} for n in range(2)]},
        "results": [
            {"size": size, **row, "out_of_place": result(time), "in_place": result(time + 1)}
            for size, time in [(MIB, 150.0), (4 * MIB, 450.0)]
        ],
        "out_of_bounds": {"count": wrong, "okay": "true"},
    }
    return json.dumps(document, separators=(",", ":"))


EXPECTED = [("allreduce", MIB, 4, 150_000), ("allreduce", 4 * MIB, 4, 450_000)]


def test_json(save):
    result = report(save(as_json()))
    assert (bandwidth(result), failures(result)) == (EXPECTED, [])
    assert "wrong data" in failures(report(save(as_json(wrong=9))))[0][1]


def test_json_of_a_test_that_died(save):
    result = report(save(as_json()[:-100]))
    assert bandwidth(result) == EXPECTED[:1] and "died" in failures(result)[0][1]


@pytest.mark.parametrize(
    "ranks", [{"gpus": 4}, {"nodes": 2, "ranks": 2, "ranksPerNode": 1, "gpusPerRank": 2}]
)
def test_rccl_tests_json(save, ranks):
    def results(wrong):
        row = {"numCycle": 0, "name": "AllReduce", **ranks, "type": "float", "redop": "sum", "wrong": wrong}
        return [
            {**row, "size": size, "inPlace": place, "time": time + place, "algBw": 7.0, "busBw": 10.5}
            for size, time in [(MIB, 150.0), (4 * MIB, 450.0)]
            for place in (0, 1)
        ]

    for text in (json.dumps(results("0")), "\n".join(map(json.dumps, results("N/A")))):
        result = report(save(text))
        assert (bandwidth(result), failures(result), quality(result)) == (EXPECTED, [], {})
    assert "wrong data" in failures(report(save(json.dumps(results("12")))))[0][1]
