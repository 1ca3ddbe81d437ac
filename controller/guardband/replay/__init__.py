"""Reading a run back: recomputed, changed, summarised or exported."""
