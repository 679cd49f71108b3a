"""The checks. Each takes a Host, asserts what must hold, and returns its figures as a line of text.

To add one, write a function here under @check. It runs in an empty folder of its own, which is kept. Without
a GPU it must still run its commands, and leave out only the assertions that need one. What needs real
time or hardware comes after host.need_hardware().
"""

import collections
import importlib.util
import json
import re
import statistics

import titan
from host import NotRun, with_libraries

CHECKS = {}
COPYING_KERNEL = re.compile(r"mem(cpy|set)", re.IGNORECASE)


def check(weight):
    """`weight` is the check's share of the time, about one for each process that loads PyTorch."""

    def register(function):
        CHECKS[function.__name__] = (function, weight)
        return function

    return register


def figures_of(output):
    return json.loads(output.splitlines()[-1])


@check(weight=1)
def doctor(host):
    lines = host.run(*host.ampscope, "doctor", "--python", host.python).splitlines()
    status = dict(line.split()[:2] for line in lines if not line.startswith(" "))
    needed = ["NVTX", "driver", "NCCL"] if host.has_cuda else ["NVTX"]
    assert all(status[name] == "ok" for name in needed), status
    if host.has_cuda:
        host.need_hardware("that the real CUPTI starts")
        assert status["CUPTI"] == "ok", status
    return ", ".join(f"{name} {value}" for name, value in status.items())


@check(weight=4)
def trainer(host):
    """Whole, and through both kinds of window, which must hold the same kernels for their steps."""
    train = [*host.trainer, "--model", "transformer", "--steps", 12, "--loss-scale", 128, "--prof", "4:8"]
    per_step = "SELECT step, count(*) FROM kernels WHERE step NOT NULL GROUP BY step"
    host.record("whole.db", train)
    host.record("steps.db", train, "--steps", "4:8")
    host.record("range.db", train, "--capture-range", "cudaProfilerApi")
    result = host.report("whole.db")
    assert [step["outcome"] for step in result["steps"]] == ["applied"] * 12
    assert not host.losses("whole.db"), host.losses("whole.db")
    kernels = dict(host.rows("whole.db", per_step))
    if host.has_cuda:
        assert len(kernels) == 12 and all(step["compute_ns"] > 0 for step in result["steps"]), kernels
        for window in ("steps.db", "range.db"):
            seen = dict(host.rows(window, per_step))
            assert seen == {step: kernels[step] for step in range(4, 8)}, (window, seen, kernels)
    return f"12 steps, {sum(kernels.values())} kernels"


@check(weight=2)
def window_in_flight(host):
    """The window closes, and the process ends, while the device is still behind the host."""
    work = ["env", "NULL_DEVICE_KERNEL_US=1000", *host.job("train.py", "--steps", 12, "--run-ahead")]
    host.record("run.db", work, "--steps", "14:17")
    kernels = dict(host.rows("run.db", "SELECT step, count(*) FROM kernels WHERE step NOT NULL GROUP BY 1"))
    assert host.rows("run.db", "SELECT count(*) FROM steps") == [(22,)]
    if host.has_cuda:
        assert not host.losses("run.db"), host.losses("run.db")
        assert sorted(kernels) == [14, 15, 16] and kernels[15] == kernels[16], kernels
        host.need_hardware("that the real CUPTI does not deadlock as the window closes")
    return f"{sum(kernels.values())} kernels in 3 steps"


