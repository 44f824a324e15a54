"""Reports as single HTML pages that need no script, no other file and no network."""
