"""Typed, frozen, validated settings and the presets. No torch."""
