"""Places on the globe and the bounding box that a model covers."""
