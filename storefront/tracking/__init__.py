"""Tracks signs across video frames, and emits their enter and leave events."""
