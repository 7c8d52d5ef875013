"""Validation of arguments, and conversion of frames to numeric arrays."""
