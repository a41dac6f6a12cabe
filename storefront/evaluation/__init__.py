"""Measurement of a database's accuracy on labeled images."""
