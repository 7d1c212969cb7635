"""Recordings: decoding them, voice activity detection, and Kaldi's features."""
