# The default preset. The other presets and a user's config file override only the keys that they list.
# A change under `features` or `enrolment` invalidates a database's index, which is then rebuilt.

min_score: 0.5                  # the threshold for reporting a detection

features:
  descriptor: network           # or pca, for PCA-SIFT
  dimensions: 32
  oriented: false               # signs are upright, and upright patches are more discriminative
  contrast: 1.2                 # minimum keypoint response, in gray levels

enrolment:
  trim: true                    # locate the logo within a loose crop
  parts: true                   # compute an embedding for each of the logo's text lines and emblems
  views:                        # affine views that are synthesized from each crop
    size: 90                    # pixels: the square root of the logo's area
    stretches: [0.55, 0.8, 1.2] # horizontal scale factors, for signs viewed from the side
    shears: [-0.4, 0, 0.4]      # slopes, for signs viewed from the side and from below
    rolls: [-90, 90]            # in-plane rotations, in degrees
    keypoints: 500              # maximum for each crop
  trees: 2                      # k-d trees in each forest
  tree_per_crop: false          # one forest for each crop, instead of one for all crops
  lettering: true               # run OCR on crops and on frames

frame:
  min_megapixels: 0.3           # a smaller image is upscaled to this size, by a factor of at most 2
  emblem_megapixels: 0.75       # minimum size for a photo, if some brand has only an emblem
  max_megapixels: 2.1           # a larger image is searched at this size, and verified at full resolution
  enlarge: 1                    # minimum scale factor for every image, limited by max_megapixels
  sharpen: 0.6                  # strength of the high-pass filter
  sharpen_always: false         # if false, the strength is proportional to the measured blur
  finder_zoom: 1                # scale of the text and emblem detector's input; OCR uses the original image
  keypoint_zoom: 0.5            # scale for keypoint detection; the text and emblem detector covers small signs
  min_keypoint_megapixels: 0.075  # keypoint_zoom does not reduce an image below this size
  keypoints_per_megapixel: 5500
  min_logo_chance: 0.25         # keypoints with a lower logo probability from the descriptor are not matched
  min_part_chance: 0.2          # keypoints with a lower text or emblem probability get no descriptor
  cuts: 3                       # number of binarization thresholds for decoding text lines
  closer_zoom: 2.5              # relative scale of the tiles that cover small text in a downscaled photo
  closer_megapixels: 3          # maximum total size of those tiles, after scaling
  closer_everywhere: false      # tile the entire photo at full resolution instead

windows:                        # proposals
  method: votes                 # or the paper's methods: sliding (windows) or whole_frame (no windows)
  leaves: 5                     # k-d tree leaves that are searched for each keypoint
  ratio: 0.7                    # ratio test threshold, for sliding and whole_frame
  max_distance: 0.35            # maximum distance between unit descriptors, for sliding and whole_frame
  candidates: 4                 # proposals from each source in 0.3 megapixels; more in a larger frame
  passes: 2                     # iterations of aligning a proposal to its crop
  min_votes: 1.1                # a proposal with fewer votes is not verified
  parts: 6                      # text lines, and as many emblems, matched by embedding in 0.3 megapixels
  silhouettes: 5                # maximum proposals from silhouettes, if some brand has only an emblem
  min_cosine: 0.6               # minimum cosine similarity to a crop's region for a proposal

lettering:                      # OCR; the budgets are in characters per megapixel
  skim: 600                     # budget of the fast text recognizer
  read: 30                      # budget of PP-OCR, which is many times slower
  read_for_names: 55            # its budget if some brand has no crop; fainter lines then qualify too
  doubt: 0.035                  # PP-OCR re-reads a detection if doubt < score < 1 - 4 * doubt
  curious: true                 # also re-read prominent low-confidence lines that match no name

tracking:
  search_interval: 0.2          # seconds between full searches; signs are tracked in between
  leave_after: 1.5              # timeout in seconds, after which an undetected sign gets a leave event

search:
  method: verified              # or patterns, the paper's method
  min_score: 0.5
  megapixels: 0.7               # a larger photo is indexed at this size
  keypoints: 450                # maximum for each photo
  views:                        # affine views of the query, as under enrolment
    size: 110
    stretches: [0.6, 1, 1.5]
    shears: [-0.4, 0, 0.4]
    rolls: [20, 40, 65, 90, 112, 135, 158, 180, 202, 225, 248, 270, 295, 320, 340]
    keypoints: 4000
  shortlist: 24                 # photos verified for each query; more in a large collection, and while they match
  expansions: 1                 # high-confidence hits that are used for query expansion
  patterns:                     # see paper.yaml
    epsilon: 250
    tables: 24
    hashes: 8
    min_share: 0.001
    bandwidth: 0.35
    tau: 1.5
    bins: 8
    min_distance: 2
    max_distance: 30
    min_scale_ratio: 0.6
    alpha: 0.35

documents:
  method: network               # or moments, the paper's method
  min_score: 0.5
  moment_share: 0.5             # see paper.yaml
  dimensions: 50
