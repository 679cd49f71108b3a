"""Loops after PyTorch's tutorials and common practice, which differ from the plain one in their shape."""

import dataclasses
import math
import queue
import threading
import time

import torch
from loops import STEPS, loss_of, network, rank, scaled, sgd, spread, unscaled
from torch import nn
from torch.utils import checkpoint
from torch.utils.data import DataLoader


def low_scaler():
    return torch.amp.GradScaler("cpu", init_scale=64)


def batches(count=STEPS):
    return DataLoader(torch.randn(8 * count, 16), batch_size=8)


def gradient_penalty():
    model, scaler, losses = network(), low_scaler(), []
    optimizer = sgd(model)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss = loss_of(model)
        gradients = torch.autograd.grad(scaler.scale(loss), model.parameters(), create_graph=True)
        loss = loss + sum((each / scaler.get_scale()).square().sum() for each in gradients)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
    return {"model": model, "losses": losses}


def optimizer_in_backward():
    model = network()
    optimizers = {weight: torch.optim.SGD([weight], lr=0.01) for weight in model.parameters()}

    def update(weight):
        optimizers[weight].step()
        optimizers[weight].zero_grad()

    for weight in optimizers:
        weight.register_post_accumulate_grad_hook(update)
    for _ in range(STEPS):
        loss_of(model, torch.bfloat16).backward()
    return {"model": model}


def compiled_optimizer():
    model = network()
    optimizer = torch.optim.Adam(model.parameters())
    update = torch.compile(lambda: optimizer.step(), backend="eager")
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss_of(model, torch.bfloat16).backward()
        update()
    return {"model": model}


def no_optimizer():
    model = network()
    for _ in range(STEPS):
        model.zero_grad()
        loss_of(model, torch.float32).backward()
        for weight in model.parameters():
            weight.data -= 0.01 * weight.grad
    return {"model": model}


def embedding(sparse=False):
    """Each step changes two rows of many."""
    model = nn.Embedding(100_000, 8, sparse=sparse)
    return unscaled(model, loss=lambda step: model(torch.tensor([1, 2]) + step).square().sum())


def sparse_embedding():
    return embedding(sparse=True)


def gan():
    maker, critic = nn.Linear(16, 16), network()
    makers, critics = sgd(maker), sgd(critic)
    for batch in batches():
        critic.zero_grad()
        critic(batch).mean().backward()
        fake = maker(torch.randn(8, 16))
        (-critic(fake.detach())).mean().backward()
        critics.step()
        maker.zero_grad()
        critic(fake).mean().backward()
        makers.step()
    return {"model": maker}


def gan_that_draws_samples():
    """Its generator also runs after some steps, on noise that is smaller than a batch."""
    maker, critic = nn.Linear(2, 16), network()
    optimizers = sgd(critic), sgd(maker)
    for step, batch in enumerate(batches()):
        (critic(batch).mean() - critic(maker(torch.randn(8, 2))).mean()).backward()
        for optimizer in optimizers:
            optimizer.step()
        if step % 5 == 0:
            maker(torch.ones(1, 2))
    return {"model": maker}


def with_a_call_of_its_own():
    class Typed(nn.Linear):
        def __call__(self, x):
            return super().__call__(x)

    return unscaled(Typed(16, 4))


def compiled_in_place():
    model = nn.Linear(16, 4)
    model.compile(backend="eager")
    return unscaled(model)


def line_search():
    model = network()
    optimizer = torch.optim.LBFGS(model.parameters(), lr=0.01, max_iter=3)
    for batch in batches():

        def evaluate(batch=batch):
            optimizer.zero_grad()
            loss = loss_of(model, torch.float32, batch)
            loss.backward()
            return loss

        optimizer.step(evaluate)
    return {"model": model}


def micro_batches(loaded=2, parts=1):
    model = network()
    optimizer = sgd(model)
    for index, batch in enumerate(batches(loaded * STEPS), 1):
        for part in batch.chunk(parts):
            loss_of(model, torch.float32, part).backward()
        if index % loaded == 0:
            optimizer.step()
            optimizer.zero_grad()
    return {"model": model}


