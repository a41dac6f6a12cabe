"""Keypoint detection and local descriptors."""
