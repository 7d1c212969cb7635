"""Training of backbones, adapters and the coordinate head."""
