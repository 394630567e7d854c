"""From a prompt to new tokens or an embedding."""
