"""Stages 12 to 17: one study a file, with its plan, its work and its page."""
