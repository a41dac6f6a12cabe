"""Playback of files on the live page, with pause, seek and replay."""
