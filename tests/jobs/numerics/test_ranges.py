"""Each layer's range in other types, and the batches that --save-bad-batch keeps."""

import math

import pytest
from support import TORCH_PYTHON, TRAINER, ampscope, quality, report, run
from support.learning import Learners

INSPECTED = ["ranges", "float8", "saved:2", "regression+fault=spike:2", "rounding+rate=1e-4+steps=10"]


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranges")
    return Learners(folder, INSPECTED, ["--locate-overflow", "--save-bad-batch", folder / "batches"])


def test_each_types_underflow_is_that_of_really_casting(jobs):
    truth, rows = jobs.facts("ranges")[0]["truth"], jobs.report("ranges")["layer_ranges"]
    found = {
        f"{row['module']} {tensor} {row['type']}": row[f"{tensor}_underflow_share"]
        for row in rows
        for tensor in ("activation", "gradient")
    }
    assert found == pytest.approx(truth, abs=0.01)
    assert 0.1 < truth["1 activation fp8_e5m2"] < truth["1 activation fp8_e4m3"] < 0.9
    assert {row["type"] for row in rows if row["module"] == "1" and row["survives"]} == {"bf16"}


def test_bf16_is_judged_by_its_own_limits(jobs):
    for layer in jobs.report("ranges")["amp"]["layers"]:
        assert (layer["dtype"], layer["underflow_share"]) == ("bf16", 0)
        assert layer["activation_headroom"] > 1e30


def test_the_suitable_scale_is_the_last_that_does_not_overflow(jobs):
    amp = jobs.report("rounding+rate=1e-4+steps=10")["amp"]
    largest = max(layer["largest_gradient"] or 0 for layer in amp["layers"])
    assert amp["highest_suitable_scale"] * largest <= 65504 < 2 * amp["highest_suitable_scale"] * largest
    assert amp["lowest_suitable_scale"] <= amp["highest_suitable_scale"]


def test_a_float8_job_records(jobs):
    result = jobs.report("float8")
    assert result["amp"]["applied"] == 12 and result["layer_ranges"]
    assert "hook_failed" not in quality(result)


def test_a_saved_batch_gives_the_same_nan_again(jobs):
    facts = jobs.facts("saved:2")[1]
    assert math.isnan(facts["loss_again"]) and facts["same_outputs"] and facts["same_batch"]
    found = jobs.finding("saved:2", "loss_spike")
    assert found["saved_batch"] == str(jobs.folder / "batches" / "step9-rank1.pt")
    assert found["saved_batch"] in found["message"]


def test_only_the_rank_where_it_began_saves(jobs):
    assert sorted(path.name for path in (jobs.folder / "batches").iterdir()) == [
        "step30-rank1.pt",
        "step9-rank1.pt",
    ]


def test_inspecting_leaves_the_weights_as_they_were(jobs, tmp_path):
    labels = [label for label in INSPECTED if label != "saved:2"]
    plain = Learners(tmp_path, labels, None)
    for label in labels:
        assert [each["weights"] for each in plain.facts(label)] == [
            each["weights"] for each in jobs.facts(label)
        ]


def test_a_folder_that_cannot_be_made_is_named_and_the_job_runs(tmp_path):
    (tmp_path / "file").touch()
    result = ampscope(
        "record", "--save-bad-batch", tmp_path / "file" / "x", "-o", tmp_path / "r.db", "--", "true"
    )
    assert "--save-bad-batch" in result.stderr


def record_trainer(folder, flags, *options):
    ampscope(
        "record", "-o", folder / "run.db", *flags, "--", TRAINER, "--nproc", 2, "--device", "cpu", *options
    )
    return report(folder / "run.db")


def test_the_trainer_reports_norms_ranges_and_lost_updates(tmp_path):
    options = ["--opt-level", "O3", "--dtype", "bf16", "--optimizer", "adam", "--lr", "1e-6", "--steps", 12]
    result = record_trainer(tmp_path, ["--locate-overflow"], *options)
    assert all(step["gradient_norm"] > 0 for step in result["steps"])
    assert result["amp"]["lost_update_share"] > 0.9
    assert "O2" in next(each["advice"] for each in result["findings"] if each["id"] == "updates_lost")
    assert all(row["survives"] for row in result["layer_ranges"] if row["type"] == "bf16")
    assert {layer["underflow_share"] for layer in result["amp"]["layers"]} == {0}


def test_the_trainer_saves_a_bad_batch_that_torch_loads(tmp_path):
    fault = ["--opt-level", "O0", "--steps", 8, "--inject", "nonfinite:rank=1:step=4:phase=forward:value=nan"]
    result = record_trainer(tmp_path, ["--save-bad-batch", tmp_path / "batches"], *fault)
    (saved,) = result["saved_batches"]
    assert (saved["step"], saved["rank"]) == (4, 1)
    check = "import sys, torch; b = torch.load(sys.argv[1], weights_only=True); c = b['calls'][0]"
    check += (
        "; torch.set_rng_state(c['rng_state']); print(b['loss'], len(c['args'][0]) == len(b['targets'][0]))"
    )
    assert run(TORCH_PYTHON, "-c", check, saved["path"]).stdout.split() == ["nan", "True"]


def test_a_batch_that_cannot_be_written_leaves_a_note(tmp_path):
    train = f"{TRAINER} --device cpu --opt-level O0 --steps 4 --inject nonfinite:step=2:phase=forward"
    command = f"rmdir {tmp_path}/batches; exec {train}"
    ampscope(
        "record",
        "-o",
        tmp_path / "run.db",
        "--save-bad-batch",
        tmp_path / "batches",
        "--",
        "sh",
        "-c",
        command,
    )
    assert "batch_not_saved" in quality(report(tmp_path / "run.db"))
