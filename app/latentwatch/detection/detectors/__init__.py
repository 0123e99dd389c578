"""The parts that detectors are made of. Each looks for one kind of change."""
