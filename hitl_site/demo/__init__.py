"""`sayso demo`: a fictional company's finance office, with live agents."""
