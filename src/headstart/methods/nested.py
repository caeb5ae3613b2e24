"""The nested architecture, PNN(AMN) (Moosavi et al.): a progressive column beside one student of all the sources."""

from headstart.methods.parts import dqn_phases, progressive_network
from headstart.methods.parts.columns import warm_start
from headstart.methods.parts.distil import student_name, student_of_sources
from headstart.methods.registry import method
from headstart.training.phases import Do, Phase
from headstart.training.run import Run


@method("nested", sources="some", distils=True, freezes=True)
def nested(run: Run) -> list[Phase]:
    student, distillation = student_of_sources(run)
    network = progressive_network(run, {student_name(run): student})
    if distillation and not run.settings.random_columns:
        frozen = network.columns[0]
        distillation.append(
            Do("distillation", lambda: frozen.load_state_dict(student.top.state_dict()), "freeze_student")
        )
    return [*distillation, *warm_start(run, network), *dqn_phases(run, network)]
