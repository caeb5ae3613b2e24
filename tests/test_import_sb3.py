"""Real Stable-Baselines3 models, imported."""

import base64
import copy
import io
import json
import pickle
import subprocess
import sys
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


def saved(folder, env="CartPole-v1", policy="MlpPolicy", stack=1, wrap=lambda vec: vec, **options):
    vec = DummyVecEnv([lambda: made(env)])
    vec = wrap(VecFrameStack(vec, stack) if stack > 1 else vec)
    model = sb3.DQN(policy, vec, buffer_size=2, seed=0, device="cpu", policy_kwargs=options)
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


def normalising_cart_pole():
    return gym.wrappers.NormalizeObservation(gym.make("CartPole-v1"))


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
    "unbounded.*rescaled": ("CartPole-v1", {"env": normalising_cart_pole}),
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
    sb3.PPO("MlpPolicy", "CartPole-v1", device="cpu").save(tmp_path / "ppo.zip")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "ppo.zip").read_bytes()[:500])
    for name, cause in {"ppo.zip": "Only DQN", "cut.zip": "damaged", "absent.zip": "Cannot read"}.items():
        with pytest.raises(UsageError, match=cause):
            headstart.import_sb3(tmp_path / name, "CartPole-v1", tmp_path / "out")


def test_saved_vec_normalize_statistics_are_noticed(tmp_path):
    model, file = saved(tmp_path, wrap=VecNormalize)
    model.get_env().save(tmp_path / "vec_normalize.pkl")
    with pytest.raises(UsageError, match="VecNormalize"):
        headstart.import_sb3(file, "CartPole-v1", tmp_path / "out")


class MakesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def with_member(file, name, content):
    with zipfile.ZipFile(file) as archive:
        members = {each: archive.read(each) for each in archive.namelist()} | {name: content}
    with zipfile.ZipFile(file, "w") as archive:
        for each, data in members.items():
            archive.writestr(each, data)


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
    _, file = saved(tmp_path)
    marker = tmp_path / "marker"
    with zipfile.ZipFile(file) as archive:
        fields = json.loads(archive.read("data"))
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
