"""Stages 1 to 11, one a file. A step imports torch in its body, so that planning is quick."""
