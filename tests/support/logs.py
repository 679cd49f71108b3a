"""Made-up logs of one run in each framework's own wording, and the ways in which people bring them."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import math
import struct
import tarfile
import zipfile
from typing import NamedTuple

NAN = math.nan
BATCH, LENGTH = 64, 2048


class Row(NamedTuple):
    step: int
    loss: float
    norm: float = 1.25
    seconds: float = 2.0


def rows(count=40, every=1, seconds=lambda step: 2.0):
    steps = range(every, (count + 1) * every, every)
    return [Row(step, round(3 - index / 100, 2), seconds=seconds(step)) for index, step in enumerate(steps)]


def with_clock(run):
    """Each row, and the seconds since the start."""
    clock, previous = 0.0, 0
    for row in run:
        clock, previous = clock + (row.step - previous) * row.seconds, row.step
        yield row, clock


def logger_time(seconds):
    time = datetime.datetime(2026, 1, 31, 23, 59) + datetime.timedelta(seconds=seconds)
    return f"{time:%Y-%m-%d %H:%M:%S},{time.microsecond // 1000:03}"


def bar(done, total, seconds, postfix=""):
    elapsed = f"{int(seconds) // 60:02}:{int(seconds) % 60:02}"
    rate = f"{seconds / done:.2f}s/it"
    return f"{100 * done // total:3}%|██▏  | {done}/{total} [{elapsed}<10:00,  {rate}{postfix}]"


def megatron(run):
    lines = [f"  seq_length ...................................... {LENGTH}"]
    for row in run:
        loss = f" lm loss: {row.loss:.6E} |" if row.loss > 0 else ""
        lines.append(
            f" iteration {row.step:8}/    9000 | consumed samples: {BATCH * row.step:12} |"
            f" elapsed time per iteration (ms): {1000 * row.seconds:.1f} | learning rate: 2.000E-05 |"
            f" global batch size: {BATCH:5} |{loss} loss scale: 1.0 | grad norm: {row.norm:.3f} |"
            " number of skipped iterations:   0 | number of nan iterations:   0 |"
        )
    return lines


def deepspeed_pipeline(run):
    return [
        f"steps: {row.step} loss: {row.loss:0.4f} iter time (s): {row.seconds:0.3f}"
        f" samples/sec: {BATCH / row.seconds:0.3f}"
        for row in run
    ]


def fairseq(run):
    return [
        f"2026-01-31 08:00:10 | INFO | train_inner | epoch 001: {row.step:5} / 5000 loss={row.loss:.3f},"
        f" nll_loss=0.2, wps={BATCH * LENGTH / row.seconds:.1f}, ups={1 / row.seconds:.2f},"
        f" wpb={BATCH * LENGTH}, bsz={BATCH}, num_updates={row.step}, lr=1e-05, gnorm={row.norm}, wall=9"
        for row in run
    ]


def trainer_entry(row, norms=True):
    norm = {"grad_norm": row.norm} if norms else {}
    return {"loss": row.loss, **norm, "learning_rate": 5e-05, "epoch": row.step / 1000}


def trainer(run, norms=True, bars=True):
    lines = []
    for row, clock in with_clock(run):
        drawn = [bar(row.step, 1000, clock)] if bars else []
        lines += [*drawn, str(trainer_entry(row, norms)), *drawn]
    return lines


def trainer_state(run):
    history = [{**trainer_entry(row), "step": row.step} for row in run]
    history.insert(2, {"epoch": 0.1, "eval_loss": 99.0, "step": run[1].step})
    return json.dumps({"global_step": run[-1].step, "log_history": history}, indent=2, sort_keys=True)


def torchtitan(run):
    lines = [
        f"[titan] {logger_time(0)} - root - INFO - Trainer is initialized with local batch size 8,"
        f" global batch size {BATCH}, gradient accumulation steps 1, sequence length {LENGTH}, total steps 99"
    ]
    for row, clock in with_clock(run):
        lines.append(
            f"[titan] {logger_time(clock)} - root - INFO - step: {row.step:2}  loss: {row.loss:7.4f}"
            f"  grad_norm: {row.norm:7.4f}  memory: 40.00GiB(50.00%)"
            f"  tps: {round(8 * LENGTH / row.seconds):,}  tflops: {2400 / row.seconds:,.2f}  mfu: 40.00%"
        )
    return lines


def nemo(run):
    return [
        f"Training epoch 0, iteration {row.step}/999 | lr: 2.699e-06 | global_batch_size: {BATCH} |"
        f" global_step: {row.step} | reduced_train_loss: {row.loss:.4} |"
        f" train_step_timing in s: {row.seconds:.4}"
        for row in run
    ]


def lightning(run):
    lines, shown = [], ""
    for row, clock in with_clock(run):
        lines.append("Epoch 0: " + bar(row.step, 1000, clock, shown))
        shown = f", v_num=0, val_loss=99.00, train_loss={row.loss:.3f}"
        lines.append("Epoch 0: " + bar(row.step, 1000, clock, shown))
    return lines


def masked_crc(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", (crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF)


def tensorboard(run, as_tensor=False):
    """An event file, with scalars as PyTorch writes them or as TensorFlow 2 does."""

    def nested(field, content):
        return bytes([field << 3 | 2, len(content)]) + content

    events = [b"\x09" + bytes(8) + nested(3, b"brain.Event:2")]
    for row, clock in with_clock(run):
        for tag, value in {"aux loss": 0.5, "Loss/train": row.loss, "grad-norm": row.norm}.items():
            number = struct.pack("<f", value)
            scalar = nested(8, b"\x08\x01" + nested(4, number)) if as_tensor else b"\x15" + number
            head = (
                b"\x09"
                + struct.pack("<d", 1.7e9 + clock)
                + bytes([0x10, row.step & 127 | 128, row.step >> 7])
            )
            events.append(head + nested(5, nested(1, nested(1, tag.encode()) + scalar)))
    parts = (part for event in events for part in (struct.pack("<Q", len(event)), event))
    return b"".join(part + masked_crc(part) for part in parts)


WRITERS = [megatron, deepspeed_pipeline, fairseq, trainer, torchtitan, nemo, lightning]


def text_of(lines):
    return "".join(line + "\n" for line in lines)


def tar(files, compression=""):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


def zstd(content):
    """A frame of stored blocks (RFC 8878), since Python has no compressor for it."""
    size = 1 << 16
    frame = b"\x28\xb5\x2f\xfd\x00\x58"
    for at in range(0, len(content), size):
        block = content[at : at + size]
        frame += (len(block) << 3 | (at + size >= len(content))).to_bytes(3, "little") + block
    return frame


COMPRESSORS = {"gz": gzip.compress, "xz": lzma.compress, "bz2": bz2.compress, "zst": zstd}
ARCHIVERS = {
    "tar": tar,
    "tar.gz": lambda files: tar(files, "gz"),
    "tar.xz": lambda files: tar(files, "xz"),
    "tar.zst": lambda files: zstd(tar(files)),
    "zip": zipped,
    "zip in tar.gz": lambda files: tar({"inner.zip": zipped(files)}, "gz"),
}
