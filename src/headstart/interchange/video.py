"""Filming the first episode of an evaluation. Pictures stream to ffmpeg, so memory does not grow."""

import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from headstart.envs import atari
from headstart.envs.blame import blaming
from headstart.envs.stepping import AsyncEnv, InProcessEnv, Outcome
from headstart.envs.task import Task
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


@contextmanager
def filmed_env(task: Task, file: Path, suffix: str) -> Iterator[AsyncEnv]:
    """An env whose first episode goes into `file`. An env that cannot be filmed is refused before any step."""
    import_extra("imageio_ffmpeg", "video")
    with blaming(task.env):
        camera = _AtariCamera(task) if task.kind == "atari" else _RenderingCamera(task)
    with closing(camera), _encoding(file, suffix, camera.pictures_per_second) as film:
        yield _FilmedEnv(camera, film)


class _RenderingCamera(InProcessEnv):
    def __init__(self, task: Task) -> None:
        fix = "Pass it in your factory" if task.from_factory else "Add that mode to the env"
        self._cannot = UsageError(
            f"A video needs render_mode='rgb_array', which {task.name} lacks. {fix}, or leave out --video."
        )
        task.check_can_make()
        try:
            super().__init__(lambda: task.make_env(render_mode="rgb_array"), task.masked)
        except UsageError as error:
            raise self._cannot if "render_mode" in str(error) else error from None
        self.pictures_per_second = float(self._env.metadata.get("render_fps") or USUAL_FRAMES_PER_SECOND)
        self._has_mode = task.from_factory or "rgb_array" in self._env.metadata.get("render_modes", ())

    def picture(self) -> np.ndarray:
        picture = np.asarray(self._env.render() if self._has_mode and self._env.render_mode == "rgb_array" else None)
        if picture.ndim not in (2, 3):
            raise self._cannot
        return picture


class _AtariCamera(atari.AtariEmulator):
    """The vector env cannot render. A twin with the same seed and actions plays the same episode, in colour."""

    def __init__(self, task: Task) -> None:
        super().__init__(options := task.emulator_options())
        self.pictures_per_second = ATARI_FRAMES_PER_SECOND / options.get("frameskip", atari.FRAMES_PER_STEP)
        self._twin = None
        if not isinstance(self.emulator, atari.PlainEmulator):
            height, width = ATARI_SCREEN
            self._twin = atari.vector_env(options, img_height=height, img_width=width, grayscale=False)

    def reset(self, seed: int | None) -> np.ndarray:
        if self._twin:
            self._screens = self._twin.reset(seed=seed)[0]
        return super().reset(seed)

    def send(self, action: int) -> None:
        super().send(action)
        if self._twin:
            self._screens = self._twin.step(np.array([action]))[0]

    def picture(self) -> np.ndarray:
        if isinstance(self.emulator, atari.PlainEmulator):
            return self.emulator.ale.getScreenRGB()
        return self._screens[0, 0]

    def close(self) -> None:
        super().close()
        if self._twin:
            self._twin.close()


class _FilmedEnv:
    def __init__(self, camera: _RenderingCamera | _AtariCamera, film: Film) -> None:
        self._camera, self._film = camera, film
        self._episodes_begun = 0

    def reset(self, seed: int | None) -> Any:
        self._episodes_begun += 1
        return self._filming(self._camera.reset(seed))

    def send(self, action: int) -> None:
        self._camera.send(action)

    def receive(self) -> Outcome:
        return self._filming(self._camera.receive())

    def close(self) -> None:
        """`filmed_env` closes the camera, whether or not an episode began."""

    def _filming(self, result: Any) -> Any:
        if self._episodes_begun == 1:
            self._film(self._camera.picture())
        return result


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
