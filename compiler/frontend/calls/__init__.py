"""A call's arguments and result: their tensors, and the Python objects around them."""
