"""Quadrilaterals, homographies, overlap measures and image warping."""
