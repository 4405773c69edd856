"""The weather at stations, matched with fields."""
