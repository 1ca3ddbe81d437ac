"""What stops the plant: the latch, the trips, the guardian, and the time that a stop needs."""
