"""Labelled clips, from the user's data to the batches that a model trains on.

`sources` sorts the data into `folders`, `databases` and `annotated` recordings (see `placement`),
and lists their possible clips in one `catalogue`. `splits` gives each a side, with no `leaks`.
`selection` reads those that are needed as a `clip_set`, for `batches` and `augmentation`. Before
all that, `survey` looks at a few clips to find the sound's band and length.
"""
