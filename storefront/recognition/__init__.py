"""The recognition pipeline: from a frame and a gallery to scored detections."""
