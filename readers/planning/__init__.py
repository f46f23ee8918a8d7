"""Who reads which rows when, and how that is saved. Nothing here does I/O or starts a thread."""