def compare_with_torch_profiler(host, *arguments):
    work = host.job("train.py", "--steps", 20, *arguments)
    host.record(
        "run.db", work, "--no-hook", *(["--capture-range", "cudaProfilerApi"] if host.has_cuda else [])
    )
    theirs = figures_of(host.run(*work, "--torch-profiler"))["kernels"]
    ours = host.rows("run.db", "SELECT name, duration_ns FROM kernels")
    assert host.rows("run.db", "SELECT count(*) FROM ranges WHERE name = 'step'") == [(20,)]
    assert not host.losses("run.db"), host.losses("run.db")
    if not host.has_cuda:
        return "20 ranges, no kernels"

    def counts(kernels):
        # The two tools may demangle with different C++ runtimes.
        return collections.Counter(re.sub(r"\W", "", name)[:60] for name, _ in kernels)

    # A graph's copies show as kernels or as copies, by when a profiler attached.
    ours, theirs = ([each for each in tool if not COPYING_KERNEL.match(each[0])] for tool in (ours, theirs))

    assert ours and counts(ours) == counts(theirs), (
        counts(ours) - counts(theirs),
        counts(theirs) - counts(ours),
    )

    # Each step's range ends with a synchronisation, so on one clock its kernels lie inside it.
    [(outside, early)] = host.rows(
        "run.db",
        "SELECT sum(NOT EXISTS (SELECT 1 FROM ranges r WHERE r.name = 'step' AND k.launch_ns >= r.start_ns "
        "AND k.start_ns + k.duration_ns <= r.start_ns + r.duration_ns + 20000 "
        "AND k.launch_ns < r.start_ns + r.duration_ns)), max(k.launch_ns - k.start_ns) FROM kernels k",
    )
    assert outside == 0, f"{outside} of {len(ours)} kernels lie outside their step's range"
    assert early < 20_000, f"a kernel starts {early} ns before its launch"
    if "--graph" in arguments:
        assert host.rows("run.db", "SELECT count(*) FROM kernels WHERE graph IS NULL") == [(0,)]

    host.need_hardware("that the kernels' times equal torch.profiler's")
    ratio = sum(time for _, time in ours) / sum(time for _, time in theirs)
    figures = f"{len(ours)} kernels in both; their time is {ratio:.3f} of torch.profiler's"
    assert 0.95 < ratio < 1.05, figures
    return figures


@check(weight=2)
def kernels(host):
    return compare_with_torch_profiler(host)


@check(weight=2)
def graphs(host):
    return compare_with_torch_profiler(host, "--graph")


@check(weight=4)
def beside_torch_profiler(host):
    """The profiler traces steps 10 to 14. Without the hook, nothing tells the library that it starts."""
    work = host.job("train.py", "--steps", 5, "--torch-profiler", "--then", 5)

    def names_in(output):
        return collections.Counter(name for name, _ in figures_of(output)["kernels"])

    alone = names_in(host.run(*work))
    for name, flags in [("shared.db", []), ("left.db", ["--no-cupti"])]:
        theirs = names_in(host.record(name, work, *flags))
        assert theirs == alone, (name, theirs - alone, alone - theirs)
    host.record("contested.db", work, "--no-hook")
    if not host.has_cuda:
        return "no kernels"
    assert alone, "torch.profiler saw no kernels"
    ours = dict(host.rows("shared.db", "SELECT step, count(*) FROM kernels WHERE step NOT NULL GROUP BY 1"))
    assert not ours.keys() & {11, 12, 13, 14} and ours.keys() >= {9, 16, 17, 18}, ours
    [(kept,)] = host.rows("contested.db", "SELECT count(*) FROM kernels WHERE range_name = 'step'")
    assert kept or host.losses("contested.db").keys() & {"cupti_displaced", "cupti_unavailable"}, (
        "kernels were lost in silence"
    )
    # Kineto leaves its own clock with CUPTI.
    [(early,)] = host.rows("shared.db", "SELECT max(launch_ns - start_ns) FROM kernels WHERE step > 15")
    assert early < 20_000, f"after the profiler, a kernel starts {early} ns before its launch"
    host.need_hardware("that the real CUPTI changes hands")
    return f"torch.profiler has the same {sum(alone.values())} kernels, and the later steps are ours again"


@check(weight=4)
def two_ranks(host):
    if host.has_cuda:
        try:
            host.record(
                "nccl.db",
                ["timeout", "-s", "KILL", 45 if host.has_gpu else 200, *host.job("two_ranks.py")],
                "--no-hook",
            )
        except AssertionError:
            if not host.has_gpu:
                raise
            host.log("NCCL did not run two ranks on one GPU")
        else:
            return check_nccl_recording(host)
    else:
        host.record("nccl.db", host.job("two_ranks.py"))
    host.record("gloo.db", [*host.trainer, "--nproc", 2, "--backend", "gloo", "--steps", 10])
    result = host.report("gloo.db")
    assert [(lane["rank"], lane["comm_ns"] > 0, bool(lane["kernels"])) for lane in result["lanes"]] == [
        (rank, True, host.has_cuda) for rank in (0, 1)
    ], result["lanes"]
    return "Gloo, as NCCL did not run two ranks here; its plugin was not exercised"


