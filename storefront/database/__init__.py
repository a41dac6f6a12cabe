"""The brand database: its file format, and building, editing and exporting it."""
