"""Starting, continuing or extending one run."""

import logging
from pathlib import Path

from headstart import storage
from headstart.methods.configure import Request, continued_config, method_of, new_config
from headstart.networks.agent import Agent
from headstart.training import folder
from headstart.training.events import Callback
from headstart.training.folder import CONFIG_FILE, RunConfig, Summary
from headstart.training.progress import OnProgress
from headstart.training.run import Run
from headstart.training.runner import Runner
from headstart.training.sources import Source

logger = logging.getLogger("headstart")


class Launched(Summary):
    out: Path
    method: str
    resumed_from: int  # the step that this call began at


def launch(request: Request, on_progress: OnProgress | None = None, callback: Callback | None = None) -> Launched:
    out = request.out
    storage.check_free_or_ours(out, CONFIG_FILE, "run")
    # A new run is built before its folder is made, so that bad input leaves nothing behind.
    runner = None if _holds_a_run(out) else _build(request, *new_config(request), on_progress, callback)
    with storage.claim_folder(out, CONFIG_FILE, "run"):
        if folder.is_run(out):
            stored, summary = folder.read_config(out), folder.read_summary(out)
            config, sources = continued_config(request, stored)
            if summary.status == "finished" and config.settings["steps"] == stored.settings["steps"]:
                logger.info(f"{out} has already finished. To extend it, give a larger --steps.")
                agent = Agent.load(out)
                agent.network.top.spec = agent.network.top.spec.model_copy(update={"tasks": config.tasks})
                agent.remember_factories()
                return _result(out, config, summary, summary.steps)
            runner = _build(request, config, sources, on_progress, callback)
        assert runner
        summary = runner.run_to_end()
        return _result(out, runner.run.config, summary, runner.resumed_from)


def _holds_a_run(out: Path) -> bool:
    """Raises if the config there is somebody else's, before a lock file is put beside it."""
    return folder.is_run(out) and bool(folder.read_config(out))


def _build(
    request: Request,
    config: RunConfig,
    sources: list[Source],
    on_progress: OnProgress | None,
    callback: Callback | None,
) -> Runner:
    run = Run(request.out, config, sources)
    return Runner(run, method_of(request, request.method or config.method).recipe(run), sources, on_progress, callback)


def _result(out: Path, config: RunConfig, summary: Summary, resumed_from: int) -> Launched:
    return Launched(out=out, method=config.method, resumed_from=resumed_from, **summary.model_dump())
