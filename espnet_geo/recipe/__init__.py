"""The numbered stages and their completion records."""
