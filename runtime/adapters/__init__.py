"""LoRA adapters: their hooks, their files, and finding the ones that a request names."""
