"""The settings that a run had, or that a search found, to train with again."""

from pathlib import Path
from typing import Any

from headstart import storage
from headstart.envs import references
from headstart.envs.modules import Stored
from headstart.errors import UsageError
from headstart.settings.layers import is_user_encoder
from headstart.settings.schema import MACHINE_SETTINGS
from headstart.studies.manifest import TUNING_FILE
from headstart.training.folder import is_run, read_config


def read_settings(folder: Path) -> dict[str, Any]:
    if is_run(folder):
        stored = read_config(folder).settings
        follows_steps = ["schedule_steps"] if stored["schedule_steps"] == stored["steps"] else []
        settings = {name: stored[name] for name in stored if name not in ("seed", *MACHINE_SETTINGS, *follows_steps)}
    elif (file := folder / TUNING_FILE).exists():
        if not (settings := storage.read_document(file, "tuning").get("settings") or {}):
            raise UsageError(f"The search in {folder} has not finished. Run its command again.")
    else:
        raise UsageError(f"{folder} has no settings to give. Name the --out of `headstart tune`, or a run's folder.")
    if is_user_encoder(encoder := str(settings.get("encoder", ""))):  # a stranger's folder may name it
        from torch import nn

        references.bound(Stored(encoder), nn.Module)
    return settings
