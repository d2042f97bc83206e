"""Design-space sweeps. The caller captures the graphs, and workers plan and price them."""
