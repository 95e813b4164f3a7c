"""What an MR shows, and whether its CT is one that anatomy allows."""
