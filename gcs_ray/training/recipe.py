"""The options of a training run. The defaults are those that reproduce Berk et al."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveInt, model_validator

from gcs_ray.core.errors import InputError, option

# The defaults that differ for a convolutional decoder.
CONVOLUTIONAL: dict[str, Any] = {
    "latent": 64,
    "hidden": (96, 64, 32, 16),
    "activation": "silu",
    "bias": True,
    "kl_weight": 0.02,
    "weight_decay": 0.0,
    "lr": 2e-3,
    "lr_decay": 0.9,
    "batch_size": 32,
}


class Recipe(BaseModel):
    """Each field is an option of `gcs-ray train`, with its description as the help."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    decoder: Literal["dense", "convolutional"] = Field(
        default="dense", description="Fully connected layers, or convolutions for images of 64 x 64 and more."
    )
    latent: int = Field(default=20, gt=0, description="Size k of the latent.")
    hidden: tuple[PositiveInt, ...] = Field(
        default=(500, 500),
        description="Widths of the decoder's hidden layers from the latent on, or the channels of its stages.",
    )
    activation: Literal["relu", "softplus", "tanh", "silu"] = Field(default="relu", description="The hidden units.")
    final: Literal["linear", "sigmoid"] = Field(
        default="sigmoid", description="The decoder's end. With linear it draws logits, not pixels."
    )
    bias: bool = Field(default=False, description="Give the decoder biases.")
    invert: bool = Field(default=False, description="Train on 1 - image.")
    regulariser: Literal["none", "authors", "paper"] = Field(
        default="none",
        description="Coherence regulariser: as in the authors' notebooks, or their equation 3.",
    )
    basis: str = Field(
        default="dct3",
        description="What the regulariser lowers coherence with: a name, or a unitary matrix's file.",
    )
    strength: float = Field(default=1e4, gt=0, description="Weight of the regulariser in a batch's loss.")
    kl_weight: float = Field(default=1.0, gt=0, description="Weight of the KL term. Less gives sharper images.")
    weight_decay: float = Field(default=0.01, ge=0, description="Weight of the squared parameters in the loss.")
    lr: float = Field(default=1e-3, gt=0, description="Adam's learning rate.")
    lr_decay: float = Field(default=1.0, gt=0, le=1, description="A factor on that rate after each epoch.")
    beta2: float = Field(default=0.999, ge=0, lt=1, description="The decay rate of Adam's second moment.")
    batch_size: int = Field(default=64, gt=0, description="Signals in a batch; the loss is their sum.")
    epochs: int = Field(default=20, gt=0, description="Passes over the data. More continue a finished run.")
    seed: int = Field(default=0, ge=0, description="Seed of the first weights, the order and the noise.")

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_its_decoder(cls, given: dict[str, Any]) -> dict[str, Any]:
        return CONVOLUTIONAL | given if given.get("decoder") == "convolutional" else given

    @model_validator(mode="after")
    def _suits_its_decoder(self) -> Self:
        if self.decoder == "dense" and self.activation == "silu":
            raise InputError(f"{option('activation', 'silu')} needs {option('decoder', 'convolutional')}")
        if self.decoder == "convolutional" and self.regulariser != "none":
            raise InputError(
                f"the regulariser acts on a fully connected last layer; it needs {option('decoder', 'dense')}"
            )
        if self.decoder == "convolutional" and not self.hidden:
            raise InputError(f"a convolutional decoder needs at least one stage in {option('hidden')}")
        return self
