"""The sources of proposals: keypoints, detected regions, silhouettes and text."""
