"""Builds the buffers and steps that the plans describe. It chooses nothing."""
