"""Whole recordings to files that their owners can correct."""
