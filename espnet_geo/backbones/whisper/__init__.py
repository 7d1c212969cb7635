"""Whisper, from the checkpoints of transformers."""
