"""Chooses how to split each op over the tiles. Plans are plain data; `lowering` builds them."""