def check_nccl_recording(host):
    rows = host.rows(
        "nccl.db",
        "SELECT op, bytes, count(*), count(transfer_ns), count(protocol) FROM collectives WHERE bytes > 1024 "
        "GROUP BY op, bytes ORDER BY op, bytes",
    )
    sizes = [("allgather", 2 << 20), ("allreduce", 1 << 16), ("allreduce", 1 << 17), ("allreduce", 4 << 20)]
    assert rows == [(op, size, 10, 10, 10) for op, size in sizes], rows
    witnesses = dict(
        host.rows(
            "nccl.db", "SELECT witness, count(DISTINCT group_id) FROM collective_call_records GROUP BY 1"
        )
    )
    assert witnesses == {"nccl_nvtx": 1, "nccl_plugin": 1}, witnesses
    if not host.has_gpu:
        return "NCCL: 40 collectives, each with its size, protocol and kernel"
    best = max(row["busbw_bytes_per_s"] or 0 for row in host.report("nccl.db")["bandwidth"])
    return f"NCCL: 40 collectives, each with its size, protocol and kernel; best busbw {best / 1e9:.2f} GB/s"


@check(weight=3)
def hook_on_two_ranks(host):
    """DDP with a compiled model, whose DataLoader forks its workers anew in each epoch."""
    host.record("run.db", host.job("two_ranks.py", "train"))
    result = host.report("run.db")
    steps = [(step["rank"], step["outcome"]) for step in result["steps"]]
    assert steps == [(rank, "applied") for rank in (0, 1) for _ in range(12)], steps
    buckets = host.rows(
        "run.db", "SELECT count(*), count(transfer_ns) FROM collectives WHERE bucket NOT NULL"
    )
    assert buckets == [(24, 24)], buckets
    assert "hook_failed" not in host.losses("run.db"), host.losses("run.db")
    assert result["correctness"]["compared_until_step"] == 9, result["correctness"]
    assert "ranks_diverged" not in {finding["id"] for finding in result["findings"]}, result["findings"]
    return "12 steps in 3 epochs on each rank, each with its bucket matched, and equal weights"


@check(weight=3)
def hang(host):
    host.record("run.db", host.job("two_ranks.py", "hang"))
    findings = {finding["id"]: finding for finding in host.report("run.db")["findings"]}
    assert "hang" in findings and findings["hang"]["rank"] == 1, findings
    return "rank 1 is named"


@check(weight=3)
def python_hook(host):
    """The job makes any synchronisation an error, and plants an overflow in layer 2 at step 9."""
    work = host.job("hooked.py")
    alone = figures_of(host.run(*work))
    assert figures_of(host.record("run.db", work)) == alone
    assert figures_of(host.record("located.db", work, "--locate-overflow")) == alone
    for name in ("run.db", "located.db"):
        result = host.report(name)
        outcomes = [step["outcome"] for step in result["steps"]]
        assert outcomes == ["skipped" if step == 9 else "applied" for step in range(16)], outcomes
        assert result["amp"]["final_scale"] == alone["scale"]
        assert not host.losses(name).keys() & {"hook_failed", "values_not_read"}, host.losses(name)
        buckets = host.rows(name, "SELECT count(*) FROM collective_call_records WHERE bucket NOT NULL")
        assert buckets == [(16,)], buckets
    [overflow] = result["amp"]["overflows"]
    assert (overflow["module"], overflow["pass"], overflow["value"]) == ("2", "forward", "inf"), overflow
    assert len(result["amp"]["layers"]) == 4
    return f"16 steps on {alone['backend']}, the same weights, one overflow located"


