"""Finding the training clips that hold audio of the test clips, however their files are named."""

import numpy as np
import pandas as pd

from narw_tf.data.candidates import RECORDING_SPACING, Kind, Mask, overlaps
from narw_tf.data.catalogue import Catalogue


def shares_audio(pool: pd.DataFrame, test: pd.DataFrame, catalogue: Catalogue) -> Mask:
    """Which rows of `pool` overlap a row of `test`."""
    test, samples = test[test["recording"] != ""], catalogue.clip_samples
    is_namesake = test["moment"].isin(_namesakes(pool, test, catalogue))
    test = test[~(is_namesake & (test["kind"] == Kind.DATABASE))]
    # A database's folders and suffixes need not be those on disk, so there a name is enough.
    from_database = (pool["kind"] == Kind.DATABASE).to_numpy()
    return np.asarray(
        _overlap(pool, test, "moment", samples)
        | _overlap(pool, test[test["kind"] == Kind.DATABASE], "stem", samples)
        | (_overlap(pool, test, "stem", samples) & from_database)
    )


def _overlap(pool: pd.DataFrame, test: pd.DataFrame, key: str, samples: int) -> Mask:
    both = pd.concat([pool, test])
    places = pd.factorize(both[key])[0] * RECORDING_SPACING + both["start"].to_numpy()
    ours, theirs = places[: len(pool)], places[len(pool) :]
    return overlaps(ours, samples, theirs, theirs + samples)


def _namesakes(pool: pd.DataFrame, test: pd.DataFrame, catalogue: Catalogue) -> list[str]:
    """A database made from clip files may use one name for different sounds in train and test."""
    place = ["moment", "start"]
    ours, theirs = (
        rows[rows["kind"] == Kind.DATABASE].drop_duplicates([*place, "label"]).reset_index()
        for rows in (pool, test)
    )
    twins = ours.merge(theirs, on=place)
    # One pair decides for a name. A pair of one class is the likeliest to be one sound.
    twins = twins.assign(differs=twins["label_x"] != twins["label_y"])
    twins = twins.sort_values("differs", kind="stable").drop_duplicates("moment")
    ones, others = (catalogue.read(catalogue.rows.loc[twins[c]]) for c in ("index_x", "index_y"))
    return [
        moment
        for moment, one, other in zip(twins["moment"], ones, others, strict=True)
        if not np.allclose(one, other, atol=0.1 * one.std())
    ]
