"""Selection procedures, and the events that describe their output."""
