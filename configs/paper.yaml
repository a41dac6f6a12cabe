# Each paper's method as published. "paper" marks a value that the paper specifies; "chosen" marks a value
# that it leaves unspecified.

# Liu and Chen, Realtime Storefront Logo Recognition.
min_score: 0.02                 # paper: a fixed fraction of the crop's features; chosen: its value

features:
  descriptor: pca               # paper
  dimensions: 16                # paper
  oriented: false               # chosen, from the paper's premise that signs are upright
  contrast: 2.5                 # chosen

enrolment:
  parts: false
  trim: false                   # paper: crops are not trimmed
  views:                        # paper: tilts about both axes; chosen: the values
    size: 150
    stretches: [0.7, 1, 1.3]
    shears: [-0.3, 0, 0.3]
    rolls: []
    keypoints: 1000
  trees: 1                      # paper
  tree_per_crop: true           # paper
  lettering: false

frame:
  max_megapixels: 0.5           # chosen
  sharpen: 0.6                  # chosen
  sharpen_always: true          # paper: every frame is filtered
  keypoint_zoom: 1
  keypoints_per_megapixel: 4000 # chosen
  min_logo_chance: 0

windows:
  method: sliding               # paper: windows of the crop's shape, and no RANSAC
  leaves: 2                     # chosen
  ratio: 0.7                    # chosen
  max_distance: 0.35            # chosen

# Chu and Lin, Logo Recognition and Localization in Real-World Images by Using Visual Patterns.
search:
  method: patterns
  min_score: 0.7                # paper: the score is 1 - distance, and phi is 0.3
  keypoints: 1000               # chosen
  patterns:
    epsilon: 250                # paper, for SIFT vectors of length 512
    tables: 24                  # chosen
    hashes: 8                   # chosen
    min_share: 0.001            # paper: gamma is 0.1%
    bandwidth: 0.35             # chosen: mean shift bandwidth, as a fraction of the logo's expected size
    tau: 1.5                    # paper
    bins: 8                     # paper
    min_distance: 2             # paper
    max_distance: 30            # paper
    min_scale_ratio: 0.6        # paper
    alpha: 0.35                 # chosen

# Sharath Kumar and Ranjith, An Approach for Logo Detection and Retrieval in Documents.
documents:
  method: moments
  min_score: 0.25               # chosen: the fraction of a component's rows that must pass the threshold
  moment_share: 0.5             # paper: the threshold is 50 (per cent) of an imaginary line's moment
  dimensions: 50                # paper: its best-performing value
