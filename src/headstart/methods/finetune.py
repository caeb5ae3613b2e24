"""Fine-tuning: start from a source's weights, and keep what they can do while learning the rest."""

from headstart.methods.parts import architecture_of, dqn_phases, inherit
from headstart.methods.parts.mentor import SkillSettings, Start, mentored_phases
from headstart.methods.registry import method
from headstart.training.phases import Phase
from headstart.training.run import Run


class FinetuneSettings(SkillSettings):
    presets = SkillSettings.presets | {("fast", "atari"): {"keep_skill": True}}


@method("finetune", sources="one", defaults=architecture_of, settings=FinetuneSettings)
def finetune(run: Run) -> list[Phase]:
    (source,) = run.sources
    network, copy_weights = inherit(run, source.name, source.network)
    has_skill = len(network.inheritance.copied) == len(network.top.spec.layer_names)
    if not (has_skill and SkillSettings.of(run.settings).keep_skill):
        return [copy_weights, *dqn_phases(run, network)]
    inherited, copy_weights = inherit(run, source.name, source.network)
    teacher, _ = source.policy(run.task, run.compute, run.settings.temperature)
    starts = dict.fromkeys((0, None), Start(inherited, inherited))
    return [copy_weights, *mentored_phases(run, network, [teacher], starts)]
