"""Made-up memory snapshots, in the form of PyTorch's."""

MIB = 1 << 20
NATIVE = {"filename": "CUDACachingAllocator.cpp", "line": 0, "name": "malloc"}
LIBRARY = {"filename": "/env/lib/python3.11/site-packages/torch/nn/linear.py", "line": 125, "name": "forward"}


def frames_at(line, file="/home/me/model.py"):
    return [NATIVE, LIBRARY, {"filename": file, "line": line, "name": "block"}]


class Allocator:
    """It keeps the true peak, and a history of only the last events."""

    def __init__(self):
        self.blocks, self.events, self.levels = {}, [], [0]

    def alloc(self, size, frames):
        # An address is used again as soon as it is free.
        address = next(each for each in range(4096, 1 << 40, 4096) if each not in self.blocks)
        self.blocks[address] = size, frames
        self.events.append(
            [{"action": "alloc", "addr": address, "size": size, "stream": 0, "frames": frames}]
        )
        self.levels.append(self.levels[-1] + size)
        return address

    def free(self, address):
        size, _ = self.blocks.pop(address)
        actions = "free_requested", "free_completed"
        self.events.append(
            [{"action": each, "addr": address, "size": size, "frames": []} for each in actions]
        )
        self.levels.append(self.levels[-1] - size)

    def snapshot(self, first=0, cached=MIB):
        blocks = [
            {
                "address": at,
                "size": size + 512,
                "requested_size": size,
                "state": "active_allocated",
                "frames": frames,
            }
            for at, (size, frames) in self.blocks.items()
        ]
        blocks.append(
            {"address": 1, "size": cached, "requested_size": cached, "state": "inactive", "frames": []}
        )
        total = sum(each["size"] for each in blocks)
        segment = {"device": 1, "address": 0, "total_size": total, "allocated_size": 0, "blocks": blocks}
        return {
            "segments": [segment],
            "device_traces": [[], [each for group in self.events[first:] for each in group]],
        }


def small_job(scale=1, file="/home/me/model.py"):
    allocator = Allocator()
    allocator.alloc(10 * MIB, frames_at(3, file))
    for address in [
        allocator.alloc(scale * size * MIB, frames_at(line, file)) for line, size in ((7, 8), (7, 8), (9, 4))
    ]:
        allocator.free(address)
    return allocator
