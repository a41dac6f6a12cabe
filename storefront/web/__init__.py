"""The live page and its HTTP endpoints."""
