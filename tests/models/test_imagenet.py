import huggingface_hub
import keras
import numpy as np
import pytest
import safetensors.numpy

from narw_tf import InputError, RunConfig
from narw_tf.models.backbones import PLAIN_LAYERS, resnet18_backbone, resnet18_of_images
from narw_tf.models.imagenet import read_imagenet_weights
from narw_tf.models.kernels import CPU_TRAINING_LAYERS
from narw_tf.run.plan import make_plan
from narw_tf.run.trainer import Trainer


def random_timm_checkpoint():
    rng, shapes, inputs = np.random.default_rng(0), {("conv1", "bn1"): (64, 3, 7, 7)}, 64
    for stage, width in enumerate((64, 128, 256, 512), start=1):
        for block in (f"layer{stage}.0", f"layer{stage}.1"):
            shapes[f"{block}.conv1", f"{block}.bn1"] = (width, inputs, 3, 3)
            shapes[f"{block}.conv2", f"{block}.bn2"] = (width, width, 3, 3)
            if inputs != width:
                shapes[f"{block}.downsample.0", f"{block}.downsample.1"] = (width, inputs, 1, 1)
            inputs = width
    tensors = {}
    for (conv, norm), shape in shapes.items():
        tensors[f"{conv}.weight"] = rng.random(shape, "float32")
        for part in ("weight", "bias", "running_mean", "running_var"):
            tensors[f"{norm}.{part}"] = rng.random(shape[0], "float32")
    return tensors


def test_weights_from_a_folder_reach_every_layer_of_the_backbone(tmp_path, clips_folder):
    tensors = random_timm_checkpoint()
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    weights = read_imagenet_weights(str(tmp_path))
    network = Trainer(make_plan(RunConfig(data=clips_folder, init="imagenet")), weights).network
    assert {layer.name for layer in network.layers if layer.weights} == {*weights, "probabilities"}
    stem = network.get_layer("stem_conv").get_weights()[0]
    assert stem[1, 2, 0, 5] == pytest.approx(tensors["conv1.weight"][5, :, 1, 2].sum())
    variance = network.get_layer("stage3_block0_shortcut_norm").moving_variance
    np.testing.assert_array_equal(variance, tensors["layer4.0.downsample.1.running_var"])


@pytest.mark.slow
def test_the_public_backbone_has_the_weights_and_saves_within_a_users_model(tmp_path):
    tensors = {name: array / 100 for name, array in random_timm_checkpoint().items()}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    backbone = resnet18_backbone(500, weights=tmp_path)
    kernel = backbone.get_layer("stage3_block1_second_conv").kernel
    np.testing.assert_array_equal(kernel, tensors["layer4.1.conv2.weight"].transpose(2, 3, 1, 0))
    assert {weight.name for weight in backbone.trainable_weights} == {"kernel"}
    model = keras.Sequential([backbone, keras.layers.Dense(3)])
    waveforms = np.random.default_rng(0).normal(size=(2, 500))
    outputs = model(waveforms)
    model.save(tmp_path / "mine.keras")
    assert np.isfinite(outputs).all()
    np.testing.assert_array_equal(
        keras.saving.load_model(tmp_path / "mine.keras")(waveforms), outputs
    )


def test_a_deeper_resnet_is_refused(tmp_path):
    tensors = {**random_timm_checkpoint(), "layer1.2.bn1.running_mean": np.zeros(64, "float32")}
    safetensors.numpy.save_file(tensors, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=r"not a ResNet-18.*layer1\.2"):
        read_imagenet_weights(str(tmp_path))


def test_weights_that_cannot_be_had_are_an_error(tmp_path, monkeypatch):
    def offline(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    (tmp_path / "model.safetensors").write_text("cut off")
    for source in ("microsoft/resnet-18", tmp_path, tmp_path / "missing"):
        with pytest.raises(InputError, match="--imagenet_weights=FOLDER"):
            read_imagenet_weights(str(source))


@pytest.mark.torch
@pytest.mark.parametrize("kit", [PLAIN_LAYERS, CPU_TRAINING_LAYERS])
@pytest.mark.parametrize("frames", [63, 94])
def test_features_equal_the_pytorch_original(kit, frames):
    import torch
    import transformers

    images = np.random.default_rng(0).normal(size=(2, frames, 129, 1)).astype("float32")
    original = transformers.ResNetModel.from_pretrained("microsoft/resnet-18").eval()
    with torch.no_grad():
        grey = torch.from_numpy(images).permute(0, 3, 1, 2).repeat(1, 3, 1, 1)
        expected = original(grey).last_hidden_state.permute(0, 2, 3, 1).numpy()

    inputs = keras.Input(images.shape[1:])
    pooled = keras.Model(inputs, resnet18_of_images(inputs, kit, "features"))
    port = keras.Model(inputs, pooled.get_layer("features").input)
    for name, weights in read_imagenet_weights("microsoft/resnet-18").items():
        port.get_layer(name).set_weights(weights)
    difference = np.abs(port(images).numpy() - expected).max()
    print(f"largest difference {difference:.1e}")
    assert difference < 1e-4
