"""From a baked graph to the tensor program that every language prints."""
