"""Every setting, with its range and meaning. presets.py changes the values.

A run that was stored before a setting existed takes the value here, so a new setting starts switched off.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic.fields import FieldInfo

from headstart.errors import UsageError, unknown
from headstart.settings.layers import is_user_encoder, parse_encoder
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
    if not is_user_encoder(encoder):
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


@dataclass(frozen=True)
class Length:
    """Marks the length of a phase, which shrinks with the run. Under `fast` its default is at most a share of it."""

    share: float | None = None
    least: int = 1


@dataclass(frozen=True)
class Affects:
    """Marks a setting that bears on only some of the work that a study can share. An unmarked one bears on all."""

    work: Literal["practice", "student", "evaluation"] | None


RL_ONLY, PRACTICE, STUDENT, EVALUATION = Affects(None), Affects("practice"), Affects("student"), Affects("evaluation")

# These say how the machine is used, so they may differ each time that a run is continued.
MACHINE_SETTINGS = ("device", "threads", "checkpoint_seconds", "env_workers", "cuda_graphs", "cpu_graphs")


class Settings(Frozen):
    """docs/settings.md says what each one means."""

    model_config = ConfigDict(allow_inf_nan=False, extra="allow")  # the extras are methods' own settings

    # Budget
    steps: Annotated[PositiveCount, RL_ONLY] = 100_000
    max_episodes: Annotated[PositiveCount | None, RL_ONLY] = None
    stop_score: Annotated[float | None, RL_ONLY] = None
    seed: Count = 0

    # Envs and input
    num_envs: Annotated[PositiveCount, Field(le=1024)] = 16
    max_episode_steps: PositiveCount = 10_000
    frame_stack: Annotated[PositiveCount, Field(le=64)] = 1
    image_layout: Literal["auto", "hwc", "chw"] = "auto"
    scaling: Annotated[Scaling, Text] = "centre"
    statistics_samples: Annotated[PositiveCount, Length(1.0, least=200)] = 2_000
    clip_rewards: bool = False
    scale_rewards: bool = True

    # Network
    encoder: Annotated[str, Text, AfterValidator(_valid_encoder)] = "mlp"
    layer_norm: bool = True
    dueling: Annotated[bool, PRACTICE] = True

    # Learning
    batch_size: Annotated[PositiveCount, Field(le=65_536)] = 128
    steps_per_update: Annotated[float, Field(ge=0.01)] = 4
    warmup_steps: Annotated[Count, Length(0.1), RL_ONLY] = 1_000
    target_sync_steps: Annotated[PositiveCount, Length(0.1), RL_ONLY] = 256
    average_steps: Annotated[Count, Length(0.02), RL_ONLY] = 0
    action_gap: Annotated[float, Field(ge=0, lt=1), RL_ONLY] = 0.0
    random_shifts: Annotated[bool, RL_ONLY] = False
    weight_decay: Annotated[Rate, RL_ONLY] = 0.0
    horizon_steps: Annotated[Count, Length(0.4), RL_ONLY] = 0
    gamma: Annotated[Fraction, PRACTICE] = 0.99
    n_step: Annotated[PositiveCount, Field(le=1000), PRACTICE] = 5
    greedy_n_step: bool = True
    double_q: Annotated[bool, RL_ONLY] = True
    huber_delta: Positive = 100.0
    optimizer: Literal["adam", "rmsprop"] = "adam"
    adam_epsilon: Positive = 1e-8
    learning_rate: Annotated[Rate, RL_ONLY] = 1e-3
    learning_rate_end_ratio: Fraction = 0.02
    max_grad_norm: Rate | None = 10.0
    schedule_steps: Annotated[PositiveCount, RL_ONLY] = 100_000

    # Replay
    replay_size: Annotated[PositiveCount, RL_ONLY] = 100_000
    prioritized: bool = False
    priority_exponent: Fraction = 0.5
    importance_exponent: Fraction = 0.4

    # Exploration
    epsilon_start: Annotated[Fraction, RL_ONLY] = 1.0
    epsilon_end: Annotated[Fraction, RL_ONLY] = 0.05
    epsilon_steps: Annotated[PositiveCount, Length(0.5), RL_ONLY] = 15_000
    epsilon_tail: Annotated[Fraction | None, RL_ONLY] = None
    hold_steps: Annotated[Count, RL_ONLY] = 0
    break_loops: Annotated[bool, RL_ONLY] = False
    novelty_bonus: Annotated[Rate, RL_ONLY] = 0.0
    novelty_steps: Annotated[PositiveCount | None, Length(0.3), RL_ONLY] = None

    # Evaluation
    eval_every: Annotated[PositiveCount, Length(), EVALUATION] = 5_000
    eval_growth: Annotated[Positive | None, EVALUATION] = None
    eval_episodes: Annotated[Count, EVALUATION] = 10
    eval_share: Annotated[Positive | None, EVALUATION] = None
    eval_steps: Annotated[Count, Length(), EVALUATION] = 0
    eval_epsilon: Annotated[Fraction, EVALUATION] = 0.0
    test_episodes: Annotated[Count, EVALUATION] = 0

    # Practice
    practice: Annotated[Literal["none", "once", "iterative"], Text, RL_ONLY] = "none"
    practice_samples: Annotated[PositiveCount, Length(0.3, least=100), PRACTICE] = 10_000
    practice_updates: Annotated[PositiveCount, Length(0.25), PRACTICE] = 2_000
    practice_adapts: Annotated[bool, PRACTICE] = False
    practice_feeds_rl: Annotated[bool, RL_ONLY] = False
    practice_learning_rate: Annotated[Rate, PRACTICE] = 1e-3
    iterations: Annotated[Count, RL_ONLY] = 4
    iteration_steps: Annotated[PositiveCount, Length(0.125), RL_ONLY] = 5_000
    iteration_episodes: Annotated[PositiveCount | None, Length(), RL_ONLY] = None
    iteration_updates: Annotated[PositiveCount, Length(), RL_ONLY] = 50
    lock_practised: Annotated[bool, RL_ONLY] = False

    # Transfer
    copy_layers: Annotated[Names, Field(alias="copy"), RL_ONLY] = ("all",)
    freeze: Annotated[Names, PRACTICE] = ()
    feature_map: Annotated[Names, RL_ONLY] = ()
    action_map: Annotated[Names, RL_ONLY] = ()
    laterals: Annotated[Literal["adapter", "frozen"], RL_ONLY] = "adapter"
    warm_column: Annotated[bool, RL_ONLY] = False
    random_columns: Annotated[bool, RL_ONLY] = False
    distill_steps: Annotated[PositiveCount, Length(1.0), STUDENT] = 10_000
    distill_batch_size: Annotated[Annotated[PositiveCount, Field(le=65_536)] | None, STUDENT] = None
    distill_steps_per_update: Annotated[Annotated[float, Field(ge=0.01)] | None, STUDENT] = None
    distill_replay_size: Annotated[PositiveCount, STUDENT] = 100_000
    distill_epsilon: Annotated[Fraction, STUDENT] = 0.1
    distill_learning_rate: Annotated[Rate, STUDENT] = 1e-3
    temperature: Annotated[Positive, STUDENT] = 0.1
    feature_weight: Annotated[Rate, STUDENT] = 0.0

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
_OWNERS: dict[str, type["MethodSettings"]] = {}  # by the name of a setting


class MethodSettings(Frozen):
    """A method declares its own settings as the fields of a subclass. Users give them like any other."""

    model_config = ConfigDict(allow_inf_nan=False)
    presets: ClassVar[Mapping[tuple[str, str], Mapping[str, Any]]] = {}  # other defaults, by preset and kind of task

    @classmethod
    def __pydantic_init_subclass__(cls, **more: Any) -> None:
        _OWNERS.update(dict.fromkeys(cls.model_fields, cls))

    @classmethod
    def of(cls, settings: Settings) -> Self:
        return cls.model_validate(
            {name: getattr(settings, name) for name in cls.model_fields if hasattr(settings, name)}
        )


def all_fields() -> dict[str, FieldInfo]:
    """The engine's settings, and those of every method that has been imported."""
    engine = dict(zip(SETTING_NAMES, Settings.model_fields.values(), strict=True))
    return engine | {name: owner.model_fields[name] for name, owner in _OWNERS.items()}


def marked[Marker: (Length, Affects)](kind: type[Marker]) -> dict[str, Marker]:
    return {name: each for name, field in all_fields().items() for each in field.metadata if isinstance(each, kind)}


def validate(values: Mapping[str, Any], stored: Mapping[str, Any] | None = None) -> Settings:
    """`values` go over the `stored` ones, which were checked when they were given."""
    own: dict[str, Any] = {}
    try:
        for name, value in values.items():
            if name in _OWNERS:
                own |= _OWNERS[name].model_validate({name: value}).model_dump(mode="json", include={name})
            elif name not in SETTING_NAMES:
                raise unknown("setting", name, all_fields())
        return Settings.model_validate({**(stored or {}), **values, **own})
    except ValidationError as error:
        raise UsageError(explain(error, "setting")) from None


def explain(error: ValidationError, what: str) -> str:
    """One sentence for the first thing that pydantic found wrong."""
    problem = error.errors()[0]
    reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should").rstrip(".")
    subject = f"Bad {what} {problem['loc'][0]}={problem['input']!r}: " if problem["loc"] else ""
    return f"{subject}{reason}."
