"""Language models over a backbone's tokens, which the search adds to its scores."""
