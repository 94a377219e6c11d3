"""The component model: configs, slots, seeds and trained state."""