def last_micro_batch_in_closure():
    """As Lightning accumulates."""
    model, losses = network(), []
    optimizer = sgd(model)

    def evaluate():
        loss = loss_of(model, torch.float32)
        loss.backward()
        losses[-1] += loss.item()

    for _ in range(STEPS):
        losses.append(0)
        optimizer.zero_grad()
        evaluate()
        optimizer.step(evaluate)
    return {"model": model, "losses": losses}


def split_batches():
    return micro_batches(loaded=1, parts=4)


def prefetching_thread():
    """The loader is slow, but keeps ahead of the loop."""
    model, ready = network(), queue.Queue()
    optimizer = sgd(model)

    def slowly(rows):
        time.sleep(0.01)
        return torch.stack(rows)

    def fill():
        for batch in DataLoader(torch.randn(16 * STEPS, 16), batch_size=8, collate_fn=slowly):
            ready.put(batch)

    thread = threading.Thread(target=fill)
    thread.start()
    unscaled(
        model,
        optimizer,
        loss=lambda _: time.sleep(0.015) or loss_of(model, batch=ready.get(), dtype=torch.float32),
    )
    thread.join()
    return {"model": model}


def scheduler_before_update():
    model, scaler = network(), low_scaler()
    optimizer = sgd(model)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 100)
    for step in range(STEPS):
        optimizer.zero_grad()
        scaler.scale(loss_of(model) * (1e9 if step in (3, 11) else 1)).backward()
        scaler.step(optimizer)
        schedule.step()
        scaler.update()
    return {"model": model}


def selective_checkpoint():
    """Keeps the result of every operation but the activations, and hands them back in order."""
    model = network()

    def policy(context, op, *args, **kwargs):
        cheap = op is torch.ops.aten.relu.default
        return checkpoint.CheckpointPolicy["PREFER_RECOMPUTE" if cheap else "MUST_SAVE"]

    def run(batch):
        contexts = lambda: checkpoint.create_selective_checkpoint_contexts(policy)  # noqa: E731
        return checkpoint.checkpoint(model, batch, use_reentrant=False, context_fn=contexts)

    return unscaled(model, loss=lambda _: loss_of(run, torch.bfloat16))


def swapped_weights():
    torch.__future__.set_swap_module_params_on_conversion(True)
    model = network()
    unscaled(model)
    model.load_state_dict(network().state_dict())
    return unscaled(model)


def frozen_encoder():
    """The encoder overflows at step 5. So does the validation after step 2, which harms no step."""
    encoder, model = nn.Sequential(nn.Linear(16, 16), nn.Linear(16, 16)).requires_grad_(False), network()

    def loss(step):
        with torch.no_grad(), torch.autocast("cpu", torch.float16):
            if step == 3:
                model(encoder(torch.full((8, 16), 1e9)))
            encoder[1].bias.fill_(1e6 if step == 5 else 0)
            features = encoder(torch.randn(8, 16))
        return loss_of(model, batch=features)

    return scaled(model, scaler=low_scaler(), loss=loss)


class Imputing(nn.Linear):
    def forward(self, x):
        return super().forward(x.nan_to_num())


def missing_values():
    """Every batch has NaN that the model expects, and the first scale is too high."""
    model = Imputing(16, 4)
    return scaled(model, loss=lambda _: loss_of(model, batch=torch.randn(8, 16).fill_diagonal_(math.nan)))


def dropped_batch():
    """The loop drops the batch whose loss is not finite before step 3, and fails to at step 7."""
    model = network()
    healthy = model[2].bias.detach().clone()

    def loss(step):
        if step == 3:
            model[2].bias.data.fill_(1e6)
            assert not loss_of(model).isfinite()
        model[2].bias.data.copy_(healthy + (1e6 if step == 7 else 0))
        return loss_of(model)

    return scaled(model, scaler=low_scaler(), loss=loss)


class Scores(nn.Linear):
    def forward(self, x):
        return super().forward(x).masked_fill(torch.arange(4) > 2, -math.inf)


