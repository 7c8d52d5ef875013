"""The winning arms of two-stage experiments, and their lift over a control."""
