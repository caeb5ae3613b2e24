import gymnasium as gym
import torch
from tensordict.nn import TensorDictSequential
from torchrl.collectors import Collector
from torchrl.data import LazyTensorStorage, ReplayBuffer
from torchrl.envs import GymWrapper, SerialEnv
from torchrl.modules import EGreedyModule, QValueActor
from torchrl.objectives import DQNLoss, HardUpdate

from benchmarks import trial as work
from benchmarks.contenders.common import NatureCNN, emulators
from benchmarks.trial import Timing, Trial

KEPT = ("observation", "action", *(("next", key) for key in ("observation", "reward", "done", "terminated")))


def wrapped_game() -> GymWrapper:
    game = gym.wrappers.AtariPreprocessing(gym.make(f"ale_py:{work.GAME}", obs_type="grayscale"))
    game = gym.wrappers.ClipReward(gym.wrappers.FrameStackObservation(game, 4), -1, 1)
    return GymWrapper(game, categorical_action_encoding=True)


def measure(trial: Trial) -> Timing:
    if trial.tuned:
        env = GymWrapper(emulators(trial, "SameStep"), categorical_action_encoding=True)
    else:
        env = SerialEnv(trial.envs, wrapped_game)
    env.set_seed(0)
    actions = env.action_spec_unbatched.to(trial.device)
    q_network = QValueActor(NatureCNN(trial), in_keys=["observation"], spec=actions).to(trial.device)
    policy = TensorDictSequential(q_network, EGreedyModule(actions, work.EPSILON, work.EPSILON)).to(trial.device)
    loss = DQNLoss(q_network, loss_function="smooth_l1", action_space="categorical")
    loss.make_value_estimator(gamma=work.GAMMA, device=trial.device)
    target = HardUpdate(loss, value_network_update_interval=work.TARGET_SYNC_STEPS // work.STEPS_PER_UPDATE)
    parameters = list(q_network.parameters())
    adam = torch.optim.Adam(parameters, work.LEARNING_RATE, fused=trial.tuned or None)
    replay = ReplayBuffer(storage=LazyTensorStorage(work.REPLAY_SIZE, device=trial.device), batch_size=work.BATCH_SIZE)
    collector = Collector(
        env,
        policy,
        frames_per_batch=trial.steps_per_round,
        policy_device=trial.device,
        compile_policy=trial.compile,
        return_same_td=True,
        auto_register_policy_transforms=False,
    )
    rounds = iter(collector)
    objective = torch.compile(loss, dynamic=False) if trial.compile else loss

    def train(steps: int, learn: bool = True) -> int:
        taken = 0
        while taken < steps:
            taken += len(replay.extend(next(rounds).select(*KEPT).reshape(-1)))
            for _ in range(trial.steps_per_round // work.STEPS_PER_UPDATE if learn else 0):
                adam.zero_grad()
                objective(replay.sample())["loss"].backward()
                torch.nn.utils.clip_grad_norm_(parameters, work.MAX_GRAD_NORM)
                adam.step()
                target.step()
        return taken

    train(work.FILL_STEPS, learn=False)
    return work.time_peer(trial, train)