def overflow_beside_a_mask():
    model = nn.Sequential(Scores(16, 4), nn.Softmax(-1))

    def loss(step):
        model[0].bias.data.fill_(1e6 if step == 5 else 0)
        return loss_of(model)

    return scaled(model, scaler=low_scaler(), loss=loss)


def accumulation_with_sync():
    """Each micro-batch is allreduced, so rank 1's first one spoils the gradients of all."""
    model = spread(network())

    def loss(step):
        scaler.scale(loss_of(model) * (1e9 if (step, rank()) == (5, 1) else 1)).backward()
        return loss_of(model)

    scaler = low_scaler()
    return scaled(model, scaler=scaler, loss=loss)


class SharpnessAware(torch.optim.Optimizer):
    """Of the usual implementation, only the order of its calls."""

    def __init__(self, model):
        super().__init__(model.parameters(), {})
        self.base = torch.optim.SGD(self.param_groups, lr=0.01)
        self.param_groups = self.base.param_groups

    def step(self, closure):
        self.zero_grad()
        closure()
        self.base.step()


def sharpness_aware(in_closure=True):
    model, losses = network(), []
    optimizer = SharpnessAware(model)

    def evaluate():
        loss = loss_of(model, torch.float32)
        loss.backward()
        losses.append(loss.item())

    for _ in batches():
        evaluate()
        if in_closure:
            optimizer.step(evaluate)
        else:
            optimizer.zero_grad()
            evaluate()
            optimizer.base.step()
        optimizer.zero_grad()
    return {"model": model, "losses": losses[1::2]}


def sharpness_aware_by_hand():
    return sharpness_aware(in_closure=False)


def short_epochs():
    """Every third update is of two batches instead of four."""
    model = network()
    optimizer = sgd(model)
    for _ in range(STEPS // 3):
        for index, batch in enumerate(batches(10), 1):
            loss_of(model, torch.float32, batch).backward()
            if index in (4, 8, 10):
                optimizer.step()
                optimizer.zero_grad()
    return {"model": model}


def two_loaders():
    model, pairs = network(), zip(batches(), DataLoader(torch.randn(3 * STEPS, 16), batch_size=3))
    return unscaled(model, loss=lambda _: loss_of(model, torch.float32, torch.cat(next(pairs))))


def unfrozen():
    model = network().requires_grad_(False)
    model(torch.randn(8, 16))
    return unscaled(model.requires_grad_())


def scripted():
    model = nn.Sequential(nn.Identity(), torch.jit.script(network()))

    def loss(step):
        model[1].state_dict()["4.bias"].fill_(math.inf if step == 5 else 0)
        return loss_of(model, torch.float32)

    return scaled(model, scaler=low_scaler(), loss=loss)


def wholly_scripted():
    return unscaled(torch.jit.script(network()), dtype=torch.float32)


@dataclasses.dataclass
class Result:
    scores: torch.Tensor


class Head(nn.Linear):
    def forward(self, x):
        return Result(super().forward(x))


def dataclass_result():
    model = nn.Sequential(nn.Linear(16, 16), Head(16, 4))

    def loss(step):
        model[1].bias.data.fill_(1e6 if step == 5 else 0)
        return loss_of(lambda batch: model(batch).scores)

    return scaled(model, scaler=low_scaler(), loss=loss)


def poles():
    """Steps 3, 5 and 7 have a finite loss whose true gradient is infinite."""
    model = network()
    terms = {3: torch.sqrt, 5: lambda zero: (zero + 1).acos(), 7: lambda zero: zero**0.3}

    def loss(step):
        bias = model[0].bias
        return loss_of(model) + terms.get(step, torch.sin)(bias - bias.detach()).sum()

    return scaled(model, scaler=low_scaler(), loss=loss)


def raw_features():
    """Step 5's batch is finite, but not once autocast has cast it."""
    model = network()
    return scaled(
        model,
        scaler=low_scaler(),
        loss=lambda step: loss_of(model, batch=torch.full((8, 16), 3e6 if step == 5 else 1.0)),
    )
