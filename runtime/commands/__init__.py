"""The commands of the command line. They import torch only once there is a model to compile."""
