"""Carved inference from the discovery and replication of a genome-wide association study."""
