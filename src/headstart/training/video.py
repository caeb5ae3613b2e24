"""Filming the first game of an evaluation. Pictures go straight to ffmpeg, so a long game takes no more memory."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from PIL import Image

from headstart.envs import atari
from headstart.envs.games import Games
from headstart.envs.lanes import Lane, LocalLane, Outcome
from headstart.envs.task import Task, blaming
from headstart.errors import RunError, UsageError, import_extra

SIGNATURE = "headstart-rl/video"
ATARI_SCREEN = (210, 160)
ATARI_FRAMES_PER_SECOND = 60
USUAL_FRAMES_PER_SECOND = 30
FASTEST_GIF = 50  # viewers slow down anything faster
SMALLEST_UNZOOMED_SIDE = 200
ZOOMED_SIDE = 320
# With one palette for a whole GIF, ffmpeg would hold every picture in memory until the end.
_PALETTE_FOR_EACH_PICTURE = "split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1:dither=none"
_EVEN_SIDES = "pad=ceil(iw/2)*2:ceil(ih/2)*2"
ENCODINGS: dict[str, dict[str, Any]] = {
    ".mp4": {"output_params": ["-vf", _EVEN_SIDES, "-metadata", f"comment={SIGNATURE}", "-f", "mp4"], "quality": 7},
    ".gif": {"output_params": ["-vf", _PALETTE_FOR_EACH_PICTURE, "-f", "gif"], "codec": "gif", "pix_fmt_out": "pal8"},
}

Film = Callable[[np.ndarray], None]


class FilmedGames(Games):
    """The same games as `Games` would give. Lane 0 can be replaced by one that films."""

    def film_with(self, lane: Lane) -> None:
        self._lanes.append(lane)


@contextmanager
def filmed_lane(task: Task, file: Path, suffix: str) -> Iterator[Lane]:
    """A lane whose first game goes into `file`. An env that cannot be filmed is refused at once."""
    import_extra("imageio_ffmpeg", "video")
    with blaming(task.env):
        camera = _AtariCamera(task) if task.kind == "atari" else _RenderingCamera(task)
    with closing(camera), _encoding(file, suffix, camera.pictures_per_second) as film:
        yield _FilmedLane(camera, film)


class _RenderingCamera(LocalLane):
    def __init__(self, task: Task) -> None:
        super().__init__(lambda: _rendering_env(task))
        self.pictures_per_second = float(self._env.metadata.get("render_fps") or USUAL_FRAMES_PER_SECOND)

    def picture(self) -> np.ndarray:
        return np.asarray(self._env.render())


class _AtariCamera(atari.AtariLane):
    """The emulator cannot render. A twin with the same seed and actions plays the same game, and sees it in colour."""

    pictures_per_second = ATARI_FRAMES_PER_SECOND / atari.FRAMES_PER_STEP

    def __init__(self, task: Task) -> None:
        super().__init__(task.emulator_options())
        self._twin = ale_py.AtariVectorEnv(
            num_envs=1,
            num_threads=1,
            img_height=ATARI_SCREEN[0],
            img_width=ATARI_SCREEN[1],
            grayscale=False,
            stack_num=1,
            frameskip=atari.FRAMES_PER_STEP,
            maxpool=True,  # some games draw each sprite on every other frame only
            episodic_life=False,
            use_fire_reset=True,
            **task.emulator_options(),
        )

    def reset(self, seed: int | None) -> np.ndarray:
        self._screens = self._twin.reset(seed=seed)[0]
        return super().reset(seed)

    def send(self, action: int) -> None:
        super().send(action)
        self._screens = self._twin.step(np.array([action]))[0]

    def picture(self) -> np.ndarray:
        return self._screens[0, 0]

    def close(self) -> None:
        super().close()
        self._twin.close()


class _FilmedLane:
    def __init__(self, camera: _RenderingCamera | _AtariCamera, film: Film) -> None:
        self._camera, self._film = camera, film
        self._games_begun = 0

    def reset(self, seed: int | None) -> Any:
        self._games_begun += 1
        return self._filming(self._camera.reset(seed))

    def send(self, action: int) -> None:
        self._camera.send(action)

    def receive(self) -> Outcome:
        return self._filming(self._camera.receive())

    def close(self) -> None:
        """`filmed_lane` closes the camera, whether or not a game began."""

    def _filming(self, result: Any) -> Any:
        if self._games_begun == 1:
            self._film(self._camera.picture())
        return result


def _rendering_env(task: Task) -> gym.Env[Any, Any]:
    fix = "Pass it in your factory" if task.from_factory else "Add that mode to the env"
    cannot = UsageError(f"A video needs render_mode='rgb_array', which {task.name} lacks. {fix}, or leave out --video.")
    with closing(task.make_env()) as plain:
        if not task.from_factory and "rgb_array" not in plain.metadata.get("render_modes", ()):
            raise cannot
    with closing(task.make_env(render_mode="rgb_array")) as trial:
        trial.reset(seed=0)
        if trial.render_mode != "rgb_array" or np.ndim(trial.render()) not in (2, 3):  # type: ignore[arg-type]
            raise cannot
    return task.make_env(render_mode="rgb_array")


@contextmanager
def _encoding(file: Path, suffix: str, rate: float) -> Iterator[Film]:
    writer: Generator[None, bytes | None, None] | None = None
    size = (0, 0)

    def film(picture: np.ndarray) -> None:
        nonlocal writer, size
        image = Image.fromarray(picture.astype(np.uint8)).convert("RGB")
        if writer is None:
            zoom = 1 if max(image.size) >= SMALLEST_UNZOOMED_SIDE else -(-ZOOMED_SIDE // max(image.size))
            size = (image.width * zoom, image.height * zoom)
            writer = stack.enter_context(closing(_start_ffmpeg(file, suffix, size, rate)))
        try:
            writer.send(image.resize(size, Image.Resampling.NEAREST).tobytes())
        except OSError as error:
            raise RunError("ffmpeg stopped while it wrote the video. Is the disk full?") from error

    with ExitStack() as stack:
        yield film
    if not file.stat().st_size:
        raise RunError("ffmpeg wrote no video. Its own message is above.")
    if suffix == ".gif":
        _sign_gif(file)


def _start_ffmpeg(file: Path, suffix: str, size: tuple[int, int], rate: float) -> Generator[None, bytes | None, None]:
    rate = min(rate, FASTEST_GIF) if suffix == ".gif" else rate
    writer = import_extra("imageio_ffmpeg", "video").write_frames(
        str(file.absolute()), size, fps=rate, macro_block_size=1, ffmpeg_log_level="error", **ENCODINGS[suffix]
    )
    writer.send(None)
    return writer


def _sign_gif(file: Path) -> None:
    """ffmpeg writes no comments in a GIF, so one goes in before its last byte, the trailer."""
    with file.open("r+b") as gif:
        gif.seek(-1, os.SEEK_END)
        gif.write(b"\x21\xfe" + bytes([len(SIGNATURE)]) + SIGNATURE.encode() + b"\x00\x3b")
