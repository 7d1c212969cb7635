"""Corpora in the formats that their owners keep."""
