"""Typed settings, presets and the YAML loader."""
