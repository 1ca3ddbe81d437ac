"""What is known of the future: profiles, forecasts, prices and the clock."""
