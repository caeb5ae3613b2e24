"""Make a deep RL agent learn a new task sooner by reusing what is at hand, and measure whether that helped."""

import importlib
import logging
import os
from typing import TYPE_CHECKING, Any

from headstart.envs.maze_family import register_mazes
from headstart.envs.spaces import text_features
from headstart.errors import EnvError, HeadstartError, RunError, Stopped, UsageError
from headstart.text import make_printable

if TYPE_CHECKING:
    from headstart.api.agents import evaluate, load, record
    from headstart.api.exchange import export, import_sb3
    from headstart.api.inspection import inspect
    from headstart.api.reports import report
    from headstart.api.studies import bundled_studies, copy_study, study
    from headstart.api.training import distill, train
    from headstart.api.tuning import tune

# Each is imported on first use, since most need torch and `headstart --help` should not wait for it.
_MODULE_OF = {
    "train": "training",
    "distill": "training",
    "evaluate": "agents",
    "load": "agents",
    "record": "agents",
    "study": "studies",
    "bundled_studies": "studies",
    "copy_study": "studies",
    "tune": "tuning",
    "report": "reports",
    "inspect": "inspection",
    "import_sb3": "exchange",
    "export": "exchange",
}

__all__ = [
    "EnvError",
    "HeadstartError",
    "RunError",
    "Stopped",
    "UsageError",
    "bundled_studies",
    "copy_study",
    "distill",
    "evaluate",
    "export",
    "import_sb3",
    "inspect",
    "load",
    "record",
    "report",
    "study",
    "text_features",
    "train",
    "tune",
]

# Read when torch loads. Left alone, its idle threads spin for milliseconds on the cores that the emulators need.
os.environ.setdefault("GOMP_SPINCOUNT", "10000")
register_mazes()
logging.getLogger("headstart").addFilter(make_printable)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'headstart' has no attribute {name!r}")
    return getattr(importlib.import_module(f"headstart.api.{_MODULE_OF[name]}"), name)
