"""A server that stands in for the providers of models, and refuses what they would refuse."""
