"""TorchScript and quantized models. Their graphs are replayed in Python, so that export sees plain ops."""
