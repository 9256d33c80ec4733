"""The networks and images that come with the package."""

from pathlib import Path

SHIPPED = Path(__file__).parent
PRETRAINED = ("mnist-low-coherence", "mnist-high-coherence", "mnist-sigmoid", "phantom-64")
MNIST_TEST_IMAGES = SHIPPED / "t10k-images-idx3-ubyte.gz"


def pretrained_path(name: str) -> Path:
    return SHIPPED / f"{name}.safetensors"
