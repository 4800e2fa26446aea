import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
VERSION = re.findall(r'__version__ = "(.+)"', (HERE / "narw_tf/__init__.py").read_text())[0]

# Where TensorFlow has wheels. Elsewhere, `detect`, `review` and `report` work without it.
HAS_TENSORFLOW = (
    "python_version < '3.15' and ("
    "sys_platform == 'linux' and (platform_machine == 'x86_64' or platform_machine == 'aarch64')"
    " or sys_platform == 'darwin' and platform_machine == 'arm64'"
    " or sys_platform == 'win32' and platform_machine == 'AMD64')"
)

# `make test-lowest` tests the lower bounds.
EXTRAS = {
    "dask": ["distributed>=2025.1"],
    "litert": ["ai-edge-litert>=2.1,<3"],  # 2.0.2 aborts beside TensorFlow 2.20.
    "onnx": ["onnxruntime>=1.20,<2", "tf2onnx>=1.17,<2"],
    "s3": ["s3fs>=2026.9"],
}

setup(
    name="narw_tf",
    version=VERSION,
    description="Finds North Atlantic right whale upcalls, and learns from few labelled calls",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    packages=find_packages(include=["narw_tf", "narw_tf.*"]),
    package_data={"": ["*.pyi", "py.typed", "templates/*", "static/*", "*.keras", "*.npz"]},
    python_requires=">=3.11",
    install_requires=[
        "absl-py>=2.1,<3",
        "beautifulsoup4>=4.13.5,<5",  # Earlier ones decode an empty file as "b''".
        "filelock>=3.13,<5",
        "flask>=3.1,<4",
        "fsspec>=2026.9",
        "h5py>=3.11,<4",
        "huggingface_hub>=1.0,<3",
        "jinja2>=3.1,<4",
        "keras>=3.15,<4",
        "lazy_loader>=0.4,<1",
        "matplotlib>=3.9,<4",
        "numpy>=2.0,<3",
        "openpyxl>=3.1,<4",
        "pandas>=3.0,<4",
        "pillow>=10,<14",
        "safetensors>=0.4,<1",
        "scikit-learn>=1.5,<2",
        "scipy>=1.13,<2",
        "soundfile>=0.13,<1",
        "soxr>=1.0,<2",
        f"tensorboard>=2.20,<3; {HAS_TENSORFLOW}",
        f"tensorflow>=2.20,<3; {HAS_TENSORFLOW}",
        "threadpoolctl>=3.1,<4",
        "tqdm>=4.66,<5",
        "tzdata>=2025.1",
        "waitress>=3.0.1,<4",
    ],
    extras_require={
        **EXTRAS,
        "gcs": ["gcsfs>=2026.9"],
        "gpu": ["tensorflow[and-cuda]>=2.20,<3"],
        "dev": [
            *(package for extra in EXTRAS.values() for package in extra),
            "build>=1.2",
            "hypothesis>=6.130",
            "import-linter>=2.18",
            "jax>=0.7",
            "librosa>=0.11,<2",
            "mypy>=1.15",
            "playwright>=1.50",
            "pytest>=8.4",
            "pytest-xdist>=3.6",
            "ruff>=0.12",
            "uv>=0.13",
        ],
        "torch": ["torch>=2.6,<2.14", "transformers>=5,<6"],
    },
)
