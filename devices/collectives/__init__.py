"""Communication between the cards of a system."""
