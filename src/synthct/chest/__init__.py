"""What is particular to chest CTs: finding body and lungs, and training on their DRRs."""
