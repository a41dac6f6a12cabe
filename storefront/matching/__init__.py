"""Descriptor matching: approximate nearest-neighbor search and pose voting."""
