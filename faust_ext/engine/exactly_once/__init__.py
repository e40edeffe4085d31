"""The engine's side of ``processing_guarantee="exactly_once"``. No other app runs any of it."""
