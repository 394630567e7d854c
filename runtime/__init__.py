"""Models, prompts, sampling, capture, adapters, the door to the device, and the result store."""
