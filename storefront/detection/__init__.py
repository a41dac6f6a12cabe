"""Brand-independent detection and embedding of text lines, emblems and silhouettes."""
