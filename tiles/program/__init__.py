"""`Program`, the only thing that the machine runs, and all that it is made of."""
