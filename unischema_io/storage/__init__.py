"""File systems, listing, the manifest and its commit."""
