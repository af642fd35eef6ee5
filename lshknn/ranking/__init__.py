"""From the nearest items to the hits that a shop shows: tastes, groups, boosts, fusion and variety, for any engine."""
