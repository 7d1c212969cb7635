"""Places on the globe and the map that a model covers."""
