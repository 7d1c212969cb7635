"""Adapters and the coordinate head, independent of any backbone."""
