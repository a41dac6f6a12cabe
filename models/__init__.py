"""Fitted bases and weights."""
