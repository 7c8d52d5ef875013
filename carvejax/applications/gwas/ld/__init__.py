"""Linkage disequilibrium: its sources, and the clumping that they allow."""
