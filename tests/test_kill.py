from benchmarks.stress import stress


def test_runs_that_are_killed_equal_their_unbroken_twins(tmp_path):
    assert stress(tmp_path, ["CartPole-v1"], ["iterative-practice", "nested"], kills=6, seed=0) == 6
