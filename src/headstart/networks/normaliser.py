"""An agent's normalisation of its input. It is part of the agent, and goes wherever the weights go."""

from typing import Self, cast

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from headstart.envs.observations import FRAME
from headstart.envs.task import Task

PIXEL_RANGE = 255
LEAST_PIXEL_SPREAD = 8
LEAST_SHARE_OF_RANGE = 0.25
MOST_SHARE_OF_DETAILS = 0.1
LARGEST_FEATURE = 8  # after normalising
# A feature that has outgrown its fit by this factor was only jittering then. It comes in quietly, as a new feature.
OUTGROWN = 16
LARGEST_NEW_FEATURE = 1


class Normaliser(nn.Module):
    """(frame - mean) * gain, fitted on random play. A feature that has never moved has a gain of 0."""

    mean: Tensor
    gain: Tensor
    fitted_gain: Tensor  # before any widening
    one_hots: Tensor  # for a grid of categories, which the encoder reads through this table instead

    def __init__(self, task: Task, array: str = FRAME) -> None:
        super().__init__()
        frames = self.frames = task.formats[array]
        self.task_identity = task.identity
        self.unfitted: list[int] = []  # the features that were added to a source's, for a task that has more
        self.register_buffer(
            "mean", torch.zeros(frames.shape, dtype=torch.float64 if frames.dtype == "float64" else torch.float32)
        )
        self.register_buffer("gain", torch.ones(() if frames.is_picture else frames.shape))
        self.register_buffer("fitted_gain", torch.ones(self.gain.shape))
        self.others = nn.ModuleDict({name: Normaliser(task, name) for name in task.other_frames if array == FRAME})
        if count := frames.categories:
            # A byte past the last category shows as a larger value of that one, so that no two are read alike.
            levels = np.arange(PIXEL_RANGE + 1)
            rows = (
                np.eye(count, dtype=np.float32)[levels.clip(max=count - 1)]
                * np.float32(levels / (count - 1)).clip(1)[:, None]
            )
            self.register_buffer("one_hots", torch.tensor(rows), persistent=False)

    def of(self, array: str) -> "Normaliser":
        """The one for an array of the observation."""
        return self if array == FRAME else cast(Normaliser, self.others[array])

    def fit(self, samples: Tensor) -> Self:
        """`samples` is [count, *frame]."""
        parts = samples.split(256)  # never all in float64 at once
        mean = torch.stack([part.double().sum(0) for part in parts]).sum(0) / len(samples)
        variance = torch.stack([(part - mean).square().sum(0) for part in parts]).sum(0) / len(samples)
        extent = samples.amax(0).double() - samples.amin(0)
        if self.frames.is_picture:
            pixel_range = PIXEL_RANGE if self.frames.bounds else float(extent.max())
            spread = variance.mean().sqrt().clamp(min=LEAST_PIXEL_SPREAD * pixel_range / PIXEL_RANGE)
            gain = 1 / spread if pixel_range else torch.ones(())
        else:
            # Without the floor, a feature that is rarely on would be huge when it is.
            gain = torch.where(extent > 0, 1 / variance.sqrt().clamp(min=LEAST_SHARE_OF_RANGE * extent), 0)
            mean = torch.where(extent > 0, mean, samples[0])
        self.mean.copy_(mean.round() if samples.dtype == torch.uint8 else mean)
        self.fitted_gain.copy_(self.gain.copy_(_in_bfloat16(gain)))
        return self

    def gain_under(self, scaling: str) -> Tensor | float:
        if scaling == "centre":
            return self.gain
        return 1 / PIXEL_RANGE if scaling == "unit" and self.frames.is_picture else 1.0

    def change(self, before: Tensor, after: Tensor, scaling: str) -> Tensor:
        """From one frame to the next, in the units of the network's input."""
        return (after.to(self.mean.dtype) - before).mul_(self.gain_under(scaling)).float()

    @property
    def is_fitted(self) -> bool:
        return bool(self.mean.any() or (self.gain != 1).any())

    @property
    def new_features(self) -> Tensor:
        """Those that random play did not move, or moved by next to nothing."""
        return (self.fitted_gain == 0) | (self.gain * OUTGROWN < self.fitted_gain)

    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest frame that need no widening."""
        reach = torch.where(self.gain > 0, self._largest() / self.gain.double(), 0)
        return (self.mean - reach).cpu().numpy(), (self.mean + reach).cpu().numpy()

    def widen(self, frames: np.ndarray) -> None:
        """Lower the gain of each feature that these frames would make huge."""
        reach = (torch.tensor(frames, device=self.mean.device).double() - self.mean).abs()
        reach = reach.max() if self.frames.is_picture else reach.amax(0)
        for _ in range(2):  # the first pass may show that a feature is a new one
            most = _in_bfloat16(self._largest() / reach)
            self.gain.copy_(torch.where((reach > 0) & ((self.gain == 0) | (most < self.gain)), most, self.gain))

    def copy_from(self, source: "Normaliser") -> None:
        """The same function of an observation, though the two tasks may store it as different frames."""
        for name in self.others:
            self.of(name).copy_from(source.of(name))
        theirs, ours = source.frames, self.frames
        mean, ratio = source.mean, 1.0
        if theirs.shape != ours.shape:
            mean = resized(mean[None], ours.shape[:2])[0]
        if theirs.bounds != ours.bounds and not ours.is_image:  # an image's scale comes from its bounds
            (their_low, their_high), (low, high) = (each.bounds or (0, PIXEL_RANGE) for each in (theirs, ours))
            ratio = (their_high - their_low) / (high - low)
            mean = mean * ratio + (their_low - low) * PIXEL_RANGE / (high - low)
        self.mean.copy_(mean.round() if ours.is_image and ours.dtype == "uint8" else mean)
        for buffer, gain in ((self.gain, source.gain), (self.fitted_gain, source.fitted_gain)):
            buffer.copy_(gain if ratio == 1 else gain / ratio)

    def complete_from(self, fitted: "Normaliser", features: list[int]) -> None:
        for ours, theirs in zip(self.buffers(), fitted.buffers(), strict=True):
            ours[features] = theirs[features].to(ours)

    def is_of_same_task(self, other: "Normaliser") -> bool:
        return (self.task_identity, self.frames.shape) == (other.task_identity, other.frames.shape) and [
            *self.others
        ] == [*other.others]

    def looks_like(self, other: "Normaliser") -> bool:
        """Whether two tasks show the same scene, but for a few details."""
        if self.frames.shape != other.frames.shape:
            return False
        differing = (self.mean.cpu() - other.mean.cpu()).abs() * self.gain.cpu() > 1
        return bool(differing.float().mean() < MOST_SHARE_OF_DETAILS)

    def _largest(self) -> Tensor | float:
        if self.frames.is_picture:
            return PIXEL_RANGE / LEAST_PIXEL_SPREAD
        return torch.where(self.new_features, LARGEST_NEW_FEATURE, LARGEST_FEATURE)


def resized(pictures: Tensor, sides: tuple[int, ...]) -> Tensor:
    """[batch, height, width, channels], for columns that were trained on pictures of another size."""
    if pictures.shape[1:-1] == sides:
        return pictures
    return F.interpolate(pictures.permute(0, 3, 1, 2), sides, mode="bilinear").permute(0, 2, 3, 1)


def _in_bfloat16(gain: Tensor) -> Tensor:
    """Rounded so that either precision sees the same input."""
    return gain.clamp(max=1e30).bfloat16().float()
