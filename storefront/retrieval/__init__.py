"""Indexing of photos or document pages, and search for a logo in an index."""
