"""The cheapest way to the set point that keeps the margins."""
