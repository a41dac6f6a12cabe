"""Geotagging of records, triangulation of shop positions, GeoJSON maps and their comparison.

    EXIF, XMP, GPX, GoPro, CAMM ─ geotagger ─ records ─ survey ─ triangulation, clustering ─ GeoJSON ─ changes

Positions are `(lat, lon)` in WGS 84 degrees. Azimuths are degrees clockwise from north.
"""
