"""The grids of the study, their results, and the page that is made from those."""
