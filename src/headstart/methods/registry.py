"""Methods by name, and what each declares about itself. Nothing else knows a method's name."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from headstart.envs.modules import import_module_of
from headstart.errors import UsageError, unknown
from headstart.settings.schema import MethodSettings

if TYPE_CHECKING:  # these need torch, which `headstart --help` does not wait for
    from headstart.envs.task import Task
    from headstart.training.phases import Phase
    from headstart.training.run import Run
    from headstart.training.sources import Offer, Source

Recipe = Callable[["Run"], list["Phase"]]
Defaults = Mapping[str, Any] | Callable[[Sequence["Source"]], Mapping[str, Any]]
TaskDefaults = Callable[["Task", Sequence["Source"]], Mapping[str, Any]]
SourceCount = Literal["none", "optional", "one", "some", "any"]  # a study gives an optional one only to a variant

# Each is registered by the module of its name, in this package.
BUILT_IN = (
    "dqn",
    "auto",
    "practice",
    "iterative-practice",
    "finetune",
    "actor-mimic",
    "progressive",
    "nested",
    "kickstart",
    "ewc",
)


@dataclass(frozen=True)
class Method:
    name: str
    recipe: Recipe
    sources: SourceCount = "none"
    defaults: Defaults = field(default_factory=dict)  # they go over the preset's, and may depend on the sources
    task_defaults: TaskDefaults | None = None  # those that depend on the target too
    settings: type[MethodSettings] = MethodSettings
    needs: "Offer" = "network"  # of each source
    distils: bool = False  # it starts from a student of its sources, which a study can train once and share
    freezes: bool = False  # its agent holds frozen columns of what it started from

    def check_source_count(self, count: int) -> None:
        if self.sources == "none" and count:
            takers = ", ".join(name for name, each in METHODS.items() if each.sources != "none")
            raise UsageError(f"The method {self.name} takes no sources. Drop them, or choose one of: {takers}.")
        if self.sources == "optional" and count > 1:
            raise UsageError(f"The method {self.name} takes at most one source, not {count}.")
        if (self.sources == "one" and count != 1) or (self.sources == "some" and not count):
            wanted = f"{'exactly' if self.sources == 'one' else 'at least'} one source, not {count}"
            raise UsageError(f"The method {self.name} needs a source: {wanted}. Use --from, or `sources` in a study.")

    def defaults_for(self, task: "Task", sources: Sequence["Source"]) -> Mapping[str, Any]:
        usual = self.defaults(sources) if callable(self.defaults) else self.defaults
        return {**usual, **(self.task_defaults(task, sources) if self.task_defaults else {})}


METHODS: dict[str, Method] = {}


def method(
    name: str, sources: SourceCount = "none", defaults: Defaults | None = None, **declared: Any
) -> Callable[[Recipe], Recipe]:
    """Register a recipe. It may declare any field of `Method`."""

    def register(recipe: Recipe) -> Recipe:
        METHODS[name] = Method(name, recipe, sources, defaults or {}, **declared)
        return recipe

    return register


def load_built_in() -> None:
    for name in BUILT_IN:
        importlib.import_module(f"headstart.methods.{name.replace('-', '_')}")


def find_method(name: str) -> Method:
    """`module:name` imports the module first, as an env id does."""
    load_built_in()
    if (name := import_module_of(name)) not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]
