"""From a recording to a model, its noise and a scenario."""
