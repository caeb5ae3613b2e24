"""Real Stable-Baselines3 models, imported."""

import base64
import copy
import io
import json
import pickle
import subprocess
import sys
import time
import tracemalloc
import zipfile
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn
from typer.testing import CliRunner

import headstart
from headstart import UsageError
from headstart.cli.commands import app
from headstart.networks.network import Network

sb3 = pytest.importorskip("stable_baselines3")
from stable_baselines3.common.atari_wrappers import WarpFrame  # noqa: E402
from stable_baselines3.common.torch_layers import FlattenExtractor  # noqa: E402
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize  # noqa: E402

MAZE = "headstart/Maze8-v0"
TINY = {"steps": 24, "eval_episodes": 0, "threads": 1, "num_envs": 2, "batch_size": 4, "replay_size": 100}


class Noise(gym.Env):
    """No two numbers of an observation are alike, so any wrong order shows."""

    def __init__(self, space):
        self.observation_space, self.action_space = copy.deepcopy(space), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 0.0, False, False, {}


class Doubling(FlattenExtractor):
    def forward(self, observations):
        return 2 * super().forward(observations)


def pixels(*shape):
    return partial(Noise, spaces.Box(0, 255, shape, np.uint8))


def made(env):
    return gym.make(env) if isinstance(env, str) else env()


def saved(folder, env="CartPole-v1", policy="MlpPolicy", stack=1, wrap=lambda vec: vec, steps=0, **options):
    vec = DummyVecEnv([lambda: made(env)])
    vec = wrap(VecFrameStack(vec, stack) if stack > 1 else vec)
    model = sb3.DQN(policy, vec, buffer_size=2, seed=0, device="cpu", policy_kwargs=options)
    if steps:
        model.learn(steps)
    with torch.no_grad():  # far from the target net, and large enough for a wrong input to show
        for parameter in model.q_net.parameters():
            parameter *= 2
    model.save(folder / "model.zip")
    return model, folder / "model.zip"


def their_q_values(model, observation):
    with torch.no_grad():
        return model.q_net(model.policy.obs_to_tensor(observation)[0])[0].numpy()


SAME_VALUES = {
    "mlp": ("CartPole-v1", "MlpPolicy", 1, {}),
    "stacked vectors": ("CartPole-v1", "MlpPolicy", 3, {"net_arch": [8, 16, 8], "activation_fn": nn.Tanh}),
    **{
        activation.__name__: ("CartPole-v1", "MlpPolicy", 1, {"activation_fn": activation})
        for activation in (nn.ELU, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Sigmoid)
    },
    "discrete": ("FrozenLake-v1", "MlpPolicy", 1, {}),
    "multi-discrete": (partial(Noise, spaces.MultiDiscrete([3, 12])), "MlpPolicy", 1, {}),
    "multi-binary": (partial(Noise, spaces.MultiBinary(6)), "MlpPolicy", 1, {}),
    "stacked table": (partial(Noise, spaces.Box(-1, 1, (2, 3))), "MlpPolicy", 2, {}),
    "grid of small integers": (partial(Noise, spaces.Box(-3, 7, (5, 5, 2), np.int64)), "MlpPolicy", 2, {}),
    "mlp on pixels": (pixels(6, 7, 3), "MlpPolicy", 2, {}),
    "unclear channels": (pixels(4, 4, 4), "MlpPolicy", 1, {}),
    "maze": (MAZE, "CnnPolicy", 1, {}),
    "stacked rgb": (pixels(52, 64, 3), "CnnPolicy", 2, {"net_arch": [16]}),
    "channels first": (pixels(3, 52, 45), "CnnPolicy", 2, {"features_extractor_kwargs": {"features_dim": 32}}),
    "activation unused": (pixels(44, 44, 1), "CnnPolicy", 1, {"activation_fn": nn.Tanh}),
    "raw pixels": (pixels(44, 44, 3), "CnnPolicy", 1, {"normalize_images": False}),
    "floats": (partial(Noise, spaces.Box(-1, 1, (2, 44, 44))), "CnnPolicy", 1, {"normalize_images": False}),
    "large": (pixels(100, 120, 3), "CnnPolicy", 1, {"features_extractor_kwargs": {"features_dim": 16}}),
}


@pytest.mark.parametrize("case", SAME_VALUES)
def test_q_values_are_the_models_own(tmp_path, case):
    env, policy, stack, options = SAME_VALUES[case]
    model, file = saved(tmp_path, env, policy, stack, **options)
    agent = headstart.load(headstart.import_sb3(file, env, tmp_path / "out"), env)
    ours, theirs = made(env), model.get_env()
    theirs.seed(0)
    theirs.reset()
    agent.act(ours.reset(seed=0)[0])
    for step in range(1, 5):
        observation, stacked = ours.step(1)[0], theirs.step(np.array([1]))[0]
        if step >= stack - 1:  # until then, theirs is padded with zeros
            expected = their_q_values(model, stacked)
            tolerance = 1e-4 * (255 if case == "raw pixels" else 1)  # its values are that much larger
            np.testing.assert_allclose(agent.q_values(observation), expected, atol=tolerance, rtol=0)
        agent.act(observation)


