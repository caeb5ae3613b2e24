"""Encoders as lists of layers, by name or written out as `conv:32:8:4,dense:512`."""

import re
from typing import Literal

from headstart.errors import unknown
from headstart.storage import Frozen

ENCODERS = {
    "nature": "conv:32:8:4,conv:64:4:2,conv:64:3:1,dense:512",
    "slim": "conv:32:8:4,conv:64:4:2,conv:32:3:1,dense:256",
    "light": "conv:16:4:4,conv:32:4:2,dense:128",
    "tiles": "conv:32:1:1,conv:32:3:1,dense:128",
    "small": "conv:16:3:1:1,conv:32:3:2:1,dense:128",
    "cells": "conv:16:1:1,conv:32:3:2,dense:128",
    "shallow": "conv:16:3:1,dense:128",
    "mlp": "dense:128,dense:128",
}
MOST_LAYERS = 100
_COUNT = r":([1-9]\d{0,4})"
_LAYER = re.compile(rf"conv{_COUNT}{_COUNT}{_COUNT}(?::(\d))?|dense{_COUNT}")


class LayerSpec(Frozen):
    name: str
    kind: Literal["conv", "dense", "module"]
    module: str | None = None  # `module:Class`, if it is the user's own
    width: int
    kernel: int = 1
    stride: int = 1
    padding: int = 0


def describe_encoder(layers: tuple[LayerSpec, ...]) -> str:
    """The inverse of `parse_encoder`."""
    if layers[0].module:
        return layers[0].module
    written = ",".join(
        f"conv:{layer.width}:{layer.kernel}:{layer.stride}:{layer.padding}".removesuffix(":0")
        if layer.kind == "conv"
        else f"dense:{layer.width}"
        for layer in layers
    )
    return next((name for name, text in ENCODERS.items() if text == written), written)


def is_user_encoder(encoder: str) -> bool:
    return (
        ":" in encoder and not re.match(r"\s*(conv|dense)\s*:", encoder) and bool(re.match(r"[\w.-]+:[^\W\d]", encoder))
    )


def parse_encoder(encoder: str) -> tuple[LayerSpec, ...]:
    """The hidden layers, named conv1, conv2, ..., dense1, ..."""
    if ":" not in encoder and encoder not in ENCODERS:
        raise unknown("encoder", encoder, ENCODERS)
    layers: list[LayerSpec] = []
    if len(texts := ENCODERS.get(encoder, encoder).replace(" ", "").split(",")) > MOST_LAYERS:
        raise ValueError(f"it has {len(texts):,} layers, and the limit is {MOST_LAYERS}")
    for text in texts:
        if not (match := _LAYER.fullmatch(text)):
            raise ValueError(f"{text!r} is neither conv:CHANNELS:KERNEL:STRIDE[:PADDING] nor dense:UNITS")
        kind = text.partition(":")[0]
        name = f"{kind}{1 + sum(layer.kind == kind for layer in layers)}"
        sizes = zip(("width", "kernel", "stride", "padding"), filter(None, match.groups()), strict=False)
        layers.append(LayerSpec.model_validate({"name": name, "kind": kind, **dict(sizes)}))
    kinds = [layer.kind for layer in layers]
    if kinds != sorted(kinds) or kinds[-1] != "dense":
        raise ValueError("list any conv layers first, then at least one dense layer")
    return tuple(layers)
