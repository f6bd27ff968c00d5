"""Tables and structures, and the recipe that turns them into host data."""
