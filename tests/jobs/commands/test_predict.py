"""`predict` on real recordings and traces. Its accuracy in time is for tests/benchmarks/bench_predict.py."""

import csv
import io
import json

import pytest
from support import DDP_JOB, TORCH_PYTHON, TRACES, TRAINER, ampscope, report
from support.hook import CACHE_BYTECODE
from support.paced import record_paced
from support.trainer import needs_trainer

pytestmark = pytest.mark.alone

needs_traces = pytest.mark.skipif(not TRACES.is_dir(), reason=f"no real traces in {TRACES}")
TRAIN = [TRAINER, "--nproc", 2, "--device", "cpu", "--steps", 10]
TRANSFORMER = ["--model", "transformer", "--context", 16, "--batch-size", 2, "--opt-level", "O0"]


def predict(*arguments):
    return json.loads(ampscope("predict", "--format", "json", *arguments).stdout)


def record(path, *command):
    ampscope("record", "-o", path, "--", *command, env=CACHE_BYTECODE)
    return path


def buckets(path):
    return [bucket["bytes"] for bucket in report(path)["buckets"]]


@pytest.fixture(scope="module")
def recording(tmp_path_factory):
    return record(tmp_path_factory.mktemp("predict") / "run.db", *TRAIN, *TRANSFORMER)


@needs_trainer
@pytest.mark.parametrize(
    "change", [["--bucket-size", "40KiB"], ["--bucket-size", "150KiB", "--comm-dtype", "bf16"]]
)
def test_predicted_buckets_are_those_that_the_reducer_then_makes(recording, tmp_path, change):
    real = buckets(record(tmp_path / "changed.db", *TRAIN, *TRANSFORMER, *change))
    assert len(real) > 2
    assert predict(recording, *change)["bucket_bytes"] == real


@needs_trainer
@pytest.mark.parametrize("flags", [[], ["--find-unused"]])
def test_the_rule_gives_the_buckets_of_a_python_job(tmp_path, flags):
    """PyTorch's default has a first bucket of 1 MiB, and find_unused_parameters another order."""
    model = ["--model", "encoder", "--hidden", 192, "--batch-size", 1, "--steps", 10, *flags]
    both = ["sh", "-c", 'export GLOO_SOCKET_IFNAME=lo; RANK=1 "$@" & RANK=0 "$@" && wait $!', "sh"]
    path = record(tmp_path / "run.db", *both, TORCH_PYTHON, DDP_JOB, "--store", tmp_path / "store", *model)
    result = predict(path, "--link", "1Gbit")
    assert result["cannot_answer"] == []
    assert result["bucket_bytes"] == buckets(path)
    assert len(result["bucket_bytes"]) == 2


@needs_trainer
def test_a_slow_link_takes_the_time_that_its_rate_dictates(recording):
    result = predict(recording, "--link", "1Mbit", "--link-efficiency", 0.5)
    seconds = sum(buckets(recording)) * 8 / 0.5e6
    assert result["predicted_step_ns"] == pytest.approx(seconds * 1e9, rel=0.1)
    assert result["low_ns"] < result["predicted_step_ns"] < result["high_ns"]
    assert result["measured_step_ns"] == report(recording)["step_ns"]
    assert result["extrapolated"]
    assert any("50%" in each for each in result["assumptions"])


@needs_trainer
def test_a_baseline_alone_is_answered(recording):
    headline = " ".join(ampscope("predict", recording, "--baseline", recording).stdout.split())
    assert "on the baseline's link" in headline


@needs_trainer
@pytest.mark.parametrize("rate", ["800Mbit", "0.8Gbit/s", "800Mbps", "100MB/s", "800 mbit"])
def test_rates_in_bits_and_in_bytes(recording, rate):
    assert predict(recording, "--link", rate)["link_bytes_per_s"] == pytest.approx(1e8)


@needs_trainer
@pytest.mark.parametrize(
    "option",
    [
        "--link 100G",
        "--link 0Gbit",
        "--link nanGbit",
        "--bucket-size 0",
        "--bucket-size 25",
        "--ranks 0",
        "--comm-dtype int8",
    ],
)
def test_bad_values_are_refused_by_name(recording, option):
    assert option.split()[0] in ampscope("predict", recording, *option.split(), expect=2).stderr


@needs_trainer
def test_every_format_labels_an_extrapolation(recording):
    for name in ("text", "markdown", "html"):
        assert (
            "1024 ranks from a recording of 2"
            in ampscope("predict", recording, "--ranks", 1024, "--format", name).stdout
        )
    table = ampscope("predict", recording, "--ranks", 1024, "--format", "csv").stdout
    assert next(csv.DictReader(io.StringIO(table)))["extrapolation"] == "1024 ranks from a recording of 2"


@needs_traces
def test_an_imported_trace_answers_what_it_can():
    trace = TRACES / "kineto" / "a100-ddp-with-sizes"
    result = predict(trace, "--link", "10Gbit")
    assert abs(result["replay_error"]) < 0.03
    assert result["predicted_step_ns"] > result["measured_step_ns"]
    assert "--bucket-size" in [gap["option"] for gap in result["cannot_answer"]]
    assert "ampscope record" in ampscope("predict", trace, "--bucket-size", "1MiB", expect=2).stderr


@needs_traces
def test_recorded_shapes_tell_the_gradients():
    """DDP's default makes a first bucket of 1 MiB, and the rest of this ResNet fits the second."""
    trace = TRACES / "kineto" / "mi300-rccl"
    assert predict(trace)["recommendation"] is None, "one rank of eight is no ground for advice"
    assert predict(trace, "--bucket-size", "1GiB")["bucket_bytes"] == [sum(buckets(trace))]
    assert predict(trace, "--bucket-size", "1MiB")["bucket_bytes"][0] == buckets(trace)[0]


@needs_traces
def test_a_log_has_no_steps_to_predict_from():
    assert "no timed step" in ampscope("predict", TRACES / "logs" / "apex-healthy", expect=2).stderr


def test_real_sharded_and_pipeline_jobs_are_answered(tmp_path):
    small = {"steps": 10, "block_ms": 2}
    fsdp, pipeline = record_paced(tmp_path, [{"layout": layout, **small} for layout in ("fsdp", "1f1b")])
    unit = 2 * 128 * 512 * 4
    assert predict(fsdp, "--no-reshard")["memory_change_bytes"] == 3 * unit
    assert predict(fsdp, "--ranks", 4)["memory_change_bytes"] == -2 * 4 * unit // 4
    # Four reductions of a unit, and eight gathers of half of one, take 34 s at this rate.
    assert 33e9 < predict(fsdp, "--link", "1Mbit", "--link-efficiency", 1)["predicted_step_ns"] < 42e9
    assert "4 modules" in " ".join(predict(fsdp, "--speed-up", r"\.work$=2")["assumptions"])
    assert "0.5 times as much for activations" in predict(pipeline, "--chunks", 8)["memory"]
    assert {entry["rank"] for entry in report(pipeline)["critical_path"]} == {0, 1}
