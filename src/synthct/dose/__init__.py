"""The same beams on a real and a synthetic CT."""
