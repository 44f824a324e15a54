"""Stored runs: our run folders with their journals and results, and the result folders of mlpstorage and DLIO."""
