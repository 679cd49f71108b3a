"""Makes steps on demand, with the hook's marks and no PyTorch. Each line of input is: STEPS SECONDS_EACH."""

import random
import sys
import time

sys.path.insert(0, sys.argv[1])

import ampscope

for line in sys.stdin:
    steps, seconds = map(float, line.split())
    for _ in range(int(steps)):
        with ampscope.step() as step:
            with ampscope.phase("forward"):
                if seconds:
                    time.sleep(seconds)
            step.update("applied", scale=1024, next_scale=1024, loss=2 + random.random() / 10)
    print("done", flush=True)
