"""Models for the command line: built in, from a file, or from the Hugging Face hub."""
