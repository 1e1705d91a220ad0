"""What scripts call to reach a card, replaced for as long as a virtual one is plugged in."""