@check(weight=4)
def memory(host):
    """On the null device the GPU has 1 GiB. In a container a real driver may list no processes."""

    def memory_of(how):
        work = host.job("hungry.py", how)
        limit = ["env", f"TMPDIR={host.folder}", "NULL_DEVICE_MEMORY_MIB=1024"]
        peak = figures_of(host.record(f"{how}.db", [*limit, "sh", "-c", '"$@" || true', "sh", *work]))["peak"]
        return host.report(f"{how}.db")["memory"], peak

    (fits, peak), (leaks, _), (crowded, _) = map(memory_of, ("fits", "leaks", "neighbour"))
    if not host.has_cuda:
        return "three jobs ran"
    assert abs(fits["split_bytes"] / peak - 1) < 0.02, (fits, peak)
    leak, crowd = leaks["out_of_memory"], crowded["out_of_memory"]
    source = host.job("hungry.py")[1].read_text().splitlines()
    assert leak["cause"] == "leak" and "kept.append" in source[leak["kept"][0]["line"] - 1], leak
    is_listed = crowd["other_processes_bytes"] is not None
    assert crowd["cause"] == ("neighbour" if is_listed else "outside_pytorch"), crowd
    return f"the split has {fits['split_bytes']} of {peak} bytes; causes {leak['cause']} and {crowd['cause']}"


@check(weight=2)
def machine(host):
    """What `record` reads through NVML, against nvidia-smi."""
    command = [*host.ampscope_with_nvml, "record", "-o", "run.db", "--", *with_libraries()]
    theirs = figures_of(host.run(*command, *host.job("watched.py")))
    [ours] = host.report("run.db")["machines"]
    if not host.has_cuda:
        return f"no GPU; {ours['sampled_ns'] / 1e9:.0f} s sampled"
    assert all(ours[key] is not None for key in ("gpu", "gpu_clock_mhz", "gpu_hot_share", "pcie_width")), ours
    assert ours["gpu_shared_share"] == 0, ours
    host.need_hardware("that NVML's figures equal nvidia-smi's")
    assert ours["gpu"] == int(theirs["index"]), (ours, theirs)
    assert ours["pcie_width"] == int(theirs["pcie.link.width.current"]), (ours, theirs)
    assert abs(ours["power_limit_mw"] / 1000 - float(theirs["enforced.power.limit"])) < 1, (ours, theirs)
    assert abs(ours["gpu_clock_mhz"] / float(theirs["clocks.sm"]) - 1) < 0.1, (ours, theirs)
    return f"GPU {ours['gpu']}: {ours['gpu_clock_mhz']} MHz, PCIe x{ours['pcie_width']}, as nvidia-smi says"


@check(weight=3)
def link_test(host):
    host.record("run.db", host.job("two_ranks.py", "links"))
    result = host.report("run.db")
    assert [(link["from_rank"], link["to_rank"]) for link in result["links"]] == [(0, 1), (1, 0)], result[
        "links"
    ]
    assert [row["bytes"] for row in result["bandwidth"]] == [4096 << 2 * n for n in range(6)], result[
        "bandwidth"
    ]
    if host.has_cuda:
        host.need_hardware("the real NCCL's sends and receives")
    return "both directions, and an allreduce at 6 sizes"


@check(weight=2)
def race_test(host):
    flags = "--mode race_test --nproc 2 --steps 50 --no-average --allreduce apex --message-size 1"
    flags += f" --trigger-params b --allreduce-streams 3 --device {'cuda' if host.has_cuda else 'cpu'}"
    output = host.run(*host.trainer, *flags.split(), *([] if host.has_gpu else ["--hidden", 256]))
    assert "race test passed" in output, output
    if host.has_cuda:
        host.need_hardware("streams that really run side by side")
    return "50 steps with 3 streams"


