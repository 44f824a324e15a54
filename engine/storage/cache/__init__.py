"""The node-local cache, which can stand in front of any back end."""
