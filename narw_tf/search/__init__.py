"""Finding the sounds in recordings that are most like some examples."""
