"""Other people's logs, sorted into jobs, with what their own text says. None of this uses ampscope."""

import collections
import datetime
import functools
import hashlib
import itertools
import random
import re
import statistics
from pathlib import Path

SEED = 1
DRAWN = 100

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
STEP_LINE = re.compile(
    r"iteration +\d+/ *\d+ \||step: +\d+ +loss:|\{'loss': |\"num_updates\": |train_loss=\d"
    r"|^step \d+/\d+ .*loss:|step \d+: \{'train/loss'",
    re.M,
)
TIMED_STEP = re.compile(
    r"elapsed time per iteration|step: +(?!1 )\d+ +loss:.* tps:|train_step_timing in s ?[=:]|\"ups\": "
    r"|step_time_sec|\| dt: \d"
)
START = re.compile(r"Starting job:|using world size")
CLOSING_WORDS = re.compile(
    r"Training completed|after training is done|'train_runtime'|`Trainer.fit` stopped|Total training time: \d"
    r"|Process \d+ exits successfully"
)
COMPLAINT = re.compile(
    r"srun: error|\*\*\* (?:JOB|STEP) \S+ ON |failed \(exitcode|exits with return code"
    r"|death signal|RayTaskError"
)
TRACEBACK = "Traceback (most recent call last)"
BROKEN = re.compile(r"'loss': 0\.0, 'grad_norm': nan")


def text_of(path):
    return COLOUR.sub("", path.read_bytes().decode(errors="replace"))


def step_times(text):
    """The seconds of each step, from Megatron's timer, a logger's clock or a progress bar's."""
    if timed := re.findall(r"iteration +(\d+)/.*?per iteration \(ms\): ([\d.]+)", text):
        return {int(step): float(time) / 1000 for step, time in timed}
    clock = {}
    for time, step in re.findall(r"(\d{4}-\d\d-\d\d [\d:]+,\d+) .*- +step: +(\d+)", START.split(text)[-1]):
        clock.setdefault(int(step), datetime.datetime.strptime(time, "%Y-%m-%d %H:%M:%S,%f").timestamp())
    for step, time in [] if clock else re.findall(r"\| (\d+)/\d{3,} \[([\d:]+)<", text):
        clock.setdefault(
            int(step), functools.reduce(lambda sum, part: 60 * sum + int(part), time.split(":"), 0)
        )
    return {
        step: (clock[last] - clock[first]) / (last - first)
        for first, last in itertools.pairwise(sorted(clock))
        for step in range(first + 1, last + 1)
    }


class Job:
    """One file, or the standard output and the standard error of one job."""

    def __init__(self, files):
        self.files = sorted(files)
        texts = [text_of(path) for path in self.files]
        self.digest = hashlib.sha256("".join(texts).encode()).hexdigest()[:12]
        # A file that was appended to is judged by its last start.
        last_starts = [START.split(text)[-1] for text in texts]
        self.has_steps = any(map(STEP_LINE.search, texts))
        self.has_timed_steps = any(map(TIMED_STEP.search, texts))
        self.must_be_read = [
            path
            for path, text in zip(self.files, texts, strict=True)
            if TRACEBACK in text or STEP_LINE.search(text) or COMPLAINT.search(text)
        ]
        complains = any(map(COMPLAINT.search, last_starts))
        closes = any(map(CLOSING_WORDS.search, last_starts))
        self.finished_well = closes and not complains and not any(map(BROKEN.search, texts))
        self.did_not_finish = complains or (self.has_steps and not closes)

    def bears_out(self, finding):
        """Whether the text shows what a warning says. Any other kind of warning counts as false."""
        text = "".join(map(text_of, self.files))
        if finding["id"] == "restart":
            # Each rank of each start announces it once.
            starts = re.findall(r"^(\S*?:)?(?:\[titan\] )?[\d ,:-]+.*Starting job", text, re.M)
            return max(collections.Counter(starts).values(), default=0) > 1
        if finding["cause"] == "allocator":
            return "allocation retries" in text
        times = step_times(text)
        if len(times) < 5 or finding["id"] not in ("stalls", "slowdown"):
            return False
        if finding["id"] == "slowdown":
            before = [time for step, time in times.items() if finding["step"] - 50 <= step < finding["step"]]
            after = [time for step, time in times.items() if step >= finding["step"]]
            return bool(before and after) and statistics.median(after) > 1.1 * statistics.median(before)
        words = {
            "evaluation": "(?i)validat|eval_loss",
            "checkpoint": "(?i)saving.* checkpoint",
            "unknown": "",
        }
        later = [times[step] for step in sorted(times)[1:]]
        usual = statistics.median(later)
        is_large = sum(max(0, time - usual) for time in later) >= 0.1 * sum(later)
        return is_large and finding["cause"] in words and bool(re.search(words[finding["cause"]], text))

    @functools.cached_property
    def name(self):
        return "/".join(self.files[0].with_suffix("").parts[-2:])


def jobs_in(folder):
    """Each job once, however many copies of it the folder holds."""
    files = collections.defaultdict(list)
    for path in sorted(Path(folder).rglob("*")):
        if path.is_file() and b"\0" not in path.read_bytes()[:64]:
            files[path.with_suffix("") if path.suffix in (".out", ".err") else path].append(path)
    jobs = {}
    for job in map(Job, files.values()):
        jobs.setdefault(job.digest, job)
    return list(jobs.values())


def draw(jobs):
    """Of the jobs that did not finish: those to tune on, and those that are held out."""
    unfinished = sorted((job for job in jobs if job.did_not_finish), key=lambda job: job.digest)
    drawn = random.Random(SEED).sample(unfinished, min(DRAWN, len(unfinished)))
    return drawn[: DRAWN // 2], drawn[DRAWN // 2 :]
