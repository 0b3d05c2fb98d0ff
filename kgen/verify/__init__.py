"""Test data and the comparison with the reference, for the tuner and for users alike."""
