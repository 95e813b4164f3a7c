"""The training engine, shared by every bundle."""

import copy
import logging
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ignite.distributed as idist
import torch
from ignite.engine import Events
from ignite.handlers import Checkpoint, DiskSaver, EMAHandler, PiecewiseLinear, ProgressBar
from monai.engines import Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader, RandomSampler
from torch.utils.tensorboard import SummaryWriter

from synthct.bundle.migration import current_checkpoint
from synthct.core.errors import Refusal, root_cause
from synthct.core.precision import channels_last
from synthct.core.process import keep_freed_memory
from synthct.workflows.train.data import MappedCases
from synthct.workflows.train.echo import Echo
from synthct.workflows.train.validation import Validation

LOG = logging.getLogger(__name__)
WARM_UP_STEPS = 100
LAST_RATE_SHARE = 0.01
CHECKPOINT = "checkpoint.pt"


class BundleTrainer(Trainer):
    """Trains on random patches until `max_epochs` or `max_minutes`, and resumes from `work_dir`.

    The learning rate falls linearly to a hundredth at whichever limit comes first. `best_network` holds the
    averaged weights of the epoch that validated best, or of the last if nothing validates.

    Args:
        objective: gives the loss from the network and a batch.
        decay: False holds the learning rate, as the papers do.
        validate_every: epochs between validations; the last epoch always validates.
        identity: what must be the same for a checkpoint to be resumed.
        echoes: how often a sample is used, on average. A step makes only this fraction of its batch anew.
    """

    def __init__(
        self,
        *,
        device: torch.device,
        dtype: torch.dtype,
        network: nn.Module,
        dataset: MappedCases,
        objective: Callable[[nn.Module, dict[str, Tensor]], Tensor],
        optimizer: torch.optim.Optimizer,
        validation: Validation,
        batch_size: int,
        epoch_length: int,
        max_epochs: int,
        max_minutes: float | None,
        work_dir: Path | str,
        identity: str,
        decay: bool = True,
        validate_every: int = 1,
        seed: int = 0,
        workers: int = 0,
        echoes: int = 1,
    ) -> None:
        if min(batch_size, epoch_length, max_epochs, 1 if max_minutes is None else max_minutes) <= 0:
            raise Refusal("The epochs, their length, the batch size and the minutes must all be above zero.")
        if echoes < 1 or batch_size % echoes:
            raise Refusal(f"The echoes, {echoes}, must divide the batch size, {batch_size}.")
        self.echo, fresh = Echo(batch_size) if echoes > 1 else None, batch_size // echoes
        sampler = RandomSampler(dataset, replacement=True, num_samples=fresh * epoch_length)
        loader: DataLoader = DataLoader(dataset, fresh, sampler=sampler, num_workers=workers)
        super().__init__(device, max_epochs, loader, decollate=False)
        self.logger.setLevel(logging.CRITICAL)  # it would log every refusal with a traceback
        self.network = channels_last(network.to(device)).train()
        self.replica = nn.parallel.DistributedDataParallel(network) if idist.get_world_size() > 1 else network
        self.best_network = copy.deepcopy(network)
        self.dtype, self.objective, self.optimizer, self.validation = dtype, objective, optimizer, validation
        self.dataset, self.work_dir, self.seed = dataset, Path(work_dir), seed
        self.validate_every = validate_every
        self.max_seconds = 60 * max_minutes if max_minutes else math.inf
        self.steps, rate = max_epochs * epoch_length, optimizer.param_groups[0]["lr"]
        last = (max(self.steps, WARM_UP_STEPS + 1), rate * LAST_RATE_SHARE if decay else rate)
        self.schedule = PiecewiseLinear(optimizer, "lr", [(0, 0.0), (WARM_UP_STEPS, rate), last])
        self.state.seconds, self.state.best_mae_hu, self.state.identity = 0.0, math.inf, identity
        self.state_dict_user_keys.extend(["seconds", "best_mae_hu", "identity"])
        self.averaging = EMAHandler(network, momentum=0.5, handle_buffers="update")
        self.averaging.attach(self, event=Events.ITERATION_COMPLETED(lambda _, step: step < 4 or step % 4 == 0))
        self.saved = {
            "trainer": self,
            "network": network,
            "averaged": self.averaging.ema_model,
            "best": self.best_network,
            "optimizer": optimizer,
        }
        self.add_event_handler(Events.EPOCH_STARTED, self._start_epoch)
        self.add_event_handler(Events.ITERATION_STARTED, self._set_rate)
        self.add_event_handler(Events.EPOCH_COMPLETED, self._end_epoch)
        ProgressBar(disable=None if self.state.rank == 0 else True).attach(self, output_transform=dict)

    def run(self) -> None:
        keep_freed_memory()
        self._resume()
        if idist.get_local_rank() == 0:
            self.validation.check()
            self.dataset.fill_cache(self.data_loader.num_workers)
        idist.barrier()
        if self.progress >= 1:
            return
        if self.state.rank == 0:
            self.board = SummaryWriter(str(self.work_dir / "tensorboard"), purge_step=self.state.iteration + 1)
            self.add_event_handler(Events.COMPLETED, self.board.close)
            # The starting weights compete too, so that fine-tuning never returns worse than it was given.
            if self.state.iteration == 0 and self.validate_every == 1:
                with self._first_use():
                    LOG.info("Before training%s", self._validate())
        saver = DiskSaver(self.work_dir, require_empty=False)
        self.add_event_handler(Events.EPOCH_COMPLETED, Checkpoint(self.saved, saver, filename_pattern=CHECKPOINT))
        self._clock = time.monotonic()
        super().run()

    @property
    def progress(self) -> float:
        steps = self.state.max_epochs * self.state.epoch_length
        return max(self.state.iteration / steps, self.state.seconds / self.max_seconds)

    def _resume(self) -> None:
        if (self.work_dir / CHECKPOINT).is_file():
            checkpoint = torch.load(self.work_dir / CHECKPOINT, map_location="cpu", weights_only=True)
            if checkpoint["trainer"]["identity"] != self.state.identity:
                raise Refusal(
                    f"{self.work_dir.name} holds a run with other data or settings. "
                    "Repeat that run's command to resume it, or choose another output folder."
                )
            checkpoint["trainer"]["max_epochs"] = max(
                self.state.max_epochs, checkpoint["trainer"]["iteration"] // self.state.epoch_length
            )
            Checkpoint.load_objects(self.saved, current_checkpoint(checkpoint))
            LOG.info("Resuming after step %d", self.state.iteration)

    @contextmanager
    def _first_use(self) -> Iterator[None]:
        """A network from any library may be named, and only running it tells whether it fits."""
        try:
            yield
        except RuntimeError as error:
            if self.state.iteration > 1 or root_cause(error) is not error:
                raise
            cause = str(error).partition("\n")[0].rstrip(". ")
            raise Refusal(f"The network cannot take this data: {cause}. Check its dimensions and channels.") from error

    def _start_epoch(self) -> None:
        # Seeding by epoch makes a resumed run draw what the killed one would have.
        torch.manual_seed(hash((self.seed, self.state.rank, self.state.epoch)))
        self._losses: list[float] = []

    def _set_rate(self) -> None:
        """After the warm-up the schedule follows `progress`, so that it also ends with `max_minutes`."""
        step = self.state.iteration
        self.schedule.event_index = step if step < WARM_UP_STEPS else max(step, round(self.progress * self.steps))
        self.schedule(self)

    def _iteration(self, engine: Any, batch: dict[str, Tensor]) -> dict[str, float]:
        step, device = self.state.iteration, self.state.device
        # Average over about the last twentieth of the run so far; the handler updates every fourth step.
        self.state.ema_momentum = min(1.0, max(80 / step, 0.004))
        batch = {key: value.to(device) for key, value in batch.items()}
        batch = self.echo(batch) if self.echo else batch
        with self._first_use(), torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
            loss = self.objective(self.replica, batch)
        self.optimizer.zero_grad()
        loss.backward()
        # Replicas share their gradients, so all of them stop together.
        if not nn.utils.clip_grad_norm_(self.network.parameters(), 1.0).isfinite():
            cases = sorted({self.dataset.data[index].name for index in batch["case"].tolist()})
            raise Refusal(
                f"The loss became NaN at step {step}, on {', '.join(cases)}. Check those cases or lower the "
                f"learning rate. The last good checkpoint is kept in {self.work_dir.name}."
            )
        self.optimizer.step()

        now = time.monotonic()
        self.state.seconds += idist.all_reduce(now - self._clock, "MAX")
        self._clock = now
        if self.state.seconds >= self.max_seconds:
            self.state.max_epochs = self.state.epoch
            self.terminate_epoch()
        self._losses.append(loss.item())
        return {"loss": self._losses[-1]}

    def _end_epoch(self) -> None:
        if self.state.rank != 0:
            return
        step, loss = self.state.iteration, sum(self._losses) / len(self._losses)
        self.board.add_scalar("training/loss", loss, step)
        is_due = self.state.epoch % self.validate_every == 0 or self.progress >= 1
        LOG.info(
            "Step %d, %.1f min: loss %.4f%s",
            step,
            self.state.seconds / 60,
            loss,
            self._validate() if is_due else "",
        )

    def _validate(self) -> str:
        mae_hu = self.validation(self.averaging.ema_model, self.board, self.state.iteration)
        if mae_hu is None or mae_hu < self.state.best_mae_hu:
            self.state.best_mae_hu = mae_hu
            self.best_network.load_state_dict(self.averaging.ema_model.state_dict())
        return ", no patient is held out" if mae_hu is None else f", validation MAE {mae_hu:.1f} HU"