def test_atari_q_values_are_the_models_own(tmp_path):
    pytest.importorskip("cv2")
    game = "BreakoutNoFrameskip-v4"
    model, file = saved(tmp_path, lambda: WarpFrame(gym.make(game)), "CnnPolicy", 4)
    agent = headstart.load(headstart.import_sb3(file, game, tmp_path / "out"))
    stack = np.random.default_rng(0).integers(256, size=(4, 84, 84), dtype=np.uint8)
    np.testing.assert_allclose(agent.q_values(stack), their_q_values(model, stack), atol=1e-4, rtol=0)
    assert agent.action_names == ("NOOP", "FIRE", "RIGHT", "LEFT")
    assert agent.origin.eval_epsilon == 0.001


@pytest.mark.parametrize(("env", "policy", "options"), [
    ("CartPole-v1", "MlpPolicy", {"activation_fn": nn.Tanh}),
    (partial(gym.make, MAZE, max_episode_steps=10), "CnnPolicy", {}),
])  # fmt: skip
def test_an_import_is_a_source_like_any_other(tmp_path, env, policy, options):
    _, file = saved(tmp_path, env, policy, 2, **options)
    source = headstart.import_sb3(file, env, tmp_path / "source")
    assert len(headstart.evaluate(source, episodes=2, device="cpu").scores) == 2
    for method in ("progressive", "kickstart"):
        assert headstart.train(env, tmp_path / method, method=method, sources=source, **TINY).updates
    assert headstart.distill(source, tmp_path / "student", **TINY).updates
    unchanged = headstart.train(env, tmp_path / "finetune", method="finetune", sources=source, learning_rate=0, **TINY)
    observation = made(env).reset(seed=0)[0]
    expected = headstart.load(source).q_values(observation)
    np.testing.assert_allclose(headstart.load(unchanged).q_values(observation), expected, atol=1e-5)


def normalising(env="CartPole-v1"):
    return gym.wrappers.NormalizeObservation(gym.make(env))


