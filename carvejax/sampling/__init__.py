"""Sampling designs: which data the selector sees."""