@check(weight=5)
def resnet50(host):
    """The same batches at each level. A CPU's fp16 convolutions are slow, so a rehearsal is tiny."""
    size = "--batch-size 64 --steps 40" if host.has_gpu else "--batch-size 2 --image-size 32 --steps 1"
    train = [*host.trainer, "--model", "resnet50", "--workers", 4, "--lr", 0.002, *size.split()]
    levels = {"O0": [], "O1": ["--init-scale", 128], "O2": ["--init-scale", 128]}
    losses = {}
    for level, scale in levels.items():
        assert "25557032 parameters" in host.record(f"{level}.db", [*train, "--opt-level", level, *scale])
        losses[level] = [step["loss"] for step in host.report(f"{level}.db")["steps"]]
    databases = [f"{level}.db" for level in levels]
    host.run(*host.ampscope, "compare", *databases)
    host.need_hardware("the losses at full size, the share of fp16 kernels, and the step times")
    runs = json.loads(host.run(*host.ampscope, "compare", "--format", "json", *databases))["runs"]
    figures = "; ".join(
        f"{level} {run['step_ns'] / 1e6:.1f} ms ({run['verdict']}), loss {loss[0]:.2f} to {loss[-1]:.2f}"
        for (level, loss), run in zip(losses.items(), runs)
    )
    assert all(abs(loss[0] / losses["O0"][0] - 1) < 0.02 for loss in losses.values()), figures
    assert all(statistics.mean(loss[-5:]) < 0.6 * loss[0] for loss in losses.values()), figures
    assert all(host.report(f"{level}.db")["reduced_precision_share"] > 0.5 for level in ("O1", "O2"))
    return figures


@check(weight=2)
def pipeline(host):
    """If two stages share a GPU, their messages go through Gloo and the host."""
    train = [*host.trainer, "--model", "transformer", "--steps", 8, "--opt-level", "O0", "--log-every", 7]
    whole = host.run(*train)
    split = host.record("run.db", [*train, "--nproc", 2, "--balance", "auto"])
    ours, expected = (float(re.findall(r"loss ([\d.]+)", output)[-1]) for output in (split, whole))
    assert abs(ours - expected) < 0.01, (ours, expected)
    result = host.report("run.db")["pipeline"]
    assert [stage["receive_ns"] > 0 for stage in result["stages"]] == [True, True], result
    figures = f"loss {ours} in two stages and {expected} in one"
    return f"{figures}; bubble {result['bubble_share']:.0%}" if host.has_gpu else figures


@check(weight=4)
def long_trace(host):
    """Before 13.4 Update 1, CUPTI takes ever more CPU as a trace goes on."""
    seconds = 40 if host.has_gpu else 1
    early, late = figures_of(
        host.record("run.db", host.job("launches.py", seconds), "--no-hook", "--detail", "all")
    )
    (host.folder / "run.db").unlink()
    host.need_hardware("that a launch costs no more late in a trace than early")
    figures = (
        f"CPU time for each launch: {early / 1e3:.1f} us at first, {late / 1e3:.1f} us after {seconds} s"
    )
    assert late < 1.2 * early, figures
    return figures


@check(weight=9)
def overhead(host):
    """Rounds are interleaved, so that a drift in the machine's speed falls on every tool alike."""
    work = host.job("train.py", "--steps", 100 if host.has_gpu else 10, "--time")
    times = collections.defaultdict(list)
    for _ in range(3 if host.has_gpu else 1):
        times["none"].append(figures_of(host.run(*work))["step_ns"])
        times["ampscope"].append(figures_of(host.record("run.db", work))["step_ns"])
        times["torch.profiler"].append(figures_of(host.run(*work, "--torch-profiler"))["step_ns"])
    (host.folder / "run.db").unlink()
    host.need_hardware("the cost of recording")
    step = {tool: statistics.median(each) for tool, each in times.items()}
    extra = {tool: step[tool] / step["none"] - 1 for tool in ("ampscope", "torch.profiler")}
    figures = f"step {step['none'] / 1e6:.2f} ms; " + ", ".join(
        f"{tool} {share:+.2%}" for tool, share in extra.items()
    )
    assert extra["ampscope"] <= 0.01, figures
    return figures


