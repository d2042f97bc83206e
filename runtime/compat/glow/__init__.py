"""Glow's ways: specification objects, and lowering of whole modules or of some of their parts."""