dictionary = partial(Noise, spaces.Dict({"a": spaces.Box(0, 1, (2,))}))
REFUSED = {
    "Softplus": ("CartPole-v1", {"activation_fn": nn.Softplus}),
    "activation is functools.partial": ("CartPole-v1", {"activation_fn": partial(nn.LeakyReLU, 0.3)}),
    "extractor is .*Doubling": ("CartPole-v1", {"features_extractor_class": Doubling}),
    "no hidden layer": ("CartPole-v1", {"net_arch": []}),
    "one activation": (MAZE, {"env": MAZE, "policy": "CnnPolicy", "net_arch": [8], "activation_fn": nn.Tanh}),
    r"shape \(4,\).*vectors of 6": ("Acrobot-v1", {}),
    "2 actions.*has 3": ("MountainCar-v0", {}),
    r"Discrete\(\[16\]\).*Discrete\(64\)": ("FrozenLake8x8-v1", {"env": "FrozenLake-v1"}),
    "Dict space": (dictionary, {"env": dictionary, "policy": "MultiInputPolicy"}),
    "unbounded.*rescaled": ("CartPole-v1", {"env": normalising}),
    "last ones are outside.*rescaled": ("Acrobot-v1", {"env": partial(normalising, "Acrobot-v1"), "steps": 30}),
    "last observation is outside.*VecNormalize": (
        "MountainCar-v0",
        {"env": "MountainCar-v0", "wrap": VecNormalize, "stack": 2, "steps": 30},
    ),
    "float32.*uint8.*VecNormalize": (MAZE, {"env": MAZE, "wrap": VecNormalize}),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_honoured_is_refused(tmp_path, cause):
    env, arguments = REFUSED[cause]
    _, file = saved(tmp_path, **arguments)
    with pytest.raises(UsageError, match=cause):
        headstart.import_sb3(file, env, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_other_algorithms_and_other_files_are_refused(tmp_path):
    sb3.SAC("MlpPolicy", "Pendulum-v1", buffer_size=2, device="cpu").save(tmp_path / "sac.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "sac.zip").read_bytes()[:500])
    for name, cause in {"sac.zip": "Only those of DQN", "cut.zip": "damaged", "absent.zip": "Cannot read"}.items():
        with pytest.raises(UsageError, match=cause):
            headstart.import_sb3(tmp_path / name, "CartPole-v1", tmp_path / "out")


@pytest.mark.parametrize("steps", [0, 10])
def test_saved_vec_normalize_statistics_are_noticed(tmp_path, steps):
    model, file = saved(tmp_path, wrap=VecNormalize, steps=steps)
    model.get_env().save(tmp_path / "vec_normalize.pkl")
    with pytest.raises(UsageError, match=r"vec_normalize\.pkl suggests"):
        headstart.import_sb3(file, "CartPole-v1", tmp_path / "out")


def assert_imports_whole(model, file, env):
    agent = headstart.load(headstart.import_sb3(file, env, file.parent / "out"))
    observation = made(env).reset(seed=0)[0]
    np.testing.assert_allclose(agent.q_values(observation), their_q_values(model, observation), atol=1e-4)


def test_a_model_whose_rewards_alone_were_normalised_imports(tmp_path):
    model, file = saved(tmp_path, wrap=partial(VecNormalize, norm_obs=False), steps=10)
    model.get_env().save(tmp_path / "vec_normalize.pkl")
    assert_imports_whole(model, file, "CartPole-v1")


def unbounded(env):
    env = gym.make(env)
    return gym.wrappers.TransformObservation(env, np.copy, spaces.Box(-np.inf, np.inf, env.observation_space.shape))


@pytest.mark.parametrize("steps", [0, 10])
def test_a_model_of_the_old_gyms_unbounded_space_imports(tmp_path, caplog, steps):
    """As RL Zoo's LunarLander is saved."""
    model, file = saved(tmp_path, partial(unbounded, "Acrobot-v1"), steps=steps)
    fields = json.loads(member(file, "data"))
    space = fields["observation_space"]
    space |= {":type:": "<class 'gym.spaces.box.Box'>", "shape": space.pop("_shape")}
    with_member(file, "data", json.dumps(fields))
    assert_imports_whole(model, file, "Acrobot-v1")
    assert not caplog.messages


def test_an_env_that_has_gained_bounds_takes_a_model_that_kept_within_them(tmp_path):
    assert_imports_whole(*saved(tmp_path, partial(unbounded, "MountainCar-v0"), steps=10), "MountainCar-v0")


def test_a_stack_that_is_padded_with_zeros_is_not_outside_the_bounds(tmp_path):
    env = partial(Noise, spaces.Box(np.float32([1, 50]), np.float32([2, 60])))
    _, file = saved(tmp_path, lambda: gym.wrappers.TimeLimit(env(), 8), stack=3, steps=8)
    assert headstart.import_sb3(file, env, tmp_path / "out").frame_stack == 3


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def member(file, name):
    with zipfile.ZipFile(file) as archive:
        return archive.read(name)


def with_member(file, name, content, compression=zipfile.ZIP_DEFLATED, declared_size=None):
    with zipfile.ZipFile(file) as archive:
        members = {each: archive.read(each) for each in archive.namelist()} | {name: content}
    if isinstance(file, io.BytesIO):
        file.seek(file.truncate(0))
    with zipfile.ZipFile(file, "w", compression, compresslevel=1) as archive:
        for each, data in members.items():
            archive.writestr(each, data)
        if declared_size:
            archive.getinfo(name).file_size = declared_size


def with_inner_member(file, name, content, **options):
    inner = io.BytesIO(member(file, "policy.pth"))
    with_member(inner, f"archive/{name}", content, **options)
    with_member(file, "policy.pth", inner.getvalue())


def with_weights(file, weights):
    torch.save({f"q_net.q_net.{name}": weight for name, weight in weights.items()}, content := io.BytesIO())
    with_member(file, "policy.pth", content.getvalue())


def with_widths(file, *shapes):
    weights = {f"{2 * index}.weight": torch.zeros(shape) for index, shape in enumerate(shapes)}
    with_weights(file, weights | {name.replace("weight", "bias"): torch.zeros(len(w)) for name, w in weights.items()})


def with_many_members(file):
    with zipfile.ZipFile(inner := io.BytesIO(), "w") as archive:
        for number in range(10_001):
            archive.writestr(str(number), b"")
    with_member(file, "policy.pth", inner.getvalue())


ZEROS = 50_000_000
# A tuple of two of the same tuple, sixty deep, as a dictionary's key.
NESTED_KEY = b"}N" + b"q\x00h\x00\x86" * 60 + b"Ns."
HUGE = {
    "weights": (lambda file: with_member(file, "policy.pth", b"", declared_size=3 * 10**9), "limit of 1,000 MB"),
    "fields": (lambda file: with_member(file, "data", b"", declared_size=3 * 10**9), "limit of 64 MB"),
    "lying header": (lambda file: with_member(file, "policy.pth", bytes(ZEROS), declared_size=9), "CRC"),
    "bzip2": (lambda file: with_member(file, "data", bytes(99), zipfile.ZIP_BZIP2), "neither stored nor deflated"),
    "nested": (lambda file: with_inner_member(file, "data/0", b"", declared_size=3 * 10**9), "limit of 500 MB"),
    "nested lie": (lambda file: with_inner_member(file, "data/0", bytes(ZEROS), declared_size=1024), "CRC"),
    "index": (lambda file: with_inner_member(file, "data.pkl", b"N" * 2_000_000), "limit of 1 MB"),
    "nested key": (lambda file: with_inner_member(file, "data.pkl", NESTED_KEY), "not text"),
    "members": (with_many_members, "more than 10,000 members"),
    "strides": (lambda file: with_weights(file, {"0.weight": torch.ones(1).expand(2**31, 2**31)}), "limit of 500 MB"),
    "one storage": (lambda file: with_weights(file, dict(enumerate(torch.zeros(999, 999)))), "limit of 500 MB"),
    "widths": (lambda file: with_widths(file, (9_000, 4), (9_000, 1), (2, 1)), r"shape \(9000, 1\)"),
    "too wide": (lambda file: with_widths(file, (200_000, 4), (200_000, 1), (2, 1)), "beyond what an agent can have"),
}


@pytest.mark.parametrize("case", HUGE)
def test_a_zip_that_would_take_gigabytes_is_refused_before_it_does(tmp_path, monkeypatch, case):
    monkeypatch.delattr(Network, "from_specs")  # tracemalloc does not see what torch allocates
    _, file = saved(tmp_path)
    inflate, cause = HUGE[case]
    inflate(file)
    start = time.process_time()
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match=cause):
            headstart.import_sb3(file, "CartPole-v1", tmp_path / "out")
        assert tracemalloc.get_traced_memory()[1] < ZEROS / 2
    finally:
        tracemalloc.stop()
    assert time.process_time() - start < 5


def test_weights_that_do_not_fit_in_memory_are_refused(tmp_path, monkeypatch):
    _, file = saved(tmp_path)
    with_member(file, "policy.pth", b"", declared_size=900_000_000)
    monkeypatch.setattr("headstart.machine.usable_memory", lambda: 10**9)
    with pytest.raises(UsageError, match=r"needs 2\.7 GB of memory"):
        headstart.import_sb3(file, "CartPole-v1", tmp_path / "out")


def test_code_in_the_weights_is_refused_and_never_run(tmp_path):
    model, file = saved(tmp_path)
    marker, trapped = tmp_path / "marker", io.BytesIO()
    torch.save(model.policy.state_dict() | {"extra": MakesAFile(marker)}, trapped)
    with_member(file, "policy.pth", trapped.getvalue())
    with pytest.raises(UsageError, match="other than tensors"):
        headstart.import_sb3(file, "CartPole-v1", tmp_path / "out")
    assert not marker.exists()
    torch.load(io.BytesIO(trapped.getvalue()), weights_only=False)["extra"].close()
    assert marker.exists()  # so the trap was live


def test_code_in_the_metadata_is_never_run(tmp_path):
    _, file = saved(tmp_path, steps=5)
    marker = tmp_path / "marker"
    fields = json.loads(member(file, "data"))
    for field in fields.values():
        if isinstance(field, dict) and ":serialized:" in field:
            field[":serialized:"] = base64.b64encode(pickle.dumps(MakesAFile(marker))).decode()
    with_member(file, "data", json.dumps(fields))
    headstart.import_sb3(file, "CartPole-v1", tmp_path / "out")
    assert not marker.exists()


def test_out_is_new_or_this_same_import(tmp_path):
    _, file = saved(tmp_path)
    command = ["import", str(file), "--env", "CartPole-v1", "--json", "--out"]
    for _ in range(2):
        assert json.loads(CliRunner().invoke(app, [*command, str(tmp_path / "out")]).stdout)["parameters"] == 4610
    before = (tmp_path / "out/agent.safetensors").read_bytes()
    saved(tmp_path, activation_fn=nn.Tanh)  # the same weights, in another network
    for out, cause in ((tmp_path / "out", "another agent"), (tmp_path, "not empty")):
        result = CliRunner().invoke(app, [*command, str(out)])
        assert result.exit_code == 2
        assert cause in result.stderr
    assert (tmp_path / "out/agent.safetensors").read_bytes() == before


def test_stable_baselines3_is_not_needed(tmp_path):
    saved(tmp_path)
    without = "import sys, headstart; sys.modules['stable_baselines3'] = None; "
    script = without + "headstart.import_sb3('model.zip', 'CartPole-v1', 'out')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert headstart.load(tmp_path / "out").origin.method == "import"