@check(weight=12)
def window_costs(host):
    """Each step is held against the same step of a run without `record`, as a GPU slows while it warms."""
    warm_up = 10
    inside, between, after = range(446, 454), range(220, 440), range(60, 160)

    def work(steps):
        return host.job("train.py", "--steps", steps - warm_up, "--time")

    def median_of(output, steps):
        return statistics.median(figures_of(output)["steps_ns"][step - warm_up] for step in steps)

    extra = collections.defaultdict(list)
    for _ in range(2 if host.has_gpu else 1):
        alone = host.run(*work(460))
        by_default = host.record("auto.db", work(460))
        chosen = host.record("chosen.db", work(160), "--steps", "20:40")
        for place, output, steps in [
            ("inside a window", by_default, inside),
            ("between windows", by_default, between),
            ("after the last", chosen, after),
        ]:
            extra[place].append(median_of(output, steps) / median_of(alone, steps) - 1)
    detailed = {
        name: {step["step"] for step in host.report(name)["steps"] if step["has_detail"]}
        for name in ("auto.db", "chosen.db")
    }
    for name in detailed:
        (host.folder / name).unlink()
    # A stall may open a window of its own, which a median does not feel.
    assert detailed["auto.db"] >= set(inside), sorted(detailed["auto.db"])
    assert len(detailed["auto.db"] & set(between)) < len(between) / 4, sorted(detailed["auto.db"])
    assert detailed["chosen.db"] == set(range(20, 40)), sorted(detailed["chosen.db"])
    host.need_hardware("the cost of a step inside a window, between windows and after the last")
    cost = {place: statistics.mean(shares) for place, shares in extra.items()}
    figures = ", ".join(f"{place} {share:+.2%}" for place, share in cost.items())
    assert max(cost["between windows"], cost["after the last"]) <= 0.003, figures
    return figures


@check(weight=2)
def event_times(host):
    """The device is behind the host, so the host's times would be wrong, and each step ends with a kernel."""
    trainer = [*host.trainer, "--model", "transformer", "--steps", 30, "--loss-scale", 128]
    jobs = {"hook": host.job("train.py", "--steps", 20, "--run-ahead"), "trainer": trainer}
    errors = {}
    for name, job in jobs.items():
        host.record(f"{name}.db", ["env", "NULL_DEVICE_KERNEL_US=1000", *job], "--detail", "all")
        if not host.has_cuda:
            continue
        pairs = host.rows(
            f"{name}.db",
            "SELECT events.duration_ns, steps.duration_ns FROM step_time_records events "
            "JOIN steps USING (step) WHERE step >= 12",
        )
        assert len(pairs) == 18, (name, pairs)
        errors[name] = statistics.median(abs(by_events / by_kernels - 1) for by_events, by_kernels in pairs)
    figures = ", ".join(f"{name} {error:.2%}" for name, error in errors.items())
    assert all(error < 0.01 for error in errors.values()), figures
    if host.has_cuda:
        host.need_hardware("that a real GPU's events agree with its kernels")
    return f"a step by its events and by its kernels differs by: {figures or 'no GPU'}"


@check(weight=8)
def torchtitan(host):
    """It comes last: torchrun gives its ranks sessions of their own, so they can outlive a hung check."""
    if not importlib.util.find_spec("torchtitan"):
        raise NotRun(f"{host.python} has no torchtitan")
    if not host.has_cuda:
        raise NotRun("torchtitan does not train on a CPU")
    # Faster steps need a longer interval, for the signal to come well before the end.
    job = titan.Titan(host.folder, host.python, 20 if host.has_gpu else 4, shares_a_gpu=host.devices < 2)
    try:
        stopped, resumed = job.stop_and_resume(
            *host.ampscope, "record", "-o", "run.db", "--", *with_libraries()
        )
        titan.check_resuming(job, stopped, resumed)
        titan.check_own_traces(job)
    finally:
        job.remove_checkpoints_and_traces()
    whole = host.report("run.db")
    titan.check_steps(host.report("run.attempt1.db"), stopped)
    titan.check_steps(whole, resumed)
    titan.check_restart(whole, stopped, resumed)
    return f"stopped after step {stopped.steps[-1]}, resumed at step {resumed.steps[0]}; both are reported"
