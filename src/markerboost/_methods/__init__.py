"""What markerboost offers, on arrays. Each method takes a `Dataset` and its contrasts."""
