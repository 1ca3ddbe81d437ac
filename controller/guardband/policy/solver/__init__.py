"""The best policy of a known process, with a certificate."""
