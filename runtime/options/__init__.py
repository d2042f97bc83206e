"""Options: the chip to compile for, and how. They have PopTorch's names."""
