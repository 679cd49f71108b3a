"""How the hook gets into a job: under torchrun, on two machines, under nsys, and not at all."""

import concurrent.futures
import json
import statistics

import pytest
from support import AMPSCOPE, BUILD, TORCH_PYTHON, ampscope, find_nsys, report, run
from support.hook import CACHE_BYTECODE, JOBS, rows
from support.link import limited_link

pytestmark = pytest.mark.alone

SCRIPT = JOBS / "script.py"


def test_a_process_that_never_imports_torch_loads_nothing_and_keeps_its_own_sitecustomize(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("OWN = 1\n")
    show = "import json, sys, sitecustomize as s; print(json.dumps([s.OWN, sys.path, sorted(sys.modules)]))"
    command, env = [TORCH_PYTHON, "-c", show], {"PYTHONPATH": str(tmp_path)}
    hooked = ampscope("record", "-o", tmp_path / "run.db", "--", *command, env=env)
    assert json.loads(hooked.stdout) == json.loads(run(*command, env=env).stdout)


def test_a_loop_without_torch_can_mark_its_steps_with_or_without_a_profiler(tmp_path):
    loop = (
        "import ampscope\nfor _ in range(3):\n with ampscope.step() as step: step.update('applied', loss=2)"
    )
    ampscope("record", "-o", tmp_path / "run.db", "--", TORCH_PYTHON, "-c", loop)
    steps = report(tmp_path / "run.db")["steps"]
    assert [(step["step"], step["outcome"], step["loss"]) for step in steps] == [
        (n, "applied", 2) for n in range(3)
    ]

    env = {"PYTHONPATH": str(BUILD / "lib" / "ampscope" / "python")}
    assert run(TORCH_PYTHON, "-c", loop, env=env).stderr == ""
    lost = run(TORCH_PYTHON, "-c", loop, env={**env, "AMPSCOPE_NVTX_LIBRARY": str(tmp_path / "none.so")})
    assert lost.stderr.count("this job is not annotated") == 1
    refused = run(TORCH_PYTHON, "-c", loop.replace("applied", "done"), env=env, expect=1)
    assert "not 'done'" in refused.stderr


def test_no_hook_leaves_python_alone(tmp_path):
    command = [TORCH_PYTHON, "-c", "import os; print(os.environ.get('PYTHONPATH'))"]
    assert (
        ampscope("record", "--no-hook", "-o", tmp_path / "run.db", "--", *command).stdout
        == run(*command).stdout
    )


def test_torchrun(tmp_path):
    # torchrun's store listens on every interface, so it gets a network namespace of its own.
    with limited_link() as link:
        torchrun = [
            TORCH_PYTHON,
            "-m",
            "torch.distributed.run",
            "--nproc-per-node",
            2,
            "--master-addr",
            "127.0.0.1",
        ]
        record = [AMPSCOPE, "record", "-o", tmp_path / "run.db", "--"]
        run(*link.ends[0].prefix, *record, *torchrun, SCRIPT, 16, 0, env=CACHE_BYTECODE, timeout=300)
    result = report(tmp_path / "run.db")
    assert [(step["rank"], step["outcome"]) for step in result["steps"]] == [(0, "applied")] * 10 + [
        (1, "applied")
    ] * 10
    assert [(lane["compute_ns"] > 0, lane["comm_ns"] > 0) for lane in result["lanes"]] == [(True, True)] * 2
    assert not result["data_quality"] and not result["open_ranges"]


def test_bandwidth_is_that_of_the_link_also_when_a_rank_is_late(tmp_path):
    late, size = 0.3, 4 << 20
    command = [AMPSCOPE, "record", "-o", tmp_path / "run-%r.db", "--", TORCH_PYTHON, SCRIPT, 1024, late]
    with limited_link(250) as link, concurrent.futures.ThreadPoolExecutor() as pool:
        list(pool.map(lambda rank: run(*link.rank(rank), *command, env=CACHE_BYTECODE, timeout=300), (0, 1)))
    files = sorted(tmp_path.glob("run-*.db"))
    [row] = [row for row in report(*files)["bandwidth"] if (row["op"], row["bytes"]) == ("allreduce", size)]
    assert row["count"] == 10 and not row["lower_bound"]
    assert 0.8 <= row["busbw_bytes_per_s"] / link.bytes_per_s <= 1

    ampscope("import", *files, "-o", tmp_path / "both.db")
    query = "SELECT transfer_ns, wait_ns FROM collectives WHERE rank = 0 AND bucket = 0 AND step >= 5"
    transfers, waits = zip(*rows(tmp_path / "both.db", query))
    assert 0.8 <= size / (statistics.median(transfers) / 1e9) / link.bytes_per_s <= 1
    assert statistics.median(waits) > 0.7 * late * 1e9


@pytest.mark.skipif(not find_nsys(), reason="needs Nsight Systems")
def test_the_hook_annotates_a_job_for_nsys(tmp_path):
    nsys = [find_nsys(), "profile", "-t", "nvtx", "--sample=none", "--cpuctxsw=none", "--export=sqlite"]
    hooked = [AMPSCOPE, "record", "--annotate-only", "--locate-overflow", "--"]
    job = [TORCH_PYTHON, JOBS.parents[2] / "gpu" / "jobs" / "hooked.py"]
    output = run(
        *nsys, "-o", tmp_path / "run", *hooked, *job, cwd=tmp_path, env=CACHE_BYTECODE, timeout=300
    ).stdout
    result = report(tmp_path / "run.sqlite")
    assert [step["outcome"] for step in result["steps"]] == ["applied"] * 9 + ["skipped"] + ["applied"] * 6
    assert '"scale": 128.0' in output and result["amp"]["final_scale"] == 128
    assert [(each["module"], each["pass"]) for each in result["amp"]["overflows"]] == [("2", "forward")]
    assert not list(tmp_path.glob("*.db*"))
