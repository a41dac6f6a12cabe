# Higher resolution and more proposals. It uses the same database index as balanced.

frame:
  min_megapixels: 0.55
  enlarge: 1.35
  max_megapixels: 4.2
  keypoint_zoom: 0.8
  keypoints_per_megapixel: 7000
  min_part_chance: 0.1
  closer_everywhere: true

windows:
  leaves: 8
  candidates: 6
  passes: 2
  min_votes: 0.7
  parts: 12
  silhouettes: 6
  min_cosine: 0.54

lettering:
  read: 24
  doubt: 0.01

search:
  megapixels: 1.0
  keypoints: 1200
  shortlist: 80
  expansions: 4
