# Fewer proposals, and OCR without PP-OCR. It uses the same database index as balanced.

frame:
  cuts: 1
  finder_zoom: 0.8
  keypoints_per_megapixel: 3500

windows:
  candidates: 2
  min_votes: 1.8
  parts: 3
  silhouettes: 0
  min_cosine: 0.68

lettering:
  skim: 130
  read: 0
  read_for_names: 0
