"""How sources are judged and used: the trial, the guide, the bound on the pull, and keeping a source's skill."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from probes import TINY_MLP, Corridor, assert_twins, rows, saved_state
from test_sources import CORRIDOR, ON_CORRIDOR, WAY, knows, knows_half, score

import headstart
from headstart.envs.task import open_task
from headstart.learning.device import CPU, Compute
from headstart.learning.following import Average
from headstart.learning.learner import Outputs
from headstart.learning.mentoring import AdviceLoss, Mentored
from headstart.learning.policies import Greedy
from headstart.learning.trial import RANDOM, STUDENT, Trial
from headstart.methods.configure import Request, new_config
from headstart.methods.parts.mentor import Choice
from headstart.networks.spec import column_spec
from headstart.networks.transfer import fresh_network
from headstart.settings.schema import Settings


def judged(scores_of, longest=1000):
    """Episodes of 10 steps in four envs, until the trial ends."""
    trial, step = Trial(len(scores_of) - 1, 4, longest), 0
    scores = {player: iter(each * 1000) for player, each in (scores_of | {STUDENT: [0]}).items()}
    while trial.ended_at is None:
        index, step = step // 10 % 4, step + 10
        trial.note(index, next(scores[trial.players[index]]), step)
    return trial


@pytest.mark.parametrize(
    ("scores", "best", "beats_random", "is_quick"),
    [
        ({RANDOM: [0, 1], 0: [2, 3], 1: [8, 9]}, 1, True, True),
        ({RANDOM: [0, 1], 0: [-9, -8]}, None, False, True),
        ({RANDOM: [0], 0: [0]}, 0, False, False),
        ({RANDOM: [0, 0, 0, 1], 0: [0]}, None, False, False),  # a tie at first
    ],
)
def test_a_trial_goes_on_only_while_its_result_is_unclear(scores, best, beats_random, is_quick):
    trial = judged(scores)
    assert (trial.best, trial.beats_random, trial.rounds == 1) == (best, beats_random, is_quick)


@pytest.mark.parametrize(("env", "num_envs"), [("CartPole-v1", 8), ("ALE/Pong-v5", 4)])
def test_auto_plays_fewer_envs_where_episodes_are_long(env, num_envs):
    config, _ = new_config(Request(env=env, out=Path("unused"), sources=[lambda observation: 0]))
    assert (config.method, config.settings["num_envs"]) == ("auto", num_envs)


def test_doubt_ends_the_pull_but_does_not_promote_the_student():
    trial = judged({RANDOM: [0], 0: [10]})
    for recent, lead, is_level in (([5] * 4, 0.5, False), ([-20, 30] * 2, 0, False), ([9.5] * 4, 0.05, True)):
        trial.student_scores = recent
        assert (trial.lead(), trial.student_is_level(0)) == (pytest.approx(lead), is_level)


def test_a_weaker_student_is_seldom_promoted_by_luck_and_an_equal_one_always_is():
    def is_promoted(mean, seed, is_level):
        trial = judged({RANDOM: [0], 0: [12]})
        trial.student_scores = []
        for each in np.random.default_rng(seed).normal(mean, 4, 150):
            trial.players[0] = STUDENT
            trial.note(0, each, 0)
            if is_level(trial, 0):
                return True
        return False

    def count(mean, is_level):
        return sum(is_promoted(mean, seed, is_level) for seed in range(20))

    assert count(9, Trial.student_is_level) >= 15
    assert count(9, Trial.student_is_surely_level) <= 4
    assert count(12, Trial.student_is_surely_level) == 20


def test_a_source_that_was_unlucky_in_its_trial_plays_again_before_a_weaker_student_replaces_it():
    def promoted_at(seed):
        rng, trial = np.random.default_rng(seed), judged({RANDOM: [0], 0: [4, 12]})
        for episode in range(1_000):
            means = {0: 13, STUDENT: episode / 50}
            trial.note(episode % 4, rng.normal(means.get(trial.players[episode % 4], 0), 5), 0)
            if trial.student_is_surely_level(0):
                break
        return means[STUDENT]

    assert all(11 < promoted_at(seed) < 15 for seed in range(5))


@pytest.mark.parametrize("students", [[0, 1], [10], [30, 40]], ids=["far below", "all alike", "far above"])
def test_a_source_plays_no_more_where_its_luck_does_not_matter(students):
    trial = judged({RANDOM: [0], 0: [10]})
    trial.student_scores = []
    for each in students * 50:
        trial.players[0] = STUDENT
        trial.note(0, each, 0)
        assert trial.players[0] == STUDENT


@pytest.mark.parametrize(("awaits_promotion", "player"), [(True, 0), (False, STUDENT)])
def test_a_promoted_student_keeps_its_envs_after_a_few_bad_episodes(awaits_promotion, player):
    trial = judged({RANDOM: [0], 0: [10]})
    trial.awaits_promotion = awaits_promotion
    trial.players, trial.student_scores, trial.student_episodes = [STUDENT] * 4, [10] * 9 + [0] * 2, 100
    trial.note(0, 0, 0)
    assert trial.players[0] == player


def test_the_trial_of_a_run_knows_when_the_student_has_been_promoted(tmp_path, monkeypatch):
    waiting, note = [], Trial.note
    monkeypatch.setattr(Trial, "note", lambda self, *args: waiting.append(self.awaits_promotion) or note(self, *args))
    headstart.train(CORRIDOR, tmp_path, sources=knows, **ON_CORRIDOR | {"steps": 3_000})
    assert (waiting[0], waiting[-1]) == (True, False)


def test_doubt_about_a_source_that_will_not_play_again_does_not_bar_the_student():
    trial = judged({RANDOM: [0, 10], 0: [0, 10]}, longest=0)
    trial.student_scores = [10] * 12
    assert (trial.beats_random, trial.student_is_surely_level(0)) == (False, True)


def test_a_head_start_that_is_to_stop_at_a_score_is_evaluated_early_but_not_in_a_study(tmp_path):
    given = ON_CORRIDOR | {"steps": 400, "eval_every": 320, "eval_episodes": 1, "stop_score": 1e6}

    def steps(folder):
        return [int(row["step"]) for row in rows(folder, "evaluations.csv")][:2]

    assert steps(headstart.train(CORRIDOR, tmp_path / "run", sources=knows, **given).out) == [0, 20]
    study = {"target": "CartPole-v1", "sources": ["CartPole-v1"], "methods": ["auto"], "seeds": 1, "steps": 400}
    study |= {"source_steps": 400, "settings": {"eval_every": 320, "eval_episodes": 1, "stop_score": 1e6}}
    headstart.study(study, tmp_path / "study", jobs=1, report=False)
    assert [steps(folder) for folder in (tmp_path / "study/runs").glob("*_auto_*")] == [[0, 320]]


def test_a_few_episodes_promote_the_student_only_if_they_are_far_above_the_source():
    trial = judged({RANDOM: [0], 0: [10]})
    for scores, is_promoted in (([10] * 4, False), ([20] * 4, True), ([10] * 12, True)):
        trial.student_scores = scores
        assert trial.student_is_surely_level(0) == is_promoted
    trial.ended_at = None
    assert not trial.student_is_surely_level(0)


class PaysAtTheEnd(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.wrappers.TimeLimit(Corridor(8), 16))

    def step(self, action):
        cell, _, *rest = self.env.step(action)
        return cell, float(cell == 8), *rest


def test_a_source_that_knows_the_first_part_of_the_way_guides_to_a_rare_reward(tmp_path):
    def knows_the_start(cell):
        return WAY[cell] if cell < 6 else WAY[cell] ^ 1

    given = TINY_MLP | {"steps": 6000, "schedule_steps": 20_000, "epsilon_steps": 200, "epsilon_end": 0.2}
    # With the recipe for few states, dqn finds this reward by itself.
    given |= {"novelty_bonus": 0, "hold_steps": 0, "n_step": 5, "action_gap": 0.9, "gamma": 0.995}
    guided = headstart.train(PaysAtTheEnd, tmp_path / "guided", sources=knows_the_start, **given)
    alone = headstart.train(PaysAtTheEnd, tmp_path / "alone", **given)
    assert "guides the start" in guided.notes[1]
    assert [headstart.evaluate(run, episodes=1).mean for run in (guided, alone)] == [1, 0]


def test_a_guide_stands_down_once_the_student_beats_random_play_or_has_a_sources_weights():
    trial = judged({RANDOM: [0], 0: [0]})
    task, settings = open_task(CORRIDOR), Settings(num_envs=64)
    student = Greedy(fresh_network(column_spec(task, settings), 0), Compute(CPU, "float32", False))

    def is_guided():
        policy = Mentored(student, [student], trial, task, settings, 1)
        policy.guided_steps[:] = -1
        return policy._guided(0, np.random.default_rng(0)).any()

    assert is_guided()
    trial.student_scores = [0, 0, 1]
    assert not is_guided()
    trial.student_scores, student.network.inheritance.copied = [0], ["dense1"]
    assert not is_guided()


@pytest.mark.parametrize(
    ("copied", "from_logits", "lead"), [([], False, 0.3), (["head"], True, 0.3), (["head"], False, 0.15)]
)
def test_the_least_pull_on_a_sources_values_fades_with_the_students_episodes(copied, from_logits, lead):
    trial, task = judged({RANDOM: [0, 1], 0: [8, 9]}), open_task(CORRIDOR)
    while trial.student_episodes < 100:
        trial.note(0, 9, 0)
    student = Greedy(fresh_network(column_spec(task, Settings()), 0), Compute(CPU, "float32", False))
    student.network.inheritance.copied, student.network.inheritance.head_from_logits = copied, from_logits
    assert Mentored(student, [student], trial, task, Settings(), 100).lead(0) == lead


def test_the_pull_grows_with_the_td_error_only_up_to_a_quarter_of_the_rewards_size():
    def pull(error):
        values = torch.zeros(1, 2, requires_grad=True)
        batch = {
            "action": [0],
            "td_target": [error],
            "advice": [[0.0, 1.0]],
            "reward_squared": 16.0,
            "teacher_weight": 2,
        }
        term = AdviceLoss(None, None, torch.device("cpu"))
        loss, _ = term({name: torch.tensor(each) for name, each in batch.items()}, Outputs(values, None, 0))
        return float(torch.autograd.grad(loss, values)[0][0, 0])

    assert [pull(error) for error in (0.1, 0.5, 1e6)] == pytest.approx([0.1, 0.5, 1])


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    """One that walks the corridor, and one that has learned nothing."""
    good = headstart.train(CORRIDOR, tmp_path_factory.mktemp("good"), sources=knows, **ON_CORRIDOR)
    bad = headstart.train(CORRIDOR, tmp_path_factory.mktemp("bad"), **ON_CORRIDOR | {"steps": 20, "learning_rate": 0})
    return good, bad


@pytest.mark.parametrize("method", ["auto", "finetune", "progressive"])
def test_an_agent_keeps_its_sources_skill_however_the_learner_fares(tmp_path, agents, method):
    wild = ON_CORRIDOR | {"sources": agents[0], "learning_rate": 3, "eval_episodes": 1, "eval_every": 20}
    kept = headstart.train(CORRIDOR, tmp_path / "kept", method=method, **wild)
    plain = headstart.train(CORRIDOR, tmp_path / "plain", method="finetune", keep_skill=False, **wild)
    assert min(row["score"] for row in rows(plain, "evaluations.csv")) < 4
    assert np.mean([row["score"] == 8 for row in rows(kept, "evaluations.csv")]) > 0.9


@pytest.mark.parametrize(
    ("scores", "is_ahead"), [([10.9] * 12, False), ([11.1] * 12, True), ([50] * 12 + [10] * 12, False)]
)
def test_a_student_is_ahead_by_a_tenth_of_the_sources_gain(scores, is_ahead):
    trial = judged({RANDOM: [0], 0: [10]})
    trial.student_scores = scores
    assert trial.student_is_ahead(0) == is_ahead


@pytest.mark.parametrize(("has_weights", "is_ahead"), [(True, False), (True, True), (False, False)])
def test_a_slump_that_no_score_shows_yet_reaches_the_agent_only_from_a_learner_that_is_climbing(
    tmp_path, agents, monkeypatch, has_weights, is_ahead
):
    source = agents[0] if has_weights else knows
    assert score(headstart.train(CORRIDOR, tmp_path, sources=source, average_steps=40, **ON_CORRIDOR)) == 8
    good = [each.detach() for each in headstart.load(tmp_path).network.top.parameters()]

    def slump(self, steps):
        for ours, theirs in zip(self.column.parameters(), good, strict=True):
            ours.copy_(-theirs)

    monkeypatch.setattr(Average, "add", slump)
    monkeypatch.setattr(Trial, "student_is_level", lambda *_: True)
    monkeypatch.setattr(Trial, "student_is_ahead", lambda *_: is_ahead)
    run = headstart.train(CORRIDOR, tmp_path, steps=680, sources=source)
    assert (score(run) == 8) == (has_weights and not is_ahead)


def test_the_best_agent_gives_its_weights_and_the_run_resumes_exactly(tmp_path, agents):
    given = ON_CORRIDOR | {"sources": agents[::-1], "eval_episodes": 1}
    straight = headstart.train(CORRIDOR, tmp_path / "straight", **given)
    assert straight.notes[1].startswith(f"{agents[0].out} gives the agent its weights")
    assert (straight.score, saved_state(straight)["choice"]["start"]) == (8, 1)
    for stop in (5, 10, 100, None):
        split = headstart.train(CORRIDOR, tmp_path / "split", callback=lambda e, n=stop: not n or e.step < n, **given)
    assert_twins(straight, split)


@pytest.mark.parametrize(("most_states", "share"), [(10_000, 1), (1, 1 / 3)])
def test_a_teachers_weights_learn_at_the_full_rate_only_on_a_task_of_few_states(
    tmp_path, agents, monkeypatch, most_states, share
):
    rates, schedule = [], Choice.schedule
    monkeypatch.setattr("headstart.methods.parts.mentor.MOST_STATES", most_states)
    monkeypatch.setattr(Choice, "schedule", lambda *args: rates.append(schedule(*args)) or rates[-1])
    given = ON_CORRIDOR | {"steps": 200, "learning_rate": 0.003, "learning_rate_end_ratio": 1}
    headstart.train(CORRIDOR, tmp_path, sources=agents[0], **given)
    assert rates[-1]["learning_rate"] == pytest.approx(0.003 * share)


def test_a_better_rule_teaches_and_a_good_agents_weights_stay(tmp_path):
    half = headstart.train(CORRIDOR, tmp_path / "half", sources=knows_half, **ON_CORRIDOR | {"steps": 200})
    run = headstart.train(
        CORRIDOR, tmp_path / "run", sources=[half, knows], **ON_CORRIDOR | {"steps": 1500, "epsilon_end": 0.01}
    )
    assert run.notes[1].startswith(f"{half.out} gives the agent its weights, and test_sources:knows teaches")
    assert (score(half) < 8, score(run)) == (True, 8)


def test_a_network_that_does_not_fit_is_the_agent_until_the_learner_plays_as_well(tmp_path, agents):
    student = headstart.distill([agents[0]], tmp_path / "student", **TINY_MLP | {"steps": 1500})
    given = ON_CORRIDOR | {"sources": student, "steps": 1200, "eval_episodes": 1, "eval_every": 40}
    stuck = headstart.train(CORRIDOR, tmp_path / "stuck", **given | {"learning_rate": 0})
    assert stuck.notes[-1].endswith("as good as its source, so the agent is still a copy of that.")
    assert np.array_equal(*(headstart.load(run).q_values(3) for run in (stuck, student)))

    straight = headstart.train(CORRIDOR, tmp_path / "straight", **given)
    assert {row["score"] for row in rows(straight, "evaluations.csv")} == {8}
    assert (headstart.load(straight).network.top.spec.outputs, len(straight.notes)) == ("values", 2)
    for stop in (5, 100, None):
        split = headstart.train(CORRIDOR, tmp_path / "split", callback=lambda e, n=stop: not n or e.step < n, **given)
    assert_twins(straight, split)


def test_an_imitation_of_a_rule_is_the_agent_until_the_learner_has_had_its_chance(tmp_path):
    given = ON_CORRIDOR | {"sources": knows, "learning_rate": 0, "teacher_steps": 500}
    early = headstart.train(CORRIDOR, tmp_path, **given | {"steps": 400})
    assert (score(early), early.notes[-1].endswith("still an imitation of that.")) == (8, True)
    late = headstart.train(CORRIDOR, tmp_path, steps=600, sources=knows)
    assert (score(late) < 8, len(late.notes)) == (True, 2)
