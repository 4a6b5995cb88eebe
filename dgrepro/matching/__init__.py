"""Who pairs with whom: neighbour search, balanced batches and match tables."""
