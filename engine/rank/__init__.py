"""What every rank has, whatever its load: its keeper, its link to the probe, and the sync with the other ranks."""
