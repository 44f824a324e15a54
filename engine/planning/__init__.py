"""Turning options into a plan: what is looked up on the hosts and the storage, preflight, and the rules."""
