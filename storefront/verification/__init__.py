"""Verification of a proposal against a template by dense, cell-wise comparison."""
