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

_DQN, _QR_DQN = "stable_baselines3.dqn.policies", "sb3_contrib.qrdqn.policies"
_ACTOR_CRITICS = ("stable_baselines3.common.policies", "sb3_contrib.common.maskable.policies")
_USUAL_QUANTILES = 200
AS_AN_OBJECT = (
    "In Python, load it yourself and give it as the source, or give a function from an observation to its action."
)
_DAMAGE = (BadZipFile, zlib.error, EOFError, ValueError, LookupError, TypeError, AttributeError, RuntimeError)


class Model(NamedTuple):
    path: Path
    fields: dict[str, Any]  # beside each pickled field, the zip has its attributes as text
    options: dict[str, Any]  # `policy_kwargs`
    space: dict[str, Any]  # of the observations, after every wrapper
    weights: dict[str, Tensor]  # of the network that acts, under the names that they would have in a DQN
    is_actor_critic: bool

    def refusal(self, reason: str) -> UsageError:
        return UsageError(f"Cannot import {self.path}: {reason}")


def read_model(path: Path) -> Model:
    try:
        with ZipFile(path) as archive:
            fields = json.loads(read_member(archive, "data", MOST_TEXT_BYTES))
            options, space = dict(fields.get("policy_kwargs") or {}), dict(fields["observation_space"])
            module = fields["policy_class"]["__module__"]
            weights = _acting_weights(inner_zip(archive, "policy.pth"), module, options)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Give the zip that `save` wrote.") from error
    except _DAMAGE as error:
        raise UsageError(
            f"{path} is damaged, or is not a zip that Stable-Baselines3's save wrote ({error})."
        ) from error
    model = Model(path, fields, options, space, weights, module in _ACTOR_CRITICS)
    if module not in (_DQN, _QR_DQN, *_ACTOR_CRITICS):
        raise model.refusal(
            f"its policy comes from {module}. Only those of DQN, QR-DQN, PPO and A2C can be read. " + AS_AN_OBJECT
        )
    if not all(weight.isfinite().all() for weight in weights.values()):
        raise model.refusal("some of its weights are NaN or infinite. Import an earlier checkpoint.")
    return model


def _acting_weights(archive: ZipFile, module: str, options: dict[str, Any]) -> dict[str, Tensor]:
    def renamed(prefix: str, to: str) -> dict[str, Tensor]:
        return {to + name: tensor for name, tensor in read_tensors(archive, prefix).items()}

    if module in _ACTOR_CRITICS:
        hidden = renamed("mlp_extractor.policy_net.", "q_net.")
        shared = renamed("mlp_extractor.shared_net.", "shared_net.")  # before version 2; `convert` refuses these
        extractor = renamed("pi_features_extractor.", "features_extractor.")
        extractor = extractor or renamed("features_extractor.", "features_extractor.")
        return extractor | shared | hidden | renamed("action_net.", f"q_net.{len(hidden)}.")
    if module != _QR_DQN:
        return renamed("q_net.", "")
    weights = renamed("quantile_net.quantile_net.", "q_net.")
    for name in (f"q_net.{len(weights) - 2}.{part}" for part in ("weight", "bias")):  # Q is the mean of the quantiles
        weights[name] = weights[name].unflatten(0, (options.get("n_quantiles", _USUAL_QUANTILES), -1)).mean(0)
    return renamed("quantile_net.features_extractor.", "features_extractor.") | weights
