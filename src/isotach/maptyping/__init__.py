"""Map types: self-organizing maps of pressure fields, tied to the weather at stations."""
