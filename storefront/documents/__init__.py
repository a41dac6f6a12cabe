"""Detection and identification of logos on scanned pages."""
