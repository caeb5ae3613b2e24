"""Agents in and out of other formats: Stable-Baselines3, ONNX and video."""
