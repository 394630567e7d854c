"""Real optimiser steps on a LoRA: one update, or a whole run."""
