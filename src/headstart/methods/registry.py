"""Methods by name."""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from headstart.envs.modules import import_module_of
from headstart.errors import UsageError, unknown

if TYPE_CHECKING:
    from headstart.networks.agent import Agent
    from headstart.training.phases import Phase
    from headstart.training.run import Run

Recipe = Callable[["Run"], list["Phase"]]
Defaults = Mapping[str, Any] | Callable[[Sequence["Agent"]], Mapping[str, Any]]
SourceCount = Literal["none", "one", "some", "any"]

BUILT_IN = ("dqn", "practice", "finetune", "actor_mimic", "progressive", "nested", "kickstart")


@dataclass(frozen=True)
class Method:
    name: str
    recipe: Recipe
    sources: SourceCount
    defaults: Defaults
    distils: bool  # whether it starts from a student of its sources, which a study can train once and share

    def check_source_count(self, count: int) -> None:
        if self.sources == "none" and count:
            takers = ", ".join(name for name, each in _METHODS.items() if each.sources != "none")
            raise UsageError(f"The method {self.name} takes no sources. Drop --from, or give a --method of: {takers}.")
        if self.sources == "one" and count != 1:
            raise UsageError(f"The method {self.name} takes exactly one source, not {count}. Give it with --from.")
        if self.sources == "some" and not count:
            raise UsageError(f"The method {self.name} needs at least one source. Give each with --from.")

    def defaults_for(self, sources: Sequence["Agent"]) -> Mapping[str, Any]:
        return self.defaults(sources) if callable(self.defaults) else self.defaults


_METHODS: dict[str, Method] = {}


def method(
    name: str, sources: SourceCount = "none", defaults: Defaults | None = None, distils: bool = False
) -> Callable[[Recipe], Recipe]:
    """Register a recipe. Its `defaults` go over the preset's, and may depend on the sources."""

    def register(recipe: Recipe) -> Recipe:
        _METHODS[name] = Method(name, recipe, sources, defaults or {}, distils)
        return recipe

    return register


def find_method(name: str) -> Method:
    """`module:name` imports the module first, as an env id does."""
    for built_in in BUILT_IN:
        importlib.import_module(f"headstart.methods.{built_in}")
    name = import_module_of(name)
    if name not in _METHODS:
        raise unknown("method", name, _METHODS)
    return _METHODS[name]
