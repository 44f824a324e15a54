"""Checking a dataset."""
