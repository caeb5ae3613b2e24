"""The nested architecture, PNN(AMN) (Moosavi et al.): a progressive column beside one student of all the sources."""

from headstart.methods.parts import progressive_network
from headstart.methods.parts.columns import warm_start
from headstart.methods.parts.distil import student_name, student_of_sources
from headstart.methods.parts.from_student import phases_after_student
from headstart.methods.parts.mentor import SkillSettings
from headstart.methods.registry import method
from headstart.training.phases import Do, Phase
from headstart.training.run import Run


@method("nested", sources="some", settings=SkillSettings, distils=True, freezes=True)
def nested(run: Run) -> list[Phase]:
    student, distillation = student_of_sources(run)
    network = progressive_network(run, {student_name(run): student})
    if distillation and not run.settings.random_columns:
        frozen = network.columns[0]
        distillation.append(
            Do("distillation", lambda: frozen.load_state_dict(student.top.state_dict()), "freeze_student")
        )
    return [*distillation, *warm_start(run, network), *phases_after_student(run, network, student)]
