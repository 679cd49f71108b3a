"""ray_train.py (train | actors) [FAILING_STEP]: two CPU workers, beside an actor that serves a model.

It saves the mean of the workers' losses.
"""

import json
import os
import sys

import ray
import torch
import torch.distributed as dist
from ray.train import RunConfig, ScalingConfig
from ray.train.torch import TorchTrainer


@ray.remote(num_cpus=0)
class Teacher:
    def __init__(self):
        self.model = torch.nn.Linear(8, 8)

    @torch.no_grad()
    def label(self, batch):
        return self.model(batch)


def train(config):
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
    optimizer, losses = torch.optim.SGD(model.parameters(), 0.1), []
    for step in range(12):
        batch = torch.randn(16, 8)
        loss = torch.nn.functional.mse_loss(model(batch), ray.get(config["teacher"].label.remote(batch)))
        if (step, dist.get_rank()) == (config["failing_step"], 1):
            raise ValueError("a sample is damaged")
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    means = torch.stack(losses) / 2
    dist.all_reduce(means)
    if dist.get_rank() == 0:
        with open(config["log"], "w") as log:
            json.dump(means.tolist(), log)


@ray.remote
class Worker:
    def run(self, rank, config):
        dist.init_process_group("gloo", init_method=f"file://{config['log']}.store", rank=rank, world_size=2)
        train(config)


ray.init(**({} if "RAY_ADDRESS" in os.environ else {"num_cpus": 3, "include_dashboard": False}))
settings = {
    "teacher": Teacher.remote(),
    "log": os.path.abspath("losses.json"),
    "failing_step": int(sys.argv[2]) if sys.argv[2:] else None,
}
if sys.argv[1] == "train":
    workers, storage = ScalingConfig(num_workers=2), RunConfig(storage_path=os.path.abspath("results"))
    TorchTrainer(train, train_loop_config=settings, scaling_config=workers, run_config=storage).fit()
else:
    actors = [Worker.remote() for _ in range(2)]
    ray.get([actor.run.remote(rank, settings) for rank, actor in enumerate(actors)])
