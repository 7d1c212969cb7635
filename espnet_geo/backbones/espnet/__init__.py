"""The two families that are built from ESPnet's layers: stock and cascaded."""
