"""Tables as they come: their encoding, and committees of networks that look it up."""
