"""What a run will take, before it starts: its time, memory and disk, and the workers that make it fastest."""
