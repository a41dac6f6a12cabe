"""Seeded scripts that train and fit the files in `models/`. A GPU is used if there is one."""
