"""A Stable-Baselines3 DQN as a network, without Stable-Baselines3 and without running anything in its file."""
