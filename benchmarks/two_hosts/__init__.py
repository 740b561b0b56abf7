"""What a second host gains, over a fast link and over a slow one."""
