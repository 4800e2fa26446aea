"""Train with your own loss and backbone: python own_model.py CLIPS OUTPUT_DIR"""

import sys

import keras
from keras import layers, ops

import narw_tf


def focal_loss(labels, probabilities):
    errors = keras.losses.sparse_categorical_crossentropy(labels, probabilities)
    return ops.square(1 - ops.exp(-errors)) * errors


backbone = keras.Sequential(
    [
        narw_tf.layers.Spectrogram(),
        narw_tf.layers.Standardize(),
        layers.Conv1D(32, 5, activation="relu"),
        layers.GlobalMaxPooling1D(),
    ]
)
stop = keras.callbacks.EarlyStopping("val_f1", mode="max", patience=1)
config = narw_tf.RunConfig(data=sys.argv[1], output_dir=sys.argv[2], scenario="balanced_scratch")
result = narw_tf.train(config, loss=focal_loss, backbone=backbone, callbacks=[stop])
print(result.metrics["f1"])
