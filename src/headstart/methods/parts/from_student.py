"""DQN on a student's features. With `keep_skill` the agent begins with its policy too."""

from headstart.learning.policies import Teacher
from headstart.methods.parts.distil import student_name
from headstart.methods.parts.mentor import SkillSettings, skill_keeping_phases
from headstart.methods.parts.q_learning import dqn_phases
from headstart.networks.actions import match_actions, matching_actions
from headstart.networks.network import Network
from headstart.networks.spec import HEAD
from headstart.networks.transfer import copy_layers, copy_policy, for_task
from headstart.training.phases import Do, Phase
from headstart.training.run import Run


def phases_after_student(run: Run, network: Network, student: Network) -> list[Phase]:
    """`network` has layers of the student's, which may get its weights in an earlier phase."""
    temperature, spec = run.settings.temperature, student.top.spec
    has_features = {*spec.layer_names} - {*network.inheritance.copied} == {HEAD}
    can_play = has_features and matching_actions(spec.actions, run.task.actions)
    if not (can_play and SkillSettings.of(run.settings).keep_skill):
        return dqn_phases(run, network)
    player, name, inheritance = for_task(student, run.task), student_name(run), network.inheritance
    inheritance.copied, inheritance.head_from_logits = spec.layer_names, True
    inheritance.actions = {name: match_actions(name, spec.actions, run.task)}

    def copy_student() -> None:
        copy_layers(student.top, player.top, spec.layer_names)
        copy_policy(student.top, network.top, temperature)

    teacher = Teacher(player, run.compute, 0, temperature, features=False)
    return [Do("start-up", copy_student), *skill_keeping_phases(run, network, teacher, name)]
