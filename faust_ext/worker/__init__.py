"""What the layers of one worker share: its state, its faults, and the ports for output."""
