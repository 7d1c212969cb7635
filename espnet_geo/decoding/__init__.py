"""The search and the two-pass recogniser."""
