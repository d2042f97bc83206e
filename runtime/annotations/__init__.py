"""What a model says in `forward`: scopes, markers, blocks, loops and calls of the host."""
