"""The heads that hear where speech is from, one a file."""
