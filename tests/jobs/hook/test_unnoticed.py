"""A job cannot tell that it is recorded, and a PyTorch that has changed does it no harm."""

import json

import pytest
from support import BUILD, TORCH_PYTHON, ampscope, quality, run
from support.hook import CACHE_BYTECODE, JOBS, Launch, check_steps_and_skips, rows

LOOKING = [
    *("traced_by_the_profiler:2", "compiled_as_a_whole", "compiled_one_by_one", "compiled_autograd"),
    *("exported", "deepest_model", "mocked", "warned", "group_in_python", "pickled_by_value"),
    *("signalled_in_a_collection", "with_green_threads", "with_a_lazy_batch"),
]
# Locating looks into inner modules, and so needs some frames of its own at the deepest one.
WITH_EVERY_FLAG = [each for each in LOOKING if each != "deepest_model"]


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    return Launch(tmp_path_factory.mktemp("bare"), LOOKING, flags=None)


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return Launch(
        tmp_path_factory.mktemp("recorded"), [*LOOKING, "resumed", "with_secrets"], ["--keep-spool"]
    )


@pytest.fixture(scope="module")
def with_every_flag(tmp_path_factory):
    folder = tmp_path_factory.mktemp("flags")
    return Launch(folder, WITH_EVERY_FLAG, ["--locate-overflow", "--save-bad-batch", folder / "batches"])


def check_same(loop, launch, bare):
    for ours, theirs in zip(launch.facts(loop), bare.facts(loop), strict=True):
        assert {**ours, "pid": 0} == {**theirs, "pid": 0}


@pytest.mark.parametrize("loop", LOOKING)
def test_a_job_sees_the_same_with_and_without_record(loop, recorded, bare):
    check_same(loop, recorded, bare)


@pytest.mark.parametrize("loop", WITH_EVERY_FLAG)
def test_nor_do_the_flags_for_numerics_show(loop, with_every_flag, bare):
    check_same(loop, with_every_flag, bare)


def test_the_jobs_looked_at_something(bare):
    assert bare.facts("traced_by_the_profiler:2")[0]["events"]["nn.Module: Linear_0"] == 14
    assert bare.facts("compiled_as_a_whole")[0]["graphs"] and bare.facts("compiled_one_by_one")[0]["graphs"]
    assert bare.facts("compiled_autograd")[0]["captures"][-1] > 0
    assert bare.facts("signalled_in_a_collection")[0]["exit_code"] == 143
    assert bare.facts("deepest_model")[0]["depth"] > 150
    assert len(bare.facts("warned")[0]["places"]) == len(bare.facts("group_in_python")[0]["errors"]) == 2


def test_such_jobs_are_still_recorded(recorded):
    for loop, steps in [("traced_by_the_profiler:2", 14), ("compiled_autograd", 12), ("mocked", 12)]:
        result = recorded.report(loop)
        assert result["step_count"] == steps and "hook_failed" not in quality(result)


def test_the_step_that_only_makes_an_optimizers_state_is_none(recorded):
    check_steps_and_skips(recorded, "resumed")
    assert recorded.report("resumed")["config"]["dtype"] == "bf16"


def test_credentials_do_not_reach_the_spool(recorded):
    assert recorded.report("with_secrets")["config"]["source"] == "s3://***@bucket/data"
    written = b"".join(path.read_bytes() for path in (recorded.folder / "all.db.spool").iterdir())
    assert b"bucket.example" in written and b"SECRET" not in written


def test_each_target_looks_as_it_does_without_the_hook(tmp_path):
    job = TORCH_PYTHON, JOBS / "table.py", tmp_path / "targets.json"
    record = "record", "-o", tmp_path / "run.db", "--save-bad-batch", tmp_path / "batches", "--"
    outputs = (
        ampscope(*record, *job, env=CACHE_BYTECODE, timeout=600),
        run(*job, env=CACHE_BYTECODE, timeout=600),
    )
    hooked, plain = (json.loads(each.stdout.splitlines()[-1]) for each in outputs)
    assert len(plain) > 80 and hooked.keys() == plain.keys()
    # The start-up file has a hook of its own there, for a crash before PyTorch is imported.
    del plain["sys.excepthook"]
    assert not [
        (target, aspect, hooked[target][aspect], value)
        for target, looks in plain.items()
        for aspect, value in looks.items()
        if hooked[target][aspect] != value and not (aspect == "pickle" and value is not True)
    ]
    assert plain["torch.serialization.save"]["script"] in ("aten::save", None)


def test_with_any_target_renamed_the_job_ends_well_and_the_recording_names_it(tmp_path):
    env = {**CACHE_BYTECODE, "PYTHONPATH": str(BUILD / "lib" / "ampscope" / "python")}
    database = tmp_path / "run.db"
    command = "record", "--no-hook", "-o", database, "--", TORCH_PYTHON, JOBS / "renamed.py"
    result = ampscope(*command, env=env, timeout=900)
    jobs = [line.split()[1:] for line in result.stdout.splitlines() if line.startswith("job ")]
    assert len(jobs) > 80 and not [label for label, _, status in jobs if status != "0"], result.stderr[-3000:]
    query = "SELECT note, message FROM quality_records q JOIN processes p ON p.id = process_id WHERE pid = {}"
    settings = "SELECT key, value FROM setting_records JOIN processes p ON p.id = process_id WHERE pid = {}"
    for label, pid, _ in jobs:
        notes = dict(rows(database, query.format(pid)))
        if label == "nothing":
            assert not notes
        elif "." not in label:
            assert "hook_failed" in notes, label
        else:
            assert notes["target_missing"].endswith(f": {label}")
        if label in ("nothing", "torch.serialization.save"):
            assert dict(rows(database, settings.format(pid)))["marks_pauses"] == f"{label == 'nothing':d}"


def test_an_excepthook_that_the_job_set_stays_its_own_and_the_exception_is_recorded(tmp_path):
    job = (
        "import sys\nclass Reporter:\n def __call__(self, *error): print('reported')\n"
        "sys.excepthook = own = Reporter()\nimport torch\n"
        "assert sys.excepthook is own and isinstance(own, Reporter)\nraise ValueError('late')"
    )
    command = "record", "-o", tmp_path / "run.db", "--", TORCH_PYTHON, "-c", job
    assert ampscope(*command, env=CACHE_BYTECODE, expect=1).stdout == "reported\n"
    exceptions = rows(tmp_path / "run.db", "SELECT exception FROM ending_records WHERE exception NOT NULL")
    assert exceptions == [("ValueError: late",)]


def test_a_target_is_found_in_the_module_that_is_the_first_to_import_torch(tmp_path):
    (tmp_path / "safetensors").mkdir()
    (tmp_path / "safetensors" / "__init__.py").touch()
    (tmp_path / "safetensors" / "torch.py").write_text(
        "import torch\nsave_file = lambda: 0\nsave_model = lambda: 0"
    )
    job = (
        "import safetensors.torch, torch\nmodel = torch.nn.Linear(2, 1)\n"
        "model(torch.ones(2)).backward()\nsafetensors.torch.save_file()"
    )
    ampscope("record", "--", TORCH_PYTHON, "-c", job, env=CACHE_BYTECODE, cwd=tmp_path)
    assert rows(tmp_path / "run.db", "SELECT count(*) FROM ranges WHERE name = 'checkpoint'") == [(1,)]
    assert not rows(tmp_path / "run.db", "SELECT * FROM quality_records")
