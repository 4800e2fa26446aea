"""Reading tables of annotated calls, without TensorFlow.

A file becomes rows of text (`sheets`), a `table` of cells (`layout`), and then times and labels
(`parsing`, by the tools' `formats`). `placing` matches those to recordings. `reading` does it all.
"""
