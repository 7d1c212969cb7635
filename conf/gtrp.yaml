# The demo's model on the GTRP sample: 11 minutes of real dialect speech. See local/gtrp.py.
extends: demo
