"""Reading tables of annotated calls, without TensorFlow."""
