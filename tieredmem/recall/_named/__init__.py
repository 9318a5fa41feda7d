"""What is found by name: entities, and the graph of their relations."""
