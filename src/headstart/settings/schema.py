"""Every setting, with its range and meaning. The values here are `fast` on vectors; presets.py changes them."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from headstart.errors import UsageError, unknown
from headstart.settings.layers import parse_encoder
from headstart.settings.values import as_count
from headstart.storage import Frozen


def _as_names(value: Any) -> Any:
    if value is None:
        return ()
    return [name.strip() for name in value.strip("[]").split(",") if name.strip()] if isinstance(value, str) else value


def _as_text(value: Any) -> Any:
    """`none` arrives from the command line as None, and a list of layers may be a list."""
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return "none" if value is None else value


def _valid_encoder(encoder: str) -> str:
    parse_encoder(encoder)
    return encoder


Count = Annotated[int, Field(ge=0, le=10**12), BeforeValidator(as_count)]
PositiveCount = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(as_count)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Rate = Annotated[float, Field(ge=0)]
Positive = Annotated[float, Field(gt=0)]
Names = Annotated[tuple[str, ...], BeforeValidator(_as_names)]
Text = BeforeValidator(_as_text)
Scaling = Literal["centre", "unit", "none"]

# These say how the machine is used, so they may differ each time that a run is continued.
MACHINE_SETTINGS = ("device", "threads", "checkpoint_seconds", "env_workers", "cuda_graphs", "cpu_graphs")


class Settings(Frozen):
    """docs/settings.md says what each one means."""

    model_config = ConfigDict(allow_inf_nan=False)

    # Budget
    steps: PositiveCount = 100_000
    max_episodes: PositiveCount | None = None
    stop_score: float | None = None
    seed: Count = 0

    # Envs and input
    num_envs: Annotated[PositiveCount, Field(le=1024)] = 16
    max_episode_steps: PositiveCount = 10_000
    frame_stack: Annotated[PositiveCount, Field(le=64)] = 1
    image_layout: Literal["auto", "hwc", "chw"] = "auto"
    scaling: Annotated[Scaling, Text] = "centre"
    statistics_samples: PositiveCount = 2_000
    clip_rewards: bool = False
    scale_rewards: bool = True

    # Network
    encoder: Annotated[str, Text, AfterValidator(_valid_encoder)] = "mlp"
    layer_norm: bool = True
    dueling: bool = True

    # Learning
    batch_size: Annotated[PositiveCount, Field(le=65_536)] = 128
    steps_per_update: Annotated[float, Field(ge=0.01)] = 4
    warmup_steps: Count = 1_000
    target_sync_steps: PositiveCount = 256
    gamma: Fraction = 0.99
    n_step: Annotated[PositiveCount, Field(le=1000)] = 5
    greedy_n_step: bool = True
    double_q: bool = True
    huber_delta: Positive = 100.0
    optimizer: Literal["adam", "rmsprop"] = "adam"
    adam_epsilon: Positive = 1e-8
    learning_rate: Rate = 1e-3
    learning_rate_end_ratio: Fraction = 0.02
    max_grad_norm: Rate | None = 10.0
    schedule_steps: PositiveCount = 100_000

    # Replay
    replay_size: PositiveCount = 100_000
    prioritized: bool = False
    priority_exponent: Fraction = 0.5
    importance_exponent: Fraction = 0.4

    # Exploration
    epsilon_start: Fraction = 1.0
    epsilon_end: Fraction = 0.05
    epsilon_steps: PositiveCount = 15_000
    epsilon_tail: Fraction | None = None
    novelty_bonus: Rate = 0.0

    # Evaluation
    eval_every: PositiveCount = 5_000
    eval_episodes: Count = 10
    eval_steps: Count = 0
    eval_epsilon: Fraction = 0.0
    test_episodes: Count = 0

    # Practice
    practice: Annotated[Literal["none", "once", "iterative"], Text] = "none"
    practice_samples: PositiveCount = 10_000
    practice_updates: PositiveCount = 2_000
    practice_learning_rate: Rate = 1e-3
    iterations: Count = 4
    iteration_steps: PositiveCount = 5_000
    iteration_episodes: PositiveCount | None = None
    iteration_updates: PositiveCount = 50
    lock_practised: bool = False

    # Transfer
    copy_layers: Annotated[Names, Field(alias="copy")] = ("all",)
    freeze: Names = ()
    laterals: Literal["adapter", "frozen"] = "adapter"
    random_columns: bool = False
    distill_steps: PositiveCount = 10_000
    distill_batch_size: Annotated[PositiveCount, Field(le=65_536)] | None = None
    distill_steps_per_update: Annotated[float, Field(ge=0.01)] | None = None
    distill_replay_size: PositiveCount = 100_000
    distill_epsilon: Fraction = 0.1
    distill_learning_rate: Rate = 1e-3
    temperature: Positive = 0.1
    feature_weight: Rate = 0.0
    kickstart_weight: Rate = 1.0
    kickstart_steps: PositiveCount = 30_000

    # Machine
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    device: str = "auto"
    threads: Annotated[PositiveCount, Field(le=1024)] | None = None
    checkpoint_seconds: Positive = 240.0
    env_workers: bool | None = None
    cuda_graphs: bool = True
    cpu_graphs: bool = True

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.warmup_steps >= self.steps:
            raise ValueError(
                f"warmup_steps ({self.warmup_steps:,}) is not less than steps ({self.steps:,}), so the run would "
                "never learn. Lower warmup_steps or raise --steps"
            )
        least = max(self.batch_size, self.num_envs * self.n_step)
        if self.replay_size < least:
            raise ValueError(
                f"replay_size ({self.replay_size:,}) cannot hold one batch_size, or n_step steps of each of "
                f"num_envs. Raise it to {least:,} or more"
            )
        if self.epsilon_end > self.epsilon_start:
            raise ValueError(f"epsilon_end ({self.epsilon_end}) is above epsilon_start ({self.epsilon_start})")
        if self.stop_score is not None and not self.eval_episodes:
            raise ValueError("stop_score is checked at evaluations, so eval_episodes cannot be 0")
        if self.practice != "none" and self.practice_samples < 20:
            raise ValueError("practice_samples must be 20 or more, since a tenth of them is held out")
        return self

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


SETTING_NAMES = tuple(field.alias or name for name, field in Settings.model_fields.items())


def validate(values: Mapping[str, Any]) -> Settings:
    for name in values:
        if name not in SETTING_NAMES:
            raise unknown("setting", name, SETTING_NAMES)
    try:
        return Settings.model_validate(values)
    except ValidationError as error:
        raise UsageError(explain(error, "setting")) from None


def explain(error: ValidationError, what: str) -> str:
    """One sentence for the first thing that pydantic found wrong."""
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    subject = f"Bad {what} {problem['loc'][0]}={problem['input']!r}: " if problem["loc"] else ""
    return f"{subject}{reason}."
