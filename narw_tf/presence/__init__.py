"""Daily presence: the days and effort of each recorder, and the result that its calls give."""
