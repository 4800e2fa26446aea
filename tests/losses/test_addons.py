import json
from pathlib import Path

import numpy as np
import pytest

from narw_tf import losses

RECORD = json.loads((Path(__file__).parents[1] / "oracle/addons_values.json").read_text())


@pytest.mark.parametrize("batch", RECORD["batches"])
def test_values_equal_tensorflow_addons_with_zero_for_its_nan(batch):
    case = RECORD["batches"][batch]
    labels, embeddings = np.array(case["labels"]), np.array(case["embeddings"], "float32")
    for (name, options), value in zip(RECORD["losses"], case["values"], strict=True):
        ours = float(getattr(losses, name)(**options)(labels, embeddings))
        assert ours == pytest.approx(value or 0, abs=1e-5), (name, options)


def test_arguments_come_in_the_order_of_tensorflow_addons():
    semi_hard = losses.TripletSemiHardLoss(0.2, "angular", "a").get_config()
    hard = losses.TripletHardLoss(0.2, True, "angular", "a").get_config()
    assert {"margin": 0.2, "distance_metric": "angular", "name": "a"}.items() <= semi_hard.items()
    assert hard == {**semi_hard, "soft": True}
