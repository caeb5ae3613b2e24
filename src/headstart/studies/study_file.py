"""A study file: what it may say, and reading it."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    BeforeValidator,
    Field,
    StrictBool,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from headstart import storage
from headstart.envs.references import as_reference
from headstart.errors import UsageError, unknown
from headstart.settings.schema import SETTING_NAMES, Count, PositiveCount
from headstart.settings.values import as_count, parse_float, parse_value
from headstart.statistics import FEWEST_SEEDS
from headstart.studies.manifest import BASELINE
from headstart.studies.stored_settings import read_settings

MOST_SEEDS = 1_000
MOST_TASKS = 100  # in any one list
MOST_METHODS = 100
MOST_RUNS = 20_000
MOST_TRIALS = 1_000
USUAL_MAX_SEEDS = 40


class _Table(storage.Frozen):
    @model_validator(mode="before")
    @classmethod
    def _has_known_keys(cls, table: Any) -> Any:
        for key in table if isinstance(table, dict) else ():
            if key not in cls.model_fields:
                if key in SETTING_NAMES and key not in ("seed", "steps"):
                    raise ValueError(f"{key} is a setting, so it goes in a table called settings")
                raise unknown("key", key, cls.model_fields)
        return table


def _settings(table: Any, info: ValidationInfo) -> Any:
    if isinstance(table, str | os.PathLike):
        stored = read_settings(located(table, info.context or Path()))
        return {name: value for name, value in stored.items() if name != "steps"}
    if not isinstance(table, dict):
        return table
    for name in table:
        if name == "seed" or name in StudyFile.model_fields:
            key = "seeds" if name == "seed" else name
            raise ValueError(f"{key} belongs to the whole study. Put it at the top of the file, above any [table]")
    # TOML has no null, so "none" is read as it is on the command line.
    return {name: parse_value(value) if isinstance(value, str) else _named(value) for name, value in table.items()}


def located(path: storage.PathLike, beside: Path) -> Path:
    """Beside the study file, or else from the current folder."""
    given = Path(path).expanduser()
    return (beside / given if (beside / given).exists() else given).absolute()


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _as_table(value: Any) -> Any:
    if callable(value):
        raise ValueError('a study takes an env by its id. Run gymnasium.register("Mine-v0", MyEnv), and give "Mine-v0"')
    if not isinstance(value, str | dict):
        raise ValueError(f'it should be text in quotes, or a table such as {{env = "CartPole-v1"}}, not {value!r}')
    return {"env": value.strip()} if isinstance(value, str) else value


def _named(value: Any) -> Any:
    """In Python, a wrapper or an encoder may be given as the class itself."""
    return as_reference(value) if callable(value) else value


def _seeds(value: Any) -> Any:
    if isinstance(value, list | tuple | range):
        return value
    count = as_count(value)
    if not isinstance(count, int | float) or not 1 <= count <= MOST_SEEDS or count % 1:
        raise ValueError(f"it should be a count from 1 to {MOST_SEEDS:,}, or a list of seeds, not {value!r}")
    return tuple(range(int(count)))


Score = Annotated[float, Field(strict=True, allow_inf_nan=False)]
Wrappers = Annotated[tuple[Annotated[str, BeforeValidator(_named)], ...], BeforeValidator(_listed)]
Values = Annotated[dict[str, Any], BeforeValidator(_settings)]


class SourceEntry(_Table):
    """A task to train an expert on, or an agent that exists."""

    env: str | None = None
    agent: str | None = None
    env_args: dict[str, Any] = Field(default_factory=dict)
    wrappers: Wrappers | None = None  # by default, the study's
    steps: PositiveCount | None = None
    settings: Values = Field(default_factory=dict)

    @model_validator(mode="after")
    def _is_one_thing(self) -> Self:
        if not (self.env or self.agent) or (self.agent and self.model_fields_set != {"agent"}):
            raise ValueError("give either env, to train an expert, or agent alone, the path of one that exists")
        return self


Sources = Annotated[
    tuple[Annotated[SourceEntry, BeforeValidator(_as_table)], ...],
    Field(max_length=MOST_TASKS),
    BeforeValidator(_listed),
]


class TargetEntry(_Table):
    env: str
    name: str | None = None
    threshold: Score | None = None
    metric: str | None = None
    wrappers: Wrappers | None = None
    env_args: dict[str, Any] = Field(default_factory=dict)
    sources: Sources | None = None
    settings: Values = Field(default_factory=dict)


Targets = Annotated[
    tuple[Annotated[TargetEntry, BeforeValidator(_as_table)], ...],
    Field(max_length=MOST_TASKS),
    BeforeValidator(_listed),
]


class Variant(_Table):
    method: str | None = None  # by default, the variant's name
    sources: Sources | None = None
    settings: Values = Field(default_factory=dict)


class StudyFile(_Table):
    """docs/studies.md says what each key means."""

    name: str
    description: str = ""
    target: Targets = ()
    targets: Targets = ()
    chain: Targets = ()
    env_args: dict[str, Any] = Field(default_factory=dict)
    sources: Sources = ()
    methods: Annotated[tuple[str, ...], Field(max_length=MOST_METHODS), BeforeValidator(_listed)] = ()
    variants: Annotated[dict[str, Variant], Field(max_length=MOST_METHODS)] = Field(default_factory=dict)
    seeds: Annotated[tuple[Count, ...], Field(min_length=1, max_length=MOST_SEEDS), BeforeValidator(_seeds)] = tuple(
        range(5)
    )
    until_clear: StrictBool = False
    max_seeds: Annotated[PositiveCount, Field(le=MOST_SEEDS)] | None = None
    margin: Annotated[Score, Field(gt=1)] | None = None
    tune: Annotated[Count, Field(le=MOST_TRIALS)] = 0
    search: dict[str, Any] = Field(default_factory=dict)
    steps: PositiveCount | None = None
    source_steps: PositiveCount | None = None
    threshold: Score | None = None
    metric: str | None = None
    wrappers: Wrappers = ()
    preset: str = "fast"
    share_sources: StrictBool = False
    share_practice: StrictBool = False
    settings: Values = Field(default_factory=dict)

    @property
    def tasks(self) -> tuple[TargetEntry, ...]:
        return self.target or self.targets or self.chain

    @property
    def compared(self) -> dict[str, Variant]:
        """Everything that the study compares, by label, the baseline first."""
        return {label: Variant() for label in (BASELINE, *self.methods)} | self.variants

    @property
    def most_seeds(self) -> int:
        return self.max_seeds or max(USUAL_MAX_SEEDS, len(self.seeds))

    def first_seeds(self, count: int) -> tuple[int, ...]:
        """Its own, and then those that follow the highest."""
        after = max(self.seeds) + 1
        return (*self.seeds, *range(after, after + count - len(self.seeds)))

    @field_validator("seeds")
    @classmethod
    def _are_distinct(cls, seeds: tuple[int, ...]) -> tuple[int, ...]:
        if len(set(seeds)) < len(seeds):
            raise ValueError("a seed is listed twice")
        return seeds

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if sum(map(bool, (self.target, self.targets, self.chain))) != 1:
            raise ValueError('Give exactly one of target, targets and chain, such as target = "CartPole-v1"')
        if len(self.chain) == 1:
            raise ValueError("A chain needs two tasks or more")
        sources = [*(task.sources for task in self.tasks), *(variant.sources for variant in self.variants.values())]
        if self.chain and (self.sources or self.share_sources or any(sources)):
            raise ValueError("Along a chain, each task's sources are the tasks before it. Drop sources, or the chain")
        if self.compared[BASELINE].method not in (None, BASELINE):
            raise ValueError(f"The name {BASELINE} is the baseline's. Give that variant another")
        for name in ("freeze", "practice"):
            if name in self.settings or any(name in task.settings for task in self.tasks):
                raise ValueError(f"The setting {name} would change the baseline too. Give it to a variant")
        if self.chain and self.tune:
            raise ValueError("A chain cannot be tuned, as each task's sources depend on the settings before it")
        if self.until_clear and self.most_seeds < (least := max(FEWEST_SEEDS, len(self.seeds))):
            raise ValueError(f"max_seeds is {self.most_seeds}, but the first round needs {least}. Raise it")
        check_run_count(
            len(self.tasks) * len(self.compared) * (self.most_seeds if self.until_clear else len(self.seeds))
        )
        return self


def check_run_count(count: int) -> None:
    if count > MOST_RUNS:
        raise UsageError(f"This study has {count:,} runs or more, and the limit is {MOST_RUNS:,}. Split it in parts.")


def read_study(source: Path | Mapping[str, Any], seeds: object = None, **keys: object) -> StudyFile:
    """From a file, or from a mapping of the same keys. `seeds` and `keys` replace its own, unless they are None."""
    path = source if isinstance(source, Path) else "The study"
    given = {key: value for key, value in {"seeds": seeds, **keys}.items() if value is not None}
    try:
        if isinstance(source, Path):
            source = {"name": source.stem} | tomllib.loads(storage.read_text(source), parse_float=parse_float)
        return StudyFile.model_validate(
            {"name": "study", **source, **given}, context=path.parent if isinstance(path, Path) else None
        )
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise UsageError(f"{path} nests lists or tables hundreds deep, which no study does.") from None
    except ValidationError as error:
        problem = error.errors()[0]
        place = "".join(f" (entry {part + 1})" if isinstance(part, int) else f".{part}" for part in problem["loc"])
        reason = problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        reason = reason.replace("Tuple", "it").replace("tuple", "list").replace(" after validation", "")
        where = (
            "--seeds" if seeds is not None and place.startswith(".seeds") else f"{path}{place.replace('.', ', ', 1)}"
        )
        raise UsageError(f"{where}: {reason}{'' if reason[-1] in '.?' else '.'}") from None
