"""Output formats: annotated images, JSON Lines, CSV, COCO, GeoJSON, HTML reports and MQTT."""
