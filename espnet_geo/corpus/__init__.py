"""Corpora: reading, checking, splitting and writing them."""
