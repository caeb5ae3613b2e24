"""The nested architecture, PNN(AMN) (Moosavi et al.): a progressive column beside one student of all the sources."""

from headstart.methods.parts.columns import column_beside
from headstart.methods.parts.distil import student_name, student_of_sources
from headstart.methods.parts.reinforce import reinforce
from headstart.methods.registry import method
from headstart.training.phases import Do, Phase
from headstart.training.run import Run


@method("nested", sources="some", distils=True)
def nested(run: Run) -> list[Phase]:
    student, distillation = student_of_sources(run)
    network = column_beside(run, {student_name(run): student})
    if distillation and not run.settings.random_columns:
        distillation.append(Do("distillation", lambda: network.columns[0].load_state_dict(student.top.state_dict())))
    return [*distillation, *reinforce(run, network)]
