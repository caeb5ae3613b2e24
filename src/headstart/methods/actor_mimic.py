"""Actor-Mimic (Parisotto et al., 2016): distil the sources, then start DQN from all but the student's head."""

from collections.abc import Sequence
from typing import Any

from headstart.methods.parts import architecture_of, inherit
from headstart.methods.parts.distil import is_one_student, student_name, student_of_sources
from headstart.methods.parts.from_student import phases_after_student
from headstart.methods.parts.mentor import SkillSettings
from headstart.methods.registry import method
from headstart.training.phases import Phase
from headstart.training.run import Run
from headstart.training.sources import Source


def _like_a_given_student(sources: Sequence[Source]) -> dict[str, Any]:
    return architecture_of(sources) if is_one_student(sources) else {}


@method("actor-mimic", sources="some", defaults=_like_a_given_student, settings=SkillSettings, distils=True)
def actor_mimic(run: Run) -> list[Phase]:
    student, distillation = student_of_sources(run)
    network, copy_weights = inherit(run, student_name(run), student)
    return [*distillation, copy_weights, *phases_after_student(run, network, student)]
