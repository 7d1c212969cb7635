"""One file a format. Each gives text, and writes nothing itself."""
