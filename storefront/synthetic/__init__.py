"""Seeded generators of synthetic logos, signs, streets and pages, for the demo, the tests and training."""
