"""The speech recognisers that get adapted."""
