"""The three papers' methods as published, which `--preset paper` selects.

Liu and Chen, shop signs:          sliding_windows
Chu and Lin, photo search:         candidate_regions, visual_patterns; used by retrieval.pattern_search
Sharath Kumar and Ranjith, pages:  moments; their retrieval is retrieval.tree_search
"""
