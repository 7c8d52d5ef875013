"""The pure functions from data to a selection event and its intervals."""
