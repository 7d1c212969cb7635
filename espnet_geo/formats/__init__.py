"""File formats, each with its reader beside its writer."""
