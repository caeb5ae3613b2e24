"""Progress in a Jupyter notebook."""

import html
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from headstart.training.progress import OnProgress, Progress


@contextmanager
def notebook_progress(given: OnProgress | None) -> Iterator[OnProgress | None]:
    """The user's own callback, or else in a notebook one that keeps a bar up to date."""
    ipython = sys.modules.get("IPython")
    if given or not (ipython and hasattr(ipython.get_ipython(), "kernel")):
        yield given
        return
    handle = ipython.display.DisplayHandle()
    starts: dict[tuple[str, str], tuple[float, int]] = {}

    def show(progress: Progress) -> None:
        send = handle.update if starts else handle.display
        since, first = starts.setdefault((progress.phase, progress.unit), (time.monotonic(), progress.done))
        text = f"{progress.phase}: {progress.describe((progress.done - first) / max(time.monotonic() - since, 1e-9))}"
        bar = f'<progress value="{progress.done}" max="{progress.total}"></progress> {html.escape(text)}'
        send({"text/plain": text, "text/html": bar}, raw=True)

    yield show
