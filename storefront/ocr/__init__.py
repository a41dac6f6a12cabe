"""Text recognition, and matching of recognized text against a lexicon of brand names."""
