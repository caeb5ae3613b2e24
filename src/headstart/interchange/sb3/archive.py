"""What a Stable-Baselines3 zip says in tensors and in plain JSON. Nothing in it is unpickled."""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

from torch import Tensor

from headstart.errors import UsageError
from headstart.interchange.sb3.members import inner_zip, read_member
from headstart.interchange.sb3.tensors import read_tensors
from headstart.storage import MOST_TEXT_BYTES

_DQN_POLICIES = "stable_baselines3.dqn.policies"
_ONLINE = "q_net."
_DAMAGE = (BadZipFile, zlib.error, EOFError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


class Model(NamedTuple):
    path: Path
    fields: dict[str, Any]  # beside each pickled field, the zip has its attributes as text
    options: dict[str, Any]  # `policy_kwargs`
    space: dict[str, Any]  # of the observations, after every wrapper
    weights: dict[str, Tensor]  # of the online network

    def refusal(self, reason: str) -> UsageError:
        return UsageError(f"Cannot import {self.path}: {reason}")


def read_model(path: Path) -> Model:
    try:
        with ZipFile(path) as archive:
            fields = json.loads(read_member(archive, "data", MOST_TEXT_BYTES))
            weights = read_tensors(inner_zip(archive, "policy.pth"), _ONLINE)
        options, space = dict(fields.get("policy_kwargs") or {}), dict(fields["observation_space"])
        module = fields["policy_class"]["__module__"]
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give the zip that DQN.save wrote.") from error
    except _DAMAGE as error:
        raise UsageError(
            f"{path} is damaged, or is not a zip that Stable-Baselines3's save wrote ({error})."
        ) from error
    model = Model(path, fields, options, space, weights)
    if module != _DQN_POLICIES:
        raise model.refusal(f"its policy comes from {module}. Only DQN's own MlpPolicy and CnnPolicy can be imported.")
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise model.refusal("some of its weights are NaN or infinite. Import an earlier checkpoint.")
    return model
