"""What is particular to MR input: preparing it, and training on MR and CT pairs."""
