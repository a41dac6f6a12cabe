"""Recognition of the shop names that match no enrolled brand."""
